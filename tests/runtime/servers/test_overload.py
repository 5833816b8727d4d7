"""Clients that are greedy, slow or gone."""

from collections import Counter

import numpy as np
import pytest
import trio

from nnloop.protocol import NNLoopError, connect
from nnloop.runtime.servers import ServerLimits
from nnloop.runtime.servers.limits import Budget, Share
from support.serving import RawClient, eventually, request, serving, tensor

X = np.arange(8, dtype=np.float32)
BIG = np.arange(2**16, dtype=np.float32)


def executes(count, model, x):
    return b"".join(request(id, "execute", model=model, inputs=[tensor(x)]) for id in range(count))


async def settled(client):
    """Wait until `client` is the only connection, and the server holds nothing."""
    with trio.fail_after(20):
        while ((stats := await client.stats())["connections"], stats["pending_bytes"]) != (1, 0):
            await trio.sleep(0.02)


def test_a_greedy_client_leaves_room_for_a_newcomer():
    budget = Budget(ServerLimits())
    greedy, admitted = Share(budget), 0
    with pytest.raises(NNLoopError, match=r"RESOURCE_EXHAUSTED_TRANSIENT.*pending bytes"):
        for admitted in range(3000):  # noqa: B007
            greedy.admit(150_000)
    assert 500 < admitted < 700
    Share(budget).admit(4 * 2**20)
    Share(budget).admit(300 * 2**20)
    with pytest.raises(NNLoopError, match="large messages"):
        Share(budget).admit(300 * 2**20)


@pytest.mark.parametrize(
    ("limits", "named"), [({"pending_requests": 20}, "requests"), ({"pending_bytes": 2**23}, "bytes")]
)
async def test_overload_is_refused_and_others_are_still_admitted(limits, named):
    async with (
        serving(size=len(BIG), limits=ServerLimits(**limits)) as server,
        await RawClient.open(server.address) as greedy,
        connect(server.address) as modest,
    ):
        await greedy.send(executes(50, "gate", BIG))
        refusal = await greedy.receive()
        assert named in refusal[2]["message"]
        async with (await modest.model("sum")).stream([BIG]) as events:
            await modest.stats()
            server.gate.opened.set()
            np.testing.assert_array_equal([event async for event in events][-1].outputs[0], 2 * BIG + 1)
        answers = [refusal, *[await greedy.receive() for _ in range(49)]]
    assert sorted(id for _, id, _, _ in answers) == list(range(50))
    statuses = Counter(error["status"] if error else "OK" for _, _, error, _ in answers)
    assert statuses.keys() == {"OK", "RESOURCE_EXHAUSTED_TRANSIENT"}
    assert statuses["OK"] == server.gate.entered


async def test_queued_work_does_not_run_after_a_disconnect():
    async with serving() as server, connect(server.address) as watcher:
        async with await RawClient.open(server.address) as client:
            await client.send(executes(400, "gate", X))
            await eventually(lambda: server.sandbox.stats()["requests"]["active"] == 400 and server.gate.entered)
        await settled(watcher)
        server.gate.opened.set()
        await (await watcher.model("gate")).execute([X])
        assert server.gate.entered == 2


async def test_a_newcomer_does_not_wait_for_another_connection_s_queue():
    async with serving() as server, await RawClient.open(server.address) as first, connect(server.address) as second:
        await first.send(executes(300, "gate", X))
        await eventually(lambda: server.sandbox.stats()["requests"]["active"] == 300)
        (await second.model("gate")).submit([X + 100], lambda *_: None, None)
        await second.stats()
        server.gate.opened.set()
        await eventually(lambda: 100 in server.gate.seen)
        assert server.gate.seen.index(100) < 150


async def test_half_a_message_holds_up_nobody_and_is_dropped():
    async with serving(size=len(BIG), limits=ServerLimits(stall_seconds=1, pending_bytes=2**23)) as server:
        stalled = [await RawClient.open(server.address) for _ in range(30)]
        for client in stalled:
            await client.send(request(9, "prepare", tflite=bytes(2**20 - 100))[:1000])
        async with connect(server.address) as other:
            await (await other.model("sum")).execute([BIG])
            for client in stalled:
                async with client:
                    _, id, error, _ = await client.receive()
                    assert (id, error["status"], await client.receive()) == (9, "MISSED_DEADLINE_TRANSIENT", None)
            await settled(other)


async def test_stalled_clients_that_fill_the_server_are_dropped_early():
    async with serving(size=len(BIG), limits=ServerLimits(stall_seconds=600, pending_bytes=2**23)) as server:
        stalled = [await RawClient.open(server.address) for _ in range(40)]
        for client in stalled:
            await client.send(request(9, "prepare", tflite=bytes(400_000))[:-1])
        async with connect(server.address) as other:
            model, refusals = await other.model("sum"), 0
            with trio.fail_after(30):
                while True:
                    try:
                        await model.execute([BIG])
                        break
                    except NNLoopError:
                        refusals += 1
                        await trio.sleep(0.1)
        assert refusals > 0
        for client in stalled:
            await client.stream.aclose()


async def test_an_idle_client_stays_but_one_that_owes_a_token_does_not():
    async with (
        serving(token="t", limits=ServerLimits(stall_seconds=0.5)) as server,
        connect(server.address, token="t") as idle,
        await RawClient.open(server.address) as silent,
    ):
        assert "token did not come" in str(await silent.receive())
        await settled(idle)


async def test_a_client_that_stops_reading_holds_up_nobody_and_is_dropped():
    async with (
        serving(size=len(BIG), limits=ServerLimits(stall_seconds=1)) as server,
        await RawClient.open(server.address) as deaf,
        connect(server.address) as other,
    ):
        await deaf.send(executes(50, "sum", BIG))
        np.testing.assert_array_equal((await (await other.model("sum")).execute([BIG])).outputs[0], 2 * BIG + 1)
        await settled(other)


async def test_a_slow_reader_gets_every_answer():
    async with (
        serving(size=len(BIG)) as server,
        await RawClient.open(server.address) as client,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(client.send, executes(120, "sum", BIG))
        await trio.sleep(0.5)
        answers = [await client.receive() for _ in range(120)]
    assert sorted(id for _, id, _, _ in answers) == list(range(120))
    assert all(result["outputs"] == [tensor(2 * BIG + 1)] for _, _, _, result in answers)


async def test_connections_are_limited():
    async with serving(limits=ServerLimits(connections=1)) as server, connect(server.address) as first:
        with pytest.raises(NNLoopError, match=r"RESOURCE_EXHAUSTED_TRANSIENT.*limit of 1 connections"):
            async with connect(server.address):
                pass
        await settled(first)


def test_a_client_with_many_unread_answers_is_not_admitted():
    share = Share(Budget(ServerLimits()))
    share.charge_unsent(100 * 2**20)
    with pytest.raises(NNLoopError, match="has not read"):
        share.admit(100)
    share.charge_unsent(0)
    share.admit(100)
