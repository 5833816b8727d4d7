"""The Ray Serve deployment. `make test-ray` runs this; the file's name keeps it out of the ordinary run."""

import json
import os
import signal
import time
import urllib.request

import numpy as np
import psutil
import pytest

from nnloop.protocol import NNLoopError
from support.data import needs_data, zoo_expected, zoo_path
from support.isolated_ray import HTTP_PORT, local_ray
from support.manual import python_blocks

pytestmark = needs_data
MODEL = "kws_ref_model"


@pytest.fixture(scope="module")
def handle():
    with local_ray() as serve:
        from nnloop.runtime.servers.ray_serve import application

        yield serve.run(application(zoo_path(MODEL), name="kws", num_replicas=2, health_check_period_s=1))


def assert_exact(handle, count):
    inputs, [expected] = zoo_expected(MODEL)
    for response in [handle.execute.remote(inputs) for _ in range(count)]:
        np.testing.assert_array_equal(response.result(timeout_s=60).outputs[0], expected, strict=True)


def two_replicas(handle):
    """The stats of both, by process id, while exact answers keep coming."""
    found, deadline = {}, time.monotonic() + 120
    while len(found) < 2:
        assert time.monotonic() < deadline
        assert_exact(handle, 20)
        stats = [response.result(timeout_s=60) for response in [handle.stats.remote() for _ in range(10)]]
        found = {each["pid"]: each for each in stats if each["requests"]["answered"].get("OK")}
        time.sleep(0.2)
    return found


def test_two_replicas_serve_exactly_and_a_killed_one_is_replaced(handle):
    victim, survivor = two_replicas(handle)
    children = psutil.Process(victim).children(recursive=True)
    os.kill(victim, signal.SIGKILL)
    psutil.wait_procs(children, timeout=10)
    assert not [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE]
    after = two_replicas(handle)
    assert survivor in after
    assert victim not in after


def test_errors_keep_their_status(handle):
    with pytest.raises(NNLoopError, match="int8") as raised:
        handle.execute.remote([np.zeros(3, np.float32)]).result()
    assert raised.value.status.name == "INVALID_ARGUMENT"


def test_sessions_are_refused(handle):
    for response in (handle.session.remote(), handle.execute.remote(zoo_expected(MODEL)[0], session=1)):
        with pytest.raises(NNLoopError, match="sessions are not served through Ray"):
            response.result()


def test_http(handle):
    url, ([x], [expected]) = f"http://127.0.0.1:{HTTP_PORT}/", zoo_expected(MODEL)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    [described] = json.load(opener.open(url))["inputs"]
    reply = json.load(
        opener.open(url, json.dumps({"inputs": [{**described, "shape": x.shape, "data": x.tolist()}]}).encode())
    )
    assert reply["outputs"][0]["data"] == expected.ravel().tolist()


def test_the_manuals_code_runs(handle, tmp_path, monkeypatch):
    """Last, because it replaces the application."""
    (tmp_path / "model.tflite").symlink_to(zoo_path("mobilenet_v1_0.25_128_quant"))
    monkeypatch.chdir(tmp_path)
    [block] = [block for block in python_blocks("deployment.md") if "from ray" in block]
    names = {}
    exec(block, names)
    assert names["result"].outputs[0].shape == (1, 1001)
