"""The Python client against a real server."""

import functools
import json
import ssl
import subprocess
import sys

import attrs
import numpy as np
import pytest
import trio
import trustme

from nnloop.protocol import Model, ModelBuilder, NNLoopError, connect
from nnloop.protocol.graph import State
from nnloop.protocol.operations.binary import Add
from nnloop.protocol.results import Output, Result, StepDone
from nnloop.runtime.servers import ServerLimits
from support.control_flow import like, subgraph
from support.litert import tflite_file
from support.serving import LOOPBACK, eventually, scaled_sum, serving

X = np.arange(8, dtype=np.float32)


def running_total():
    builder = ModelBuilder()
    x, zero = builder.input(np.float32, [8]), builder.constant(np.zeros(8, np.float32))
    before = builder.input(np.float32, [8])
    total = builder.apply(Add(), x, before)
    return Model((attrs.evolve(builder.subgraph(total), inputs=(x,), state=(State(before, total, zero),)),))


async def test_500_concurrent_requests_each_get_their_own_answer():
    async with serving(devices=("vsi-npu", "cpu")) as server, connect(server.address) as client:
        model, answers = await client.prepare(scaled_sum(), partition="greedy"), {}

        async def execute(number):
            answers[number] = await model.execute({"x": X + number}, priority=("low", "medium", "high")[number % 3])

        async with trio.open_nursery() as nursery:
            for number in range(500):
                nursery.start_soon(execute, number)
    for number in range(500):
        np.testing.assert_array_equal(answers[number].outputs[0], 2 * (X + number) + 1, strict=True)
    assert answers[0].outputs[0].flags.writeable
    assert answers[0].timing.steps[0].device == model.plan.steps[0].device == "vsi-npu"
    assert client.stray_responses == 0


async def test_quick_requests_that_run_together_each_get_their_own_answer():
    answers = {}

    async def execute(model, number):
        answers[number] = await model.execute([X + number])

    async with serving() as server, connect(server.address) as first, connect(server.address) as second:
        models = [await client.prepare(scaled_sum(), compile="always") for client in (first, second)]
        for _ in range(200):  # which shows that the model is quick, however busy the machine
            await execute(models[0], 0)
        async with trio.open_nursery() as nursery:
            for number in range(500):
                nursery.start_soon(execute, models[number % 2], number)
    assert all((answers[number].outputs[0] == 2 * (X + number) + 1).all() for number in range(500))
    assert len({answer.timing.time_in_driver_us for answer in answers.values()}) < 100


async def test_stream_session_and_release(tmp_path):
    async with serving(f"unix://{tmp_path}/s") as server, connect(server.address) as client:
        model = await client.prepare(running_total())
        async with model.stream([X]) as events:
            assert [type(event) async for event in events] == [StepDone, Output, Result]
        async with model.session() as first, model.session() as second:
            await first.execute([X])
            with pytest.raises(NNLoopError, match="INVALID_ARGUMENT"):
                await first.execute([X[:2]])
            totals = [(await each.execute([X])).outputs[0][1] for each in (first, second, model, first)]
            assert totals == [2, 1, 1, 3]
        assert (await client.stats())["sessions"] == 0
        await model.release()
        await model.release()
        with pytest.raises(NNLoopError, match="released"):
            await model.execute([X])
        await (await client.model("sum")).release()
        await (await client.model("sum")).execute([X])


async def test_cancelling_a_scope_or_leaving_a_stream_cancels_on_the_server():
    async with serving() as server, connect(server.address) as client:
        model, outcomes = await client.model("gate"), []
        model.submit([X], lambda _, outcome: outcomes.append(outcome), None)
        await eventually(lambda: server.gate.entered)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(model.execute, [X])
            await eventually(lambda: server.sandbox.stats()["requests"]["active"] == 2)
            nursery.cancel_scope.cancel()
        async with model.stream([X]):
            pass
        model.submit([X], lambda _, outcome: outcomes.append(outcome), None).cancel()
        assert (await client.stats())["requests"]["answered"]["CANCELLED"] == 3
        server.gate.opened.set()
        await eventually(lambda: len(outcomes) == 2)
        assert (outcomes[0].status.name, type(outcomes[1])) == ("CANCELLED", Result)
        assert (server.gate.entered, client.stray_responses) == (1, 0)


