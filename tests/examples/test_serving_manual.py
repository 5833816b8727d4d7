import re

import attrs
import pytest

from nnloop.protocol import limits, wire
from nnloop.runtime.servers import ServerLimits
from nnloop.runtime.servers.http.codec import MAX_JSON_VALUES
from nnloop.runtime.servers.methods import IMMEDIATE, SLOW
from support.commands import colour_classifier
from support.manual import DOCS, python_blocks
from support.serving import LOOPBACK, server_process

# `make test-ray` runs the one that needs Ray.
BLOCKS = [block for block in python_blocks("protocol.md") + python_blocks("deployment.md") if "from ray" not in block]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("manual")
    (path / "model.tflite").write_bytes(colour_classifier())
    return path


@pytest.fixture(scope="module")
def ports(folder):
    arguments = ["--listen", LOOPBACK, "--http", "127.0.0.1:0", "--model", f"net={folder}/model.tflite"]
    with server_process(*arguments, listeners=2) as server:
        yield dict(zip(("7700", "8000"), (address.rpartition(":")[2] for address in server.addresses), strict=True))


@pytest.mark.parametrize("number", range(len(BLOCKS)))
def test_the_code_runs(number, folder, ports, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    exec(re.sub("7700|8000", lambda port: ports[port[0]], BLOCKS[number]), {})
    assert capsys.readouterr().out


def test_the_stated_limits_are_the_real_ones():
    page = (DOCS / "deployment.md").read_text()
    for name, value in attrs.asdict(ServerLimits()).items():
        assert f"| `{name}` | {value:,.0f} |" in page
    of_models = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    for value in (wire.MAX_OBJECTS, wire.MAX_NESTING, MAX_JSON_VALUES, *of_models):
        assert f"| {value:,} |\n" in page


def test_every_method_is_described():
    page = (DOCS / "protocol.md").read_text()
    assert [method for method in (*IMMEDIATE, *SLOW) if f"\n| `{method}` |" not in page] == []
