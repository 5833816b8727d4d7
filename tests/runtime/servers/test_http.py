"""The Open Inference Protocol, with NVIDIA's client and with raw bytes."""

import json
import ssl

import httpx
import numpy as np
import pytest
import trio
import tritonclient.http as triton
import trustme
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from nnloop.protocol import NNLoopError
from nnloop.runtime.servers import ServerLimits
from nnloop.runtime.servers.http.codec import decode_inference
from support.data import needs_data, zoo_expected, zoo_path
from support.serving import LOOPBACK, eventually, server_process, serving

X = np.arange(8, dtype=np.float32)
ENTRY = {"name": "x", "datatype": "FP32", "shape": [8], "data": X.tolist()}
BODY = json.dumps({"inputs": [ENTRY]}).encode()
AUTH = {"Authorization": "Bearer secret"}
MODELS = {"kws": "kws_ref_model", "net": "mobilenet_v1_0.25_128_quant"}


@pytest.fixture(scope="module")
def nvidia():
    models = [f"--model={name}={zoo_path(file)}" for name, file in MODELS.items()]
    with server_process(
        "--listen", LOOPBACK, "--http", "127.0.0.1:0", "--token=secret", *models, listeners=2
    ) as server:
        assert server.addresses[1].startswith("http://")
        with triton.InferenceServerClient(server.addresses[1].removeprefix("http://")) as client:
            yield client


def infer(client, model, x, binary=True, name=None, **options):
    name = name or client.get_model_metadata(model, headers=AUTH)["inputs"][0]["name"]
    given = triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary_data=binary)
    return client.infer(model, [given], headers=dict(AUTH), **options)  # it adds to them


@needs_data
def test_health_and_metadata(nvidia):
    assert nvidia.is_server_live() and nvidia.is_server_ready()
    assert nvidia.is_model_ready("kws", "1", headers=AUTH) and not nvidia.is_model_ready("absent", headers=AUTH)
    assert not nvidia.is_model_ready("kws", "2", headers=AUTH)
    assert nvidia.get_server_metadata(headers=AUTH)["extensions"] == ["binary_tensor_data"]
    [described] = nvidia.get_model_metadata("kws", headers=AUTH)["inputs"]
    assert (described["datatype"], described["shape"][1:]) == ("INT8", [49, 10, 1])
    for headers in ({}, {"Authorization": "Bearer guess"}):
        with pytest.raises(InferenceServerException, match=r"\[401\]"):
            nvidia.get_model_metadata("kws", headers=headers)


@needs_data
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("binary", [True, False])
def test_outputs_are_exact(nvidia, model, binary):
    [x], [expected] = zoo_expected(MODELS[model])
    name = nvidia.get_model_metadata(model, headers=AUTH)["outputs"][0]["name"]
    for options in [
        {"outputs": [triton.InferRequestedOutput(name, binary)]},
        {"request_compression_algorithm": "gzip", "priority": 1, "timeout": 60_000_000},
        {"request_compression_algorithm": "deflate", "model_version": "1"},
    ]:
        result = infer(nvidia, model, x, binary, request_id="é7", **options)
        np.testing.assert_array_equal(result.as_numpy(name), expected, strict=True)
        assert result.get_response()["id"] == "é7"
        assert ("data" in result.get_output(name)) == ("outputs" in options and not binary)