async def test_a_cancelled_prepare_leaves_nothing():
    async with serving() as server, connect(server.address) as client:
        before = (await client.stats())["models"]
        for size, seconds in enumerate((0.001, 0.003, 0.01, 0.03), 1):
            with trio.move_on_after(seconds):
                await (await client.prepare(scaled_sum(size))).release()
        await client.stats()
        await eventually(lambda: server.sandbox.stats()["models"] == before)


async def test_mistakes_come_out_as_themselves(tmp_path):
    async with serving(limits=ServerLimits(message_bytes=2**16)) as server:
        for source, named in [(tmp_path / "absent", "cannot read"), (3, "expected a path"), (bytes(2**17), "65,536")]:
            with pytest.raises(NNLoopError, match=named):
                async with connect(server.address) as client:
                    await client.prepare(source)
        with pytest.raises(NNLoopError, match="has been closed"):
            await client.stats()
    with pytest.raises(NNLoopError, match="DEVICE_UNAVAILABLE: cannot reach"):
        async with connect(f"unix://{tmp_path}/absent"):
            pass


@pytest.mark.parametrize("address", ["127.0.0.1:1", "tcp://127.0.0.1", "tcp://:1", "tcp://127.0.0.1:99999", "unix://"])
async def test_a_wrong_address_is_named(address):
    with pytest.raises(NNLoopError, match=r"INVALID_ARGUMENT.*HOST:PORT"):
        async with connect(address):
            pass


async def test_a_peer_that_is_not_nnloop(nursery):
    async def web_server(stream):
        await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        await trio.sleep_forever()

    [listener] = await nursery.start(functools.partial(trio.serve_tcp, web_server, 0, host="127.0.0.1"))
    with pytest.raises(NNLoopError, match="does not speak"):
        async with connect(f"tcp://127.0.0.1:{listener.socket.getsockname()[1]}"):
            pass


async def test_token_and_tls():
    authority, theirs, ours = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours)
    big = np.arange(2**21, dtype=np.float32)
    async with serving(size=len(big), token="t", tls=theirs) as server:
        for options, named in [
            ({"tls": ours}, "needs a token"),
            ({"tls": ours, "token": "u"}, "token is wrong"),
            ({"tls": True, "token": "t"}, "certificate verify failed"),
            ({"token": "t"}, "DEVICE_UNAVAILABLE"),
        ]:
            with pytest.raises(NNLoopError, match=named):
                async with connect(server.address, **options):
                    pass
        async with connect(server.address, token="t", tls=ours) as client:
            np.testing.assert_array_equal((await (await client.model("sum")).execute([big])).outputs[0], 2 * big + 1)


async def test_only_the_owner_traces_and_injects_faults(tmp_path):
    async with (
        serving([LOOPBACK, f"unix://{tmp_path}/s"], ("vsi-npu", "cpu"), token="t", owner_token="o") as server,
        connect(server.address, token="t") as guest,
    ):
        model = await guest.model("sum")
        with pytest.raises(NNLoopError, match="owner"):
            await guest.trace(True)
        for address, token in zip(server.addresses, "ot", strict=True):
            async with connect(address, token=token) as owner:
                assert (await owner.trace(True))["enabled"]
                await model.execute([X])
                trace = await owner.trace(False)
                assert (trace["enabled"], trace["inferences"]) == (False, 1)
                assert json.loads(trace["data"])["traceEvents"]
                await owner.inject_fault("crash")
                assert (await model.execute([X])).timing.steps[0].fallback_from == "vsi-npu"
                await eventually(lambda: not server.sandbox.health()["degraded"])


def test_the_client_needs_no_compiler():
    code = "import sys; from nnloop.protocol import connect; sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_shapes_are_described_as_litert_gives_them():
    graph, x = subgraph(np.zeros((1, 4), np.float32))
    graph.outputs = [graph.apply("NEG", [x], like(np.zeros((1, 4), np.float32)))]
    for index in (x, *graph.outputs):
        graph.tensors[index].shapeSignature = [-1, 4]
    async with serving() as server, connect(server.address) as client:
        for door in (server.sandbox, client):
            model = await door.prepare(tflite_file(graph))
            described = [(info.shape, info.shape_signature) for info in (*model.inputs, *model.outputs)]
            assert described == [((1, 4), (-1, 4))] * 2
            for shape in (model.inputs[0].shape, (3, 4)):
                assert (await model.execute([np.ones(shape, np.float32)])).outputs[0].shape == shape
