"""`nnloop serve` as a process: its defaults, its signals and its memory."""

import json
import os
import signal
import socket
import stat
from collections import Counter
from contextlib import AsyncExitStack

import numpy as np
import psutil
import pytest
import trio
import trustme

from nnloop.protocol import NNLoopError, connect
from nnloop.runtime.cli import main
from support.data import needs_data, zoo_expected, zoo_path
from support.serving import LOOPBACK, RawClient, eventually, request, scaled_sum, server_process, tensor

X = np.arange(8, dtype=np.float32)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def start_slow_requests(client, count, seconds):
    """A list that their outcomes are added to."""
    model, outcomes = await client.prepare(scaled_sum(), partition="greedy"), []
    await client.inject_fault("slow", seconds=seconds)
    for _ in range(count):
        model.submit([X], lambda _, outcome: outcomes.append(outcome), None)
    await client.stats()
    return model, outcomes


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
async def test_the_default_socket_is_private_and_a_signal_drains(number, monkeypatch, tmp_path):
    with server_process("--trace", tmp_path / "trace.json") as server:
        path = server.addresses[0].removeprefix("unix://")
        assert [stat.S_IMODE(os.stat(each).st_mode) for each in (path, os.path.dirname(path))] == [0o600, 0o700]
        monkeypatch.setenv("XDG_RUNTIME_DIR", server.env["XDG_RUNTIME_DIR"])
        monkeypatch.delenv("NNLOOP_ADDRESS", raising=False)
        async with connect() as client:
            model, outcomes = await start_slow_requests(client, 20, seconds=1.5)
            children = psutil.Process(server.pid).children(recursive=True)
            os.killpg(server.pid, number)  # as a terminal does
            await eventually(lambda: not os.path.exists(path))
            with pytest.raises(NNLoopError, match="DEVICE_UNAVAILABLE: the server is shutting down"):
                await model.execute([X])
            await eventually(lambda: len(outcomes) == 20)
        assert [outcome.timing.steps[0].device for outcome in outcomes] == ["vsi-npu"] * 20
        assert server.wait(20) == 0
        assert all(map(is_gone, children))
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


async def test_draining_has_a_limit():
    with server_process("--limit", "drain_seconds=0.1") as server:
        async with connect(server.addresses[0]) as client:
            _, outcomes = await start_slow_requests(client, 3, seconds=4)
            server.terminate()
            await eventually(lambda: len(outcomes) == 3)
        assert {str(outcome) for outcome in outcomes} == {"DEVICE_UNAVAILABLE: the server is shutting down"}
        assert server.wait(20) == 0


async def test_a_second_signal_stops_at_once(capfd):
    with server_process("--limit", "drain_seconds=600", "--http", "127.0.0.1:0", listeners=2) as server:
        path, port = server.addresses[0].removeprefix("unix://"), int(server.addresses[1].rpartition(":")[2])
        async with connect(server.addresses[0]) as client, await trio.open_tcp_stream("127.0.0.1", port):
            _, outcomes = await start_slow_requests(client, 3, seconds=600)
            server.terminate()
            await eventually(lambda: not os.path.exists(path))
            server.terminate()
            await eventually(lambda: len(outcomes) == 3)
        assert {outcome.status.name for outcome in outcomes} == {"DEVICE_UNAVAILABLE"}
        assert server.wait(20) == 0
    assert "Traceback" not in capfd.readouterr().err


async def test_nothing_outlives_sigkill_and_a_restart_works(tmp_path):
    address = f"unix://{tmp_path}/s"
    with server_process("--listen", address) as server:
        async with connect(address) as client:
            model, outcomes = await start_slow_requests(client, 3, seconds=60)
            children = psutil.Process(server.pid).children(recursive=True)
            mapped = {region.path for each in children for region in each.memory_maps()}
            server.send_signal(signal.SIGSTOP)
            with pytest.raises(NNLoopError, match="MISSED_DEADLINE_TRANSIENT"):
                await model.execute([X], timeout=0.01)
            server.kill()
            await eventually(lambda: len(outcomes) == 3 and all(map(is_gone, children)))
    assert children
    assert {outcome.status.name for outcome in outcomes} == {"DEVICE_UNAVAILABLE"}
    assert not [path for path in mapped if path.startswith("/dev/shm") and os.path.exists(path)]
    assert (tmp_path / "s").is_socket()
    with server_process("--listen", address, "--devices", "cpu") as server:
        async with connect(address) as client:
            assert (await client.stats())["pid"] == server.pid


