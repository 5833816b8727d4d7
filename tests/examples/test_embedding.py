import re
import runpy
import sys
from pathlib import Path

import pytest

from support.commands import colour_classifier
from support.manual import python_blocks

ROOT = Path(__file__).parents[2]
BLOCKS = python_blocks("python-api.md") + python_blocks("../README.md")


@pytest.fixture(autouse=True)
def model_file(tmp_path, monkeypatch):
    (tmp_path / "model.tflite").write_bytes(colour_classifier())
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("number", range(len(BLOCKS)))
def test_the_manuals_code_runs(number, capsys):
    exec(BLOCKS[number], {})
    assert capsys.readouterr().out or "assert" in BLOCKS[number]


def test_the_trio_application(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["embed_trio.py"])
    runpy.run_path(str(ROOT / "examples/embed_trio.py"), run_name="__main__")
    assert re.search("step 0 on vsi-npu.*step 1 on cpu.*frame 9: .*'OK': [1-9]", capsys.readouterr().out, re.DOTALL)
