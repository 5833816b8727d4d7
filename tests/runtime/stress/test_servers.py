"""The tool against a real server, through a relay that tampers with one of its answers."""

import contextlib
import functools

import msgpack
import pytest
import trio

from nnloop.protocol import NNLoopError, connect
from nnloop.runtime.stress import Remote, Scenario, StressRun, make_subject
from support.serving import RawClient, scaled_sum, serving


class Relay:
    """`tamper` turns the tenth result into any number of messages, or into None to hang up."""

    def __init__(self, address, tamper):
        self.address, self.tamper, self.results = address, tamper, 0

    async def __call__(self, client):
        async with await RawClient.open(self.address) as server, trio.open_nursery() as nursery:

            async def upstream():
                with contextlib.suppress(trio.BrokenResourceError):
                    async for data in client:
                        await server.send(data)
                nursery.cancel_scope.cancel()

            nursery.start_soon(upstream)
            with contextlib.suppress(trio.BrokenResourceError):
                while (messages := self.convert(await server.receive())) is not None:
                    await client.send_all(b"".join(map(msgpack.packb, messages)))
            nursery.cancel_scope.cancel()

    def convert(self, message):
        if message is None or "timing" not in (message[3] or ()):
            return message and [message]
        self.results += 1
        return self.tamper(message) if self.results == 10 else [message]


def reversed_data(message):
    tensor = message[3]["outputs"][0]
    tensor["data"] = tensor["data"][::-1]
    return [message]


async def stress_through(nursery, tamper, **settings):
    async with serving() as server:
        serve = functools.partial(trio.serve_tcp, Relay(server.address, tamper), 0, host="127.0.0.1")
        (listener,) = await nursery.start(serve)
        address = f"tcp://127.0.0.1:{listener.socket.getsockname()[1]}"
        async with connect(address) as client:
            scenario = Scenario(requests=30, concurrency=1, connections=2, **settings)
            return await StressRun(Remote(client, address), [make_subject(scaled_sum(), 8)], scenario).run()


@pytest.mark.parametrize(
    ("tamper", "expected", "patience"),
    [
        (lambda message: [message], (0, 0, 0), 60),
        (reversed_data, (1, 0, 0), 60),
        (lambda message: [], (0, 1, 0), 1.5),
        (lambda message: None, (0, 1, 0), 60),
        (lambda message: [message, message], (0, 0, 1), 60),
    ],
)
async def test_tampering_is_caught(nursery, tamper, expected, patience):
    report = await stress_through(nursery, tamper, patience=patience)
    assert (report.sent, report.wrong, report.lost, report.duplicate) == (30, *expected)


async def test_nothing_is_killed_unless_its_process_listens_at_the_address(tmp_path):
    async with serving(devices=("vsi-npu", "cpu")) as server, connect(server.address) as client:
        assert await Remote(client, server.address).process() is not None
        elsewhere = Remote(client, f"unix://{tmp_path}/tunnel")
        with pytest.raises(NNLoopError, match="needs your own server on this machine"):
            await StressRun(elsewhere, [make_subject(scaled_sum(), 1)], Scenario(faults=["kill"])).run()
