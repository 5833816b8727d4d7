"""The wire, as a client in another language sees it."""

import random
import re

import msgpack
import numpy as np
import pytest

from nnloop.protocol.wire import encode_graph
from nnloop.runtime.servers import ServerLimits
from nnloop.runtime.servers.methods import IMMEDIATE, SLOW
from support.serving import RawClient, eventually, request, scaled_sum, serving, tensor

X = np.arange(8, dtype=np.float32)
GOOD = {"model": "sum", "inputs": [tensor(X)]}
TIMES = {"time_on_device_us", "time_in_driver_us", "queued_us", "modelled_us", "paced_us"}
NNAPI_RELU = {
    "relaxed": False,
    "subgraphs": [
        {
            "operands": [
                {"type": "TENSOR_FLOAT32", "dimensions": [8], "scale": 0.0, "zero_point": 0, "lifetime": lifetime}
                for lifetime in ("SUBGRAPH_INPUT", "SUBGRAPH_OUTPUT")
            ],
            "operations": [{"type": "RELU", "inputs": [0], "outputs": [1]}],
            "inputs": [0],
            "outputs": [1],
        }
    ],
}


async def test_every_method():
    async with serving() as server, await RawClient.open(server.address) as client:
        _, hello = await client.call("hello")
        assert (hello["protocol"], hello["models"]) == (1, ["sum", "gate"])
        assert {"message_bytes", "objects", "nesting", "models", "sessions", "connections"} <= hello["limits"].keys()

        _, prepared = await client.call("prepare", nnapi=NNAPI_RELU, partition="greedy")
        model = prepared["model"]
        assert prepared["inputs"][0].items() >= {"dtype": "float32", "shape": [8], "scale": 0, "zero_point": 0}.items()
        assert prepared["plan"]["operations"][0]["type"] == "RELU"
        assert await client.call("describe", model=model) == (None, prepared)

        _, opened = await client.call("open_session", model=model)
        _, result = await client.call(
            "execute", model=model, inputs=[tensor(X - 4)], timeout=30, priority="high", **opened
        )
        assert result["outputs"] == [tensor(np.maximum(X - 4, 0))]
        assert result["timing"].keys() == {*TIMES, "total_us", "steps"}
        assert result["timing"]["steps"][0].keys() >= {*TIMES, "index", "device"}
        assert await client.call("close_session", **opened) == (None, None)
        assert await client.call("release", model=model) == (None, None)
        assert "no model" in (await client.call("describe", model=model))[0]["message"]

        await client.send(msgpack.packb([0, 2**32 - 1, "stats", []]))
        _, id, _, stats = await client.receive()
        assert id == 2**32 - 1
        assert stats["devices"][0].items() >= {"name": "cpu", "restarts": 0, "executed": 1}.items()


async def test_notifications_precede_the_response():
    async with serving() as server, await RawClient.open(server.address) as client:
        await client.send(request(7, "execute", model="sum", inputs={"x": tensor(X)}, stream=True))
        step, output, response = [await client.receive() for _ in range(3)]
        assert (step[:2], step[2][0], step[2][1]["device"]) == ([2, "step"], 7, "cpu")
        assert output == [2, "output", [7, {"index": 0, "name": "y", "tensor": tensor(2 * X + 1)}]]
        assert (response[:3], response[3]["outputs"]) == ([1, 7, None], [tensor(2 * X + 1)])
        assert response[3]["timing"]["steps"] == [step[2][1]]


async def test_cancel_deadline_and_duplicate_id_while_a_step_runs():
    async with serving() as server, await RawClient.open(server.address) as client:
        gated = {**GOOD, "model": "gate"}
        await client.send(request(1, "execute", **gated))
        await eventually(lambda: server.gate.entered)
        await client.send(request(2, "execute", **gated) + request(3, "execute", **gated, timeout=0.2))
        await client.send(msgpack.packb([2, "cancel", [2]]) * 2 + request(1, "stats"))
        answers = {id: error["status"] for _, id, error, _ in [await client.receive() for _ in range(3)]}
        assert answers == {1: "INVALID_ARGUMENT", 2: "CANCELLED", 3: "MISSED_DEADLINE_TRANSIENT"}
        server.gate.opened.set()
        assert (await client.receive())[:3] == [1, 1, None]
        assert (await client.call("execute", **GOOD))[0] is None
        assert server.gate.entered == 1


