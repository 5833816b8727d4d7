import subprocess
import sys
from importlib.metadata import version

import pytest

from nnloop.runtime.cli import COMMANDS
from support.commands import nnloop


def test_help_and_version_load_nothing_heavy():
    script = """if True:
        import sys
        from nnloop.runtime.cli import COMMANDS, main
        assert not any([main(["--help"]), main(["--version"]), *(main([name, "--help"]) for name in COMMANDS)])
        sys.exit(", ".join({"numpy", "trio", "llvmlite", "PIL", "rich", "attrs"} & set(sys.modules)) or 0)
    """
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert f"nnloop {version('nnloop')}\n" in ran.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_terminal(samples, command):
    assert f"\n  {command} " in nnloop().out
    ran = nnloop(command, "--help")
    assert ran.status == 0
    assert max(map(len, ran.out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("rnu", 2, "Did you mean 'run'?"),
        ("run", 2, "Missing argument 'MODEL'"),
        ("run model.tflite --threads none", 2, "--threads"),
        ("run model.tflite --range 1", 2, "what black and white become"),
        ("run model.tflite --mean a,b", 2, "expected numbers"),
        ("run missing.tflite", 1, "missing.tflite: No such file"),
        ("run photos", 1, "photos: Is a directory"),
        ("run cat.jpg --devices cpu", 1, "INVALID_ARGUMENT"),
        ("run model.tflite dog.jpg --devices cpu", 1, "dog.jpg: No such file"),
        ("run model.tflite labels.txt --devices cpu", 1, "labels.txt is not an image"),
        ("run model.tflite --labels cat.jpg", 1, "not UTF-8"),
        ("run model.tflite --devices gpu", 1, "gpu"),
        ("run model.tflite --output nowhere/out.npz", 1, "nowhere: No such folder"),
        ("run model.tflite --connect 7700", 1, "tcp://HOST:PORT"),
        ("run model.tflite --connect unix://absent.sock", 1, "cannot reach a server"),
        ("inspect labels.txt", 1, "INVALID_ARGUMENT"),
        ("stress model.tflite --cancel 5", 1, "share from 0 to 1"),
        ("stress model.tflite --faults fire", 2, "kill, crash"),
        ("trace convert cat.jpg out.json", 1, "not an Arm NN timeline"),
    ],
)
def test_a_mistake_is_one_line(samples, arguments, status, message):
    ran = nnloop(*arguments.split())
    assert (ran.status, ran.out) == (status, "")
    (line,) = ran.err.splitlines()
    assert line.startswith("nnloop: error: ")
    assert message in line