@needs_data
def test_bad_tensors_get_proper_errors(nvidia):
    [x], _ = zoo_expected(MODELS["kws"])
    for model, array, options, named in [
        ("kws", x.astype(np.float32), {}, r"\[400\].*int8.*float32"),
        ("kws", x[:, :3], {"binary": False}, r"\[400\].*49.*3"),
        ("kws", x, {"name": "other"}, r"\[400\]"),
        ("kws", x, {"outputs": [triton.InferRequestedOutput("other")]}, r"\[400\].*no output 'other'"),
        ("kws", x, {"sequence_id": 3}, r"\[400\].*sessions"),
        ("absent", np.zeros(2**22, np.int8), {"name": "x"}, r"\[404\].*kws, net"),
    ]:
        with pytest.raises(InferenceServerException, match=named):
            infer(nvidia, model, array, **options)
    assert infer(nvidia, "kws", x).get_response()["model_name"] == "kws"


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"data": [1.5] * 8, "datatype": "INT8"}, "not INT8"),
        ({"data": [300] * 8, "datatype": "UINT8"}, "outside the range"),
        ({"data": [1e300] * 8}, "outside the range"),
        ({"data": ["1"] * 8}, "not FP32"),
        ({"data": [1]}, "takes 8 values, not 1"),
        ({"datatype": "BYTES"}, "must be one of"),
        ({"shape": [2**40]}, "the limit is"),
        ({"parameters": {"binary_data_size": 32}}, "claims 32 bytes"),
        (b"[" * 100_000, "nesting"),
        (b"[" + b"[]," * 2**21, "count of JSON arrays"),
        (b"\xff", "not JSON"),
        (b"[]", "must be a map"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_named(body, named):
    with pytest.raises(NNLoopError, match=named):
        decode_inference(body if isinstance(body, bytes) else json.dumps({"inputs": [ENTRY | body]}).encode(), None, [])


def serving_http(**options):
    return serving(http="127.0.0.1:0", **options)


def web(server, **options):
    return httpx.AsyncClient(base_url=server.addresses[-1], trust_env=False, timeout=60, **options)


async def open_http(server):
    return await trio.open_tcp_stream("127.0.0.1", int(server.addresses[-1].rpartition(":")[2]))


async def post(server, model, body=BODY, length=None):
    """A connection on which a request has been sent."""
    stream = await open_http(server)
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: test\r\nContent-Length: {length or len(body)}\r\n\r\n"
    await stream.send_all(head.encode() + body)
    return stream


async def metrics(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


async def test_metrics_over_tls():
    authority, theirs, ours = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours)
    async with serving_http(tls=theirs) as server, web(server, verify=ours) as client:
        assert (await client.post("/v2/models/sum/infer", content=BODY)).json()["outputs"][0]["data"] == [*(2 * X + 1)]
        values = await metrics(client)
    assert values["nnloop_requests_total", "OK"] == values["nnloop_device_steps_total", "cpu"] == 1
    assert values["nnloop_http_inference_seconds_count", "sum"] == values["nnloop_connections",] == 1


async def test_overload_deadline_and_disconnect():
    async with serving_http(limits=ServerLimits(pending_requests=3)) as server, web(server) as client:
        streams = [await post(server, "gate") for _ in range(3)]
        await eventually(lambda: server.sandbox.stats()["requests"]["active"] == 3)
        assert (await client.post("/v2/models/sum/infer", content=BODY)).status_code == 429
        for stream in streams:
            await stream.aclose()
        await eventually(lambda: server.sandbox.stats()["requests"]["answered"].get("CANCELLED") == 3)
        late = await client.post("/v2/models/gate/infer", json={"inputs": [ENTRY], "parameters": {"timeout": 1000}})
        assert late.status_code == 504
        server.gate.opened.set()
        assert (await client.post("/v2/models/gate/infer", content=BODY)).status_code == 200
        assert server.gate.entered == 2


async def test_size_and_connection_limits():
    async with (
        serving_http(limits=ServerLimits(connections=1)) as server,
        await post(server, "sum", length=2**40) as first,
    ):
        assert b" 413 " in await first.receive_some()
        async with await post(server, "sum") as second:
            assert b" 429 " in await second.receive_some()


async def test_clients_that_stall_are_dropped():
    big = {**ENTRY, "shape": [2**22], "parameters": {"binary_data_size": 2**24}}
    head = json.dumps({"inputs": [big], "parameters": {"binary_data_output": True}}).encode()
    async with serving_http(size=2**22, limits=ServerLimits(stall_seconds=1)) as server, web(server) as client:
        extra = {"Inference-Header-Content-Length": str(len(head))}
        async with (
            await post(server, "sum", length=10**6),
            web(server) as deaf,
            deaf.stream("POST", "/v2/models/sum/infer", content=head + bytes(2**24), headers=extra) as unread,
        ):
            assert unread.status_code == 200
            with trio.fail_after(20):
                while (values := await metrics(client))["nnloop_connections",] > 1:
                    await trio.sleep(0.1)
            assert values["nnloop_pending_bytes",] == 0


@pytest.mark.parametrize(("opens", "status"), [(True, b" 200 "), (False, b" 503 ")])
async def test_draining_answers_what_was_accepted(opens, status, nursery):
    async def open_soon():
        await trio.sleep(0.1)
        server.gate.opened.set()

    async with serving_http(limits=ServerLimits(drain_seconds=20 if opens else 0.1)) as server:
        stream = await post(server, "gate")
        await eventually(lambda: server.gate.entered)
        if opens:
            nursery.start_soon(open_soon)
    async with stream:
        assert status in await stream.receive_some()


async def test_other_ways_of_speaking_break_nothing(caplog):
    path = b"POST /v2/models/sum/infer HTTP/1.1\r\nHost: test\r\n"
    chunked = path + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
    websocket = b"GET / HTTP/1.1\r\nHost: test\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    websocket += b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    async with serving_http() as server:
        for data, status in [
            (chunked * 2, b" 200 "),
            (path + b"Expect: 100-continue\r\nContent-Length: 9\r\n\r\n", b" 100 "),
            (path + b"Inference-Header-Content-Length: \xb2\r\nContent-Length: 2\r\n\r\n{}", b" 400 "),
            (b"\x94\x00\x01\xa5hello\x90\r\n\r\n", b" 400 "),
            (b"GET /%ff%00 HTTP/1.0\r\n\r\n", b" 404 "),
            (websocket, b" 403 "),
        ]:
            async with await open_http(server) as stream:
                await stream.send_all(data)
                assert status in await stream.receive_some()
        async with web(server) as client:
            with trio.fail_after(10):
                while (await metrics(client))["nnloop_connections",] > 1:
                    await trio.sleep(0.05)
    assert not caplog.records
