"""The package as users get it: its public names, the direction of its imports, and its installation."""

import ast
import importlib
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["protocol", "device", "runtime"]

PUBLIC_NAMES = {
    "protocol": "ErrorStatus Model ModelBuilder NNLoopError Quantization connect",
    "device": "CompileOptions Cost Device Executable LayerSpan Refusal RunControl Spans",
    "runtime": "Limits Output PreparedModel Result SandBox Session StepDone aio blocking open_sandbox",
    "runtime.blocking": "connect open_sandbox",
    "runtime.aio": "connect open_sandbox",
    "runtime.stress": "Embedded Remote Report Sample Scenario StressRun make_subject render_plot",
    "runtime.timeline": "Inference Layer LayerTime Network Recorder StepRun Timeline"
    " encode format_of layer_times read_armnn recording save",
}


def run(*command, cwd=None):
    ran = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_names(name):
    module = importlib.import_module(f"nnloop.{name}")
    assert sorted(module.__all__) == PUBLIC_NAMES[name].split()
    assert all(hasattr(module, public) for public in module.__all__)


def imports_of(file):
    """Each module or name imported anywhere in a source file, in full, and whether it was written relatively."""
    package = ".".join(("nnloop", *file.relative_to(ROOT).parent.parts))
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{base}.{alias.name}", node.level > 0) for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_are_relative_and_run_one_way(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    ours = [
        (file, name, relative)
        for file in (ROOT / layer).rglob("*.py")
        for name, relative in imports_of(file)
        if name.split(".")[0] in ("nnloop", *LAYERS)
    ]
    assert ours
    assert not [(file, name) for file, name, relative in ours if not relative or name.split(".")[1] not in allowed]


def test_the_protocol_loads_no_compiler():
    loaded = run(sys.executable, "-c", "import sys; from nnloop.protocol import *; print(*sys.modules)").split()
    assert "nnloop.protocol.client" in loaded
    assert not [name for name in loaded if name.startswith(("llvmlite", "nnloop.device", "nnloop.runtime"))]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_installed_beside_an_applications_own_modules(origin, tmp_path):
    source, environment, application = tmp_path / "source", tmp_path / "environment", tmp_path / "application"
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, source / layer, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)

    # The new environment borrows this one's libraries, but not its .pth files, so it cannot find the checkout.
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip, offline = (environment / "bin/python", "-m", "pip"), ("--no-deps", "--no-index", "--no-build-isolation")
    if origin == "wheel":
        run(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("nnloop-*.whl")
    else:
        run("git", "init", cwd=source)
        run("git", "add", ".", cwd=source)
        author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
        run("git", *author, "commit", "-m", "Source", cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(*pip, "install", *offline, "--ignore-installed", "--no-compile", requirement)

    def files(root):
        return {file.relative_to(root) for layer in LAYERS for file in (root / layer).rglob("*") if file.is_file()}

    assert files(packages / "nnloop") == files(source)
    shutil.rmtree(source)
    application.mkdir()
    for layer in LAYERS:
        (application / f"{layer}.py").write_text("raise SystemExit('the application was imported')")
    assert "2 of 2 match" in run(environment / "bin/nnloop", "demo", "--requests", "2", cwd=application)
    where = run(environment / "bin/python", "-c", "import nnloop.device as d; print(d.__file__)", cwd=application)
    assert Path(where.strip()).is_relative_to(packages)
