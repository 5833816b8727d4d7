import pytest

from nnloop.device.npu import resolve_devices
from nnloop.device.operations_table import operations_table, translated_operators
from nnloop.protocol.readers.nnapi import READERS
from nnloop.protocol.readers.tflite import BUILTINS
from support.compared import untested


@pytest.fixture(scope="module")
def table():
    return operations_table(resolve_devices(["cpu", "vsi-npu", "ethos-u65-256"]))


def test_the_cpu_has_types_for_every_operation(table):
    assert [name for name, row in table.items() if not row["cpu"].types] == []


def test_every_operator_of_either_format_is_accounted_for(table):
    translated = {name for names in translated_operators().values() for name in names}
    assert {*BUILTINS, *READERS} <= table.keys() | translated


@pytest.mark.parametrize(
    ("name", "device", "types"),
    [
        ("CONV_2D", "cpu", "float32 float16 uint8 int8 int16"),
        ("CONV_2D", "vsi-npu", "float32 float16 uint8 int8"),
        ("CONV_2D", "ethos-u65-256", "uint8 int8 int16"),
        ("SOFTMAX", "cpu", "float32 float16 uint8 int8 int16"),
        ("LOGICAL_AND", "cpu", "bool"),
        ("SELECT", "vsi-npu", "float32 float16 uint8 int8 int32 bool"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "cpu", "float32 float16 int8"),
        ("RFFT2D", "vsi-npu", ""),
    ],
)
def test_known_entries(table, name, device, types):
    assert table[name][device].types == tuple(types.split())


def test_the_table_follows_a_users_profile(tmp_path):
    profile = tmp_path / "mine.toml"
    profile.write_text(
        """
        format = 1
        name = "mine"
        extends = "vsi-npu"
        [support]
        blocked = ["MUL"]
        more_rules = [
            { fact = "data_type", one_of = ["int8"], only = ["ADD"] },
            { fact = "rank", max = 3, when = { input_type = "int8" }, only = ["ADD"] },
        ]
        """
    )
    table = operations_table(resolve_devices([profile]))
    assert (table["MUL"]["mine"].types, table["ADD"]["mine"].types) == ((), ("int8",))
    assert "rank when input type is int8: at most 3" in table["ADD"]["mine"].limits


def test_an_operator_that_was_never_compared_with_litert_is_noticed():
    assert "CONV_2D" in untested({"ADD"})
    assert "ADD" not in untested({"ADD"})
