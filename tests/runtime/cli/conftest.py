import pytest

from support.commands import write_samples
from support.serving import LOOPBACK, server_process


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """Work in a folder of sample files, in a terminal of 80 columns."""
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    return tmp_path


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """`nnloop serve`, on loopback and on a Unix socket, with the sample model as "colours"."""
    write_samples(folder := tmp_path_factory.mktemp("served"))
    listeners = ("--listen", LOOPBACK, "--listen", f"unix://{folder}/s")
    with server_process(*listeners, "--model", f"colours={folder}/model.tflite", listeners=2) as process:
        process.tcp, process.unix = process.addresses
        yield process
