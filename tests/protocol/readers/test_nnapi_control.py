"""Control flow and recurrent layers beyond what the conformance vectors hold, made by editing those vectors."""

import pytest

from nnloop.protocol import ErrorStatus
from support.data import needs_data
from support.vectors import answer_in_process, fault_in, load

pytestmark = needs_data


def assert_refused(case, message):
    error = answer_in_process(case)
    assert error.status is ErrorStatus.INVALID_ARGUMENT and message in error.message


@pytest.mark.parametrize("file", ["V1_3/if_constant", "V1_3/while_fib", "V1_3/while_sum_of_powers_quant8"])
def test_subgraphs_need_not_declare_even_their_ranks(file):
    for case in load(file):
        for number, subgraph in enumerate(case["model"]["subgraphs"]):
            for operand in subgraph["operands"]:
                lifetimes = ("TEMPORARY_VARIABLE", "SUBGRAPH_OUTPUT", "SUBGRAPH_INPUT")[: 3 if number else 2]
                if operand["lifetime"] in lifetimes:
                    operand["dimensions"] = []
        assert fault_in(case, answer_in_process(case)) is None


@pytest.mark.parametrize(
    ("change", "message"), [({"scale": 7.0}, "has Quantization(scales=(7.0,)"), ({"dimensions": [9, 9]}, "[9, 9]")]
)
def test_operands_must_agree_across_a_boundary(change, message):
    case = load("V1_3/while_sum_of_powers_quant8")[0]
    main, *others = case["model"]["subgraphs"]
    loop = next(operation for operation in main["operations"] if operation["type"] == "WHILE")
    condition = others[main["operands"][loop["inputs"][0]]["subgraph"] - 1]
    condition["operands"][condition["inputs"][0]].update(change)
    assert_refused(case, message)


def test_the_merge_flag_must_agree_with_the_outputs():
    case = load("V1_2/bidirectional_sequence_lstm_merge_outputs")[0]
    main = case["model"]["subgraphs"][0]
    main["operands"][main["operations"][0]["inputs"][51]]["data"] = b"\0"
    assert_refused(case, "merge_outputs")


def test_the_cell_scale_must_be_a_power_of_two():
    case = load("V1_3/qlstm_projection")[0]
    for operand in case["model"]["subgraphs"][0]["operands"]:
        if operand["type"] == "TENSOR_QUANT16_SYMM":
            operand["scale"] = 1e-4
    assert_refused(case, "power of two")