async def test_quick_requests_are_answered_once_though_a_release_and_a_hang_up_come_with_them():
    async with serving() as server, await RawClient.open(server.address) as client:
        _, prepared = await client.call("prepare", graph=encode_graph(scaled_sum()), compile="always")
        quick = {**GOOD, "model": prepared["model"]}
        for _ in range(200):
            await client.call("execute", **quick)
        burst = [request(id, "execute", **quick) for id in range(100)]
        burst += [request(100, "release", model=prepared["model"]), request(101, "execute", **quick), b"\xc1"]
        await client.send(b"".join(burst))
        *answers, farewell, end = [await client.receive() for _ in range(104)]
    answers.sort(key=lambda answer: answer[1])
    assert [id for _, id, _, _ in answers] == list(range(102))
    assert all(result["outputs"] == [tensor(2 * X + 1)] for _, _, _, result in answers[:100])
    assert (answers[101][2]["status"], farewell[:2], end) == ("INVALID_ARGUMENT", [2, "error"], None)


BAD = [
    ("execute", {**GOOD, "inputs": [tensor(X.astype(np.int8))]}, "float32.*int8"),
    ("execute", {**GOOD, "inputs": [tensor(X[:3])]}, r"\[8\].*\[3\]"),
    ("execute", {**GOOD, "inputs": [tensor(X)] * 2}, "1.*2"),
    ("execute", {**GOOD, "inputs": {"z": tensor(X)}}, "'x'|'z'"),
    ("execute", {**GOOD, "inputs": [None]}, "input"),
    ("execute", {"model": "sum"}, "'inputs' must be"),
    ("execute", {**GOOD, "model": __file__}, "no model is named"),
    ("execute", {**GOOD, "model": [1]}, "handle or a name"),
    ("execute", {**GOOD, "session": 10**9}, "no session"),
    *[("execute", {**GOOD, "timeout": bad}, "timeout") for bad in ("soon", [], float("nan"))],
    *[("execute", {**GOOD, "priority": bad}, "priority") for bad in ("urgent", [])],
    ("execute", {**GOOD, "loop_timeout": "x"}, "timeout"),
    ("prepare", {"tflite": b"plain text, and no model"}, "(?i)tflite"),
    ("prepare", {"tflite": __file__}, "must be binary"),
    ("prepare", {"nnapi": __file__}, "must be a map"),
    ("prepare", {"path": __file__}, "exactly one of"),
    ("prepare", {"nnapi": {"subgraphs": 3}}, "."),
    ("prepare", {"graph": {"subgraphs": 3}}, "must be an array"),
    ("prepare", {"nnapi": NNAPI_RELU, "partition": "best"}, "greedy"),
    ("release", {"model": "sum"}, "cannot be released"),
    ("close_session", {}, "'session' must be"),
    ("trace", {"enable": True}, "owner"),
    ("inject_fault", {"kind": "crash"}, "owner"),
    ("__init__", {}, "unknown method '__init__'"),
    ([], {}, "unknown method"),
]


async def test_bad_requests_are_named_and_fail_no_good_ones():
    async with serving() as server, await RawClient.open(server.address) as client:
        for id, (method, params, _) in enumerate(BAD):
            await client.send(request(2 * id, method, **params) + request(2 * id + 1, "execute", **GOOD))
        answers = {id: (error, result) for _, id, error, result in [await client.receive() for _ in 2 * BAD]}
    for id, (_, _, named) in enumerate(BAD):
        error = answers[2 * id][0]
        assert error and error["status"] == "INVALID_ARGUMENT", (BAD[id], error)
        assert re.search(named, error["message"]), error
        assert answers[2 * id + 1][1]["outputs"] == [tensor(2 * X + 1)]


async def test_a_bad_envelope_is_answered_if_it_has_an_id():
    async with serving() as server, await RawClient.open(server.address) as client:
        for message in ([0, 5, "stats"], [0, 5, "stats", {}], [0, 5, "stats", [1]], [0, 5, "stats", [{}, {}]]):
            await client.send(msgpack.packb([2, "unknown", []]) + msgpack.packb([2, "cancel", [[]]]))
            await client.send(msgpack.packb(message))
            _, id, error, _ = await client.receive()
            assert (id, error["status"]) == (5, "INVALID_ARGUMENT")


