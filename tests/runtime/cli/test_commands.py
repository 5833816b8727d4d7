"""`demo`, `profile` and `stress`, and the commands and code in their pages of the manual."""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from nnloop.runtime.demo import face_network
from nnloop.runtime.stress.cases import Case
from support.commands import nnloop

pytestmark = pytest.mark.usefixtures("samples")

ROOT = Path(__file__).parents[3]


def test_the_demos_block_is_the_driver_logs():
    graph = face_network().main
    block = ["MUL", "ADD", "PAD", "CONV_2D", "ADD", "CONV_2D", "MUL", "ADD", "PAD", "CONV_2D", "RELU"]
    assert [operation.type for operation in graph.operations] == [*block, "RELU_0_TO_1"] * 2 + block
    filters = [graph.tensors[operation.inputs[1]] for operation in graph.operations if operation.type == "CONV_2D"]
    assert {(str(each.dtype), len(each.scales)) for each in filters} == {("int8", 32)}


def test_the_demo():
    ran = nnloop("demo")
    assert ran.status == 0
    assert re.findall(r"^ +\d  (\S+)", ran.out, re.MULTILINE) == ["vsi-npu", "cpu", "vsi-npu", "cpu", "vsi-npu"] * 2
    assert "16 of 16 match the numpy reference bit for bit" in ran.out
    assert max(map(len, ran.out.splitlines())) <= 80


@pytest.mark.parametrize("command", ["demo --requests 1", "stress model.tflite -n 5 --inputs 2 --devices cpu"])
def test_wrong_outputs_fail_the_command(monkeypatch, command):
    monkeypatch.setattr(Case, "is_answered_by", lambda case, outputs: False)
    assert nnloop(*command.split()).status == 1


def test_profile(samples):
    profile = nnloop("profile", "model.tflite", "--json", "--html", "report.html").json
    plan = nnloop("plan", "model.tflite", "--json").json
    assert [index for layer in profile["layers"] for index in layer["operations"]] == [0, 1]
    assert all(layer["measured_us"] > 0 for layer in profile["layers"])
    modelled = [sum(each["modelled_us"] for each in part) for part in (profile["layers"], plan["operations"])]
    assert modelled[0] == pytest.approx(modelled[1])
    assert "measured" in (samples / "report.html").read_text().lower()


def test_a_server_holds_under_cancellations_disconnects_and_kills(server, samples):
    load = "--seconds 4 --concurrency 32 --mix 2,1 --priorities 1,2,1 --partition greedy --inputs 32"
    troubles = "--cancel 0.05 --bad 0.01 --disconnect-every 0.25 --faults kill --fault-every 1"
    models = ["model.tflite"] * 2
    report = nnloop(
        "stress", *models, "--connect", server.tcp, *f"{load} {troubles} --json --plot run.svg".split()
    ).json
    assert (report["wrong"], report["lost"], report["duplicate"]) == (0, 0, 0)
    assert sum(report["statuses"].values()) == report["sent"]
    assert {"OK", "INVALID_ARGUMENT", "DISCONNECTED"} <= set(report["statuses"])
    assert report["faults"]["kill"] >= 1
    assert report["devices"]["vsi-npu"]["steps"] and report["devices"]["cpu"]["fallbacks"]
    for memory in ("memory", "own_memory"):
        levels = [sample[memory] for sample in report["samples"]]
        assert levels[-1] - levels[len(levels) // 2] < 16 * 2**20
    assert len(ElementTree.parse("run.svg").findall("{*}polyline")) == 6


def test_stress_at_a_fixed_rate_as_a_table():
    ran = nnloop("stress", "model.tflite", "--rate", 500, "-n", 100, "--inputs", 8, "--devices", "cpu")
    assert ran.status == 0
    assert re.search(r"p50 +p90 +p99 +p99.9", ran.out)
    assert "PASSED: 0 wrong, 0 lost, 0 duplicate" in ran.out
    assert max(map(len, ran.out.splitlines())) <= 80


def test_the_stress_example():
    ran = subprocess.run([sys.executable, ROOT / "examples/stress.py"], capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    assert "0 wrong, 0 lost, 0 duplicate" in ran.stdout


@pytest.mark.parametrize("page", ["command-line.md", "timeline.md"])
def test_the_manuals_code(page):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, {})
            continue
        for line in code.splitlines():
            ran = nnloop(*shlex.split(line)[1:])
            assert ran.status == 0, (line, ran.err)
