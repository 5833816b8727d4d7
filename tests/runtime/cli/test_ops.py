import json
from pathlib import Path

from support.commands import nnloop

DOCS = Path(__file__).parents[3] / "docs/operations.md"


def printed(*arguments):
    status, out, _ = nnloop("ops", *arguments)
    assert status == 0
    return out


def test_every_device_is_listed_with_its_operations_and_types():
    listing = printed()
    assert all(f"{device}: " in listing for device in ("cpu", "vsi-npu", "ethos-u55-128"))
    assert "bool: LOGICAL_AND, " in listing


def test_one_operation_comes_with_its_limits():
    support = json.loads(printed("conv_2d", "--devices", "vsi-npu", "--json"))["CONV_2D"]["vsi-npu"]
    assert "int8" in support["types"] and "rank: at most 6" in support["limits"]
    assert "rank: at most 6" in printed("conv_2d", "--devices", "vsi-npu")


def test_a_misspelt_operation_gets_a_hint():
    status, _, err = nnloop("ops", "conv2d")
    assert status != 0 and "CONV_2D" in err


def test_the_docs_hold_the_current_table():
    page = DOCS.read_text()
    assert page[page.index("| Operation |") :] == printed("--markdown"), "run `make docs`"