async def test_a_stream_beyond_repair_is_told_why_and_closed():
    async with serving() as server:
        for data, named in [
            (b"GET / HTTP/1.1\r\n\r\n", "expected MessagePack-RPC"),
            (b"\x94\x00\x01\xa1m\xdd\xff\xff\xff\xff", "count of objects"),
            (b"\x91" * 100_000, "nesting"),
        ]:
            async with await RawClient.open(server.address) as client:
                await client.send(data)
                assert named in str(await client.receive())
                while (message := await client.receive()) is not None:
                    assert message[:2] == [2, "error"]


async def test_a_message_past_the_limit_costs_only_itself():
    async with (
        serving(limits=ServerLimits(message_bytes=2**20)) as server,
        await RawClient.open(server.address) as client,
    ):
        error, _ = await client.call("prepare", tflite=bytes(2**22))
        assert (error["status"], "1,048,576" in error["message"]) == ("RESOURCE_EXHAUSTED_PERSISTENT", True)
        assert (await client.call("execute", **GOOD))[0] is None


async def test_handles_and_sessions_are_private_and_limited():
    async with serving(limits=ServerLimits(models=1, sessions=1)) as server:
        async with await RawClient.open(server.address) as first, await RawClient.open(server.address) as second:
            before = server.sandbox.stats()["models"]
            model = (await first.call("prepare", nnapi=NNAPI_RELU))[1]["model"]
            _, opened = await first.call("open_session", model="sum")
            assert (await second.call("prepare", nnapi=NNAPI_RELU))[0] is None
            assert (await second.call("open_session", model="sum"))[0] is None
            for method, params in [
                ("execute", {**GOOD, "model": model}),
                ("execute", {**GOOD, **opened}),
                ("release", {"model": model}),
                ("close_session", opened),
            ]:
                assert "this connection has no" in (await second.call(method, **params))[0]["message"]
            assert "another model" in (await first.call("execute", **{**GOOD, "model": model}, **opened))[0]["message"]
            assert "models is 2; the limit is 1" in (await first.call("prepare", nnapi=NNAPI_RELU))[0]["message"]
            assert "sessions is 2; the limit is 1" in (await first.call("open_session", model=model))[0]["message"]
        await eventually(lambda: (server.sandbox.stats()["models"], server.sandbox.stats()["sessions"]) == (before, 0))


@pytest.mark.parametrize(
    "first", [request(1, "stats"), request(1, "hello", token="guess"), request(1, "hello", token="x" * 10**6)], ids=len
)
async def test_without_the_token_nothing_is_served(first):
    async with serving(token="sésame") as server, await RawClient.open(server.address) as client:
        await client.send(first + request(2, "execute", **GOOD))
        _, id, error, _ = await client.receive()
        assert (id, "token" in error["message"]) == (1, True)
        assert await client.receive() is None
        assert server.sandbox.stats()["devices"][0]["executed"] == 0


async def test_seeded_nonsense_gets_one_answer_each_and_breaks_nothing(tmp_path, caplog):
    rng = random.Random(0)
    values = [None, True, -1, 0, 2**64 - 1, 1e300, float("nan"), "", "sum", "high", "json", "\0", b"x", [], {}]
    values += [[None], [[]], [tensor(X)], {"x": tensor(X)}, {b"x": 1}, msgpack.ExtType(1, b"")]
    keys = [
        "model",
        "inputs",
        "timeout",
        "priority",
        "stream",
        "session",
        "loop_timeout",
        "token",
        "enable",
        "format",
        "kind",
        "count",
        "partition",
    ]
    keys += ["max_partitions", "strict", "compile", "name", "signature", "device", "seconds"]
    methods = [*(["execute"] * 8), *IMMEDIATE, *SLOW]
    async with serving(f"unix://{tmp_path}/s") as server, await RawClient.open(server.address) as client:
        for id in range(1500):
            params = {**GOOD, "nnapi": NNAPI_RELU, **{key: rng.choice(values) for key in rng.sample(keys, 2)}}
            await client.send(request(id, rng.choice(methods), **params))
            while (answer := await client.receive())[0] == 2:
                assert answer[2][0] == id
            assert answer[1] == id
            assert answer[2] is None or answer[2]["status"] != "GENERAL_FAILURE", (params, answer)
    assert not caplog.records