async def test_tls_from_files(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    with server_process("--listen", LOOPBACK, "--devices", "cpu", "--tls-cert", tmp_path / "server.pem") as server:
        async with connect(server.addresses[0], tls=tmp_path / "ca.pem") as client:
            assert (await client.health())["ready"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--listen", "tcp://0.0.0.0:0"], "needs a token"),
        (["--listen", LOOPBACK, "--http", "[::]:0"], "needs a token"),
        (["--listen", "unix://{folder}/file"], "cannot listen"),
        (["--listen", "unix://{folder}/live"], "already in use"),
        (["--listen", "7700"], "tcp://HOST:PORT"),
        (["--model", "m={folder}/file"], "model m:"),
        (["--model", "m=a", "--model", "m=b"], "two models"),
        (["--tls-cert", "{folder}/file"], "cannot load a certificate"),
        (["--limit", "speed=1"], "there is no limit"),
        (["--limit", "models=many"], "positive number"),
    ],
)
def test_it_refuses_to_start(arguments, named, tmp_path, capsys, monkeypatch):
    def bind_locally(sock, where, bind=socket.socket.bind):
        assert sock.family == socket.AF_UNIX or where[0] == "127.0.0.1"
        bind(sock, where)

    monkeypatch.setattr(socket.socket, "bind", bind_locally)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.delenv("NNLOOP_TOKEN", raising=False)
    (tmp_path / "file").write_text("keep")
    with socket.socket(socket.AF_UNIX) as live:
        live.bind(f"{tmp_path}/live")
        live.listen()
        assert main(["serve", "--devices", "cpu", *(each.format(folder=tmp_path) for each in arguments)]) == 1
    assert named in capsys.readouterr().err
    assert (tmp_path / "file").read_text() == "keep"


@needs_data
@pytest.mark.parametrize("connections", [1, 100])
async def test_a_burst_of_3000_is_answered_in_bounded_memory(connections):
    name, statuses = "mobilenet_v2_1.0_224_quant", Counter()
    [x], [expected] = zoo_expected(name)

    async def burst(client, count):
        for id in range(count):
            await client.send(request(id, "execute", model="m", inputs=[tensor(x)], timeout=3))
        answers = [await client.receive() for _ in range(count)]
        assert sorted(id for _, id, _, _ in answers) == list(range(count))
        assert all(result["outputs"] == [tensor(expected)] for _, _, error, result in answers if not error)
        statuses.update(error["status"] if error else "OK" for _, _, error, _ in answers)

    with server_process("--listen", LOOPBACK, "--devices", "cpu", "--model", f"m={zoo_path(name)}") as server:
        process = psutil.Process(server.pid)
        before = peak = process.memory_info().rss
        async with AsyncExitStack() as stack, trio.open_nursery() as nursery:
            for _ in range(connections):
                client = await stack.enter_async_context(await RawClient.open(server.addresses[0]))
                nursery.start_soon(burst, client, 3000 // connections)
            while nursery.child_tasks:
                peak = max(peak, process.memory_info().rss)
                await trio.sleep(0.02)
    print(f"grew by {(peak - before) / 2**20:.0f} MiB; {statuses}")
    assert statuses.total() == 3000
    assert statuses.keys() - {"MISSED_DEADLINE_TRANSIENT"} == {"OK", "RESOURCE_EXHAUSTED_TRANSIENT"}
    assert peak - before < 150 * 2**20
