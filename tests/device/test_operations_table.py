import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nnloop.device.npu import resolve_devices
from nnloop.device.operations_table import operations_table, translated_operators
from nnloop.protocol.readers.nnapi import READERS
from nnloop.protocol.readers.tflite import BUILTINS
from support import compared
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


def test_an_operator_or_type_that_was_never_compared_with_litert_is_noticed():
    missing = set(untested({"ADD", "ADD int8"}))
    assert {"CONV_2D", "ADD int16"} <= missing
    assert not {"ADD", "ADD int8", "ADD bool"} & missing


def test_what_parallel_workers_compared_adds_up_and_a_gap_fails_the_run(tmp_path):
    """A suite of two tests, which between them compare everything but one type."""
    shutil.copytree(Path(compared.__file__).parent, tmp_path / "support")
    (tmp_path / "pytest.ini").touch()
    claims = [claim for claim in untested(set()) if claim != "ADD int16"]
    for half in (0, 1):
        source = f"from support.compared import COMPARED\ndef test(): COMPARED.update({claims[half::2]})"
        (tmp_path / f"test_{half}.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-n", "2", "-p", "support.compared"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert run.returncode == 1
    assert "2 passed" in run.stdout
    assert "no differential test against LiteRT: ADD int16\n" in run.stdout
