import pickle
import subprocess
import sys

import pytest

from nnloop.device.cpu import CpuDevice
from nnloop.device.npu import BUILTIN_PROFILES, NpuDevice, load_profile, resolve_devices
from nnloop.protocol import NNLoopError
from support.planning import Layers, plan_for

HEAD = 'format = 1\nextends = "ethos-u65-256"\n'
OWN = (
    HEAD
    + """description = "Prototype à 500 MHz"
[npu]
clock_mhz = 500
[support]
more_rules = [{ fact = "kernel_side", max = 3, only = ["CONV_2D"] }]
"""
)


def convolutions(*kernels):
    builder = Layers()
    x = builder.image(32, 16)
    for kernel in kernels:
        x = builder.conv(x, 16, kernel)
    return builder.build(x)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "my board.toml"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_users_profile_changes_rules_and_times(file, encoding, newline):
    file.write_text(OWN, encoding, newline=newline)
    own = plan_for(convolutions(3, 5), str(file), "cpu", strategy="greedy").operations
    assert own[1].reason == "refused by my-board: kernel side: 5, allowed at most 3"
    base = plan_for(convolutions(3), "ethos-u65-256").operations
    assert own[0].cost.microseconds == pytest.approx(2 * base[0].cost.microseconds)
    assert "not been checked" in load_profile(file).accuracy
    assert load_profile(file).description == "Prototype à 500 MHz"


@pytest.mark.parametrize("name", BUILTIN_PROFILES)
def test_a_copy_of_a_built_in_file_is_a_valid_profile(name, pytestconfig):
    assert load_profile(pytestconfig.rootpath / f"device/npu/profiles/{name}.toml") == load_profile(name)


def test_operations_can_be_blocked_and_added(file):
    file.write_text(HEAD + '[support]\nblocked = ["CONV_2D"]\nmore_operations = ["CHANNEL_SHUFFLE"]')
    builder = Layers()
    plan = plan_for(builder.build(builder.refused(builder.conv(builder.image(8, 8), 8))), file, "cpu")
    assert [one.supported for one in plan.operations] == [False, True]


def rule(text):
    return f"{HEAD}[support]\nmore_rules = [{{ {text} }}]"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "format: this version of nnloop reads `format = 1`, got none"),
        ("format = 2", "format: .* got 2"),
        ("format = 1", "architecture: this key is required"),
        ('format = 1\nextends = "vsi"', "extends: 'vsi' is not a built-in profile"),
        ("format = 1\nextends = [1]", "extends: "),
        (HEAD + 'name = "cpu"', "name: expected"),
        (HEAD + 'architecture = "tpu"', "architecture: expected 'vip' or 'ethos-u', got 'tpu'"),
        (HEAD + "npu = 3", "npu: expected a table, got 3"),
        (HEAD + "[npu]\nclock_Mhz = 5", "npu.clock_Mhz: no such key; did you mean 'clock_mhz'"),
        (HEAD + '[npu]\nclock_mhz = "500"', "npu.clock_mhz: expected a number, got '500'"),
        (HEAD + "[npu]\nclock_mhz = 0", "npu.clock_mhz: expected a number from"),
        (HEAD + "[npu]\nclock_mhz = nan", "npu.clock_mhz: expected a number from"),
        (HEAD + "[npu]\ncores = true", "npu.cores: expected a whole number"),
        (HEAD + "[npu]\nmicro_block = [2, 2]", "npu.micro_block: expected a list of 3"),
        (HEAD + "[npu]\nmicro_block = [2, 2, 99]", r"npu.micro_block\[2\]: expected a number from 1 to 16"),
        (HEAD + "[npu.sram]\nburst_bytes = -1", "npu.sram.burst_bytes: expected a number from"),
        (HEAD + '[support]\nblocked = ["conv2d"]', "support.blocked: .* did you mean 'CONV_2D'"),
        (rule('fact = "strides", max = 2'), r"support.more_rules\[0\].fact: .* did you mean 'stride'"),
        (rule('fact = "stride"'), r"support.more_rules\[0\]: a rule needs"),
        (rule('fact = "data_type", max = 2'), r"more_rules\[0\].max: data_type is not a number"),
        (rule('fact = "data_type", one_of = ["in8"]'), r"more_rules\[0\].one_of: .* did you mean 'int8'"),
        (rule('fact = "stride", max = 2, when = { padded = 1 }'), r"when.padded: padded is true or false"),
        (HEAD + "clock = 1,5", "not valid TOML: .*line 3"),
        (HEAD.encode("utf-16"), "must be saved as UTF-8"),
        (b"#" * (2**20 + 1), "larger than the limit"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_names_the_file_and_the_key(file, content, message):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(NNLoopError, match=f"INVALID_ARGUMENT: profile .*my board.toml: .*{message}"):
        load_profile(file)


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (["vsi_npu"], "did you mean 'vsi-npu'"),
        (["missing.toml"], "missing.toml: No such file"),
        (["cpu", "cpu"], "2 devices are named 'cpu'"),
        ([], "at least one"),
        ("cpu", "must be a list"),
        ([3], "not 3"),
    ],
)
def test_a_wrong_list_of_devices_is_refused(listed, message):
    with pytest.raises(NNLoopError, match=message):
        resolve_devices(listed)


def test_the_cpu_is_that_of_the_first_board_and_devices_can_be_pickled():
    graph = convolutions(3).main
    node = graph.node(graph.operations[0])
    cpu, small, large = pickle.loads(pickle.dumps(resolve_devices(["cpu", "ethos-u55-128", "vsi-npu"])))
    assert (type(cpu), type(small), large.name) == (CpuDevice, NpuDevice, "vsi-npu")
    assert cpu.cost(node) == small.profile.cpu.cost(node) != large.profile.cpu.cost(node)


def test_the_example_adds_a_device_through_the_public_contract(pytestconfig):
    example = pytestconfig.rootpath / "examples/third_party_device.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True, timeout=120).stdout
    assert "TANH on cpu (refused by vector-unit: operator: TANH, allowed ADD or MUL)" in printed
    assert "steps ran on: vector-unit, cpu, vector-unit" in printed
