"""Servers to test against, small models for them, and a client that knows only MessagePack."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import asynccontextmanager, contextmanager
from types import SimpleNamespace

import msgpack
import numpy as np
import trio

from nnloop.protocol import ModelBuilder
from nnloop.protocol.addresses import TcpAddress, parse_address
from nnloop.protocol.graph import Tensor
from nnloop.protocol.operations.binary import Add, Mul
from nnloop.protocol.operations.control import Custom

LOOPBACK = "tcp://127.0.0.1:0"


def scaled_sum(size=8):
    """y = 2 * x + 1"""
    builder = ModelBuilder()
    doubled = builder.apply(Mul(), builder.input(np.float32, [size], name="x"), builder.constant(np.float32([2])))
    return builder.build(builder.apply(Add(), doubled, builder.constant(np.float32([1])), name="y"))


class Gate:
    """A custom operator that returns its input, but only while the gate is open."""

    def __init__(self):
        self.opened = threading.Event()
        self.seen = []

    @property
    def entered(self):
        return len(self.seen)

    def __call__(self, x, options):
        self.seen.append(x[0])
        assert self.opened.wait(30)
        return x.copy()

    @staticmethod
    def model(size=8):
        builder = ModelBuilder()
        x = builder.input(np.float32, [size], name="x")
        return builder.build(*builder.apply_many(Custom("gate"), [x], [Tensor(np.float32, [size], name="y")]))


async def eventually(condition, seconds=20):
    with trio.fail_after(seconds):
        while not condition():
            await trio.sleep(0.01)


@asynccontextmanager
async def serving(listen=LOOPBACK, devices=("cpu",), size=8, **options):
    """A server in this process, with the models "sum" and "gate"."""
    from nnloop.runtime.sandbox import open_sandbox
    from nnloop.runtime.servers import open_server

    gate = Gate()
    async with open_sandbox(devices, 1, custom_operators={"gate": gate}) as sandbox:
        models = {
            "sum": await sandbox.prepare(scaled_sum(size), partition="greedy"),
            "gate": await sandbox.prepare(Gate.model(size)),
        }
        try:
            async with open_server(sandbox, listen, models=models, **options) as server:
                yield SimpleNamespace(sandbox=sandbox, gate=gate, address=server.address, addresses=server.addresses)
        finally:
            gate.opened.set()


@contextmanager
def server_process(*arguments, listeners=1):
    """`nnloop serve`, with `.addresses` and an `.env` in which its default socket is this test's own."""
    with tempfile.TemporaryDirectory() as folder:
        env = {key: value for key, value in os.environ.items() if key not in ("NNLOOP_ADDRESS", "NNLOOP_TOKEN")}
        env["XDG_RUNTIME_DIR"] = folder
        command = [sys.executable, "-m", "nnloop.runtime.cli", "serve", *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, start_new_session=True) as process:
            try:
                lines = [process.stdout.readline() for _ in range(listeners)]
                assert all(line.startswith("listening on ") for line in lines), lines
                process.addresses, process.env = [line.split()[-1] for line in lines], env
                yield process
            finally:
                process.terminate()
                try:
                    process.wait(20)
                finally:
                    process.kill()


def tensor(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}


def request(id, method, **params):
    return msgpack.packb([0, id, method, [params]])


class RawClient:
    def __init__(self, stream):
        self.stream = stream
        self.send = stream.send_all
        self._unpacker = msgpack.Unpacker()

    @staticmethod
    async def open(address):
        where = parse_address(address)
        if isinstance(where, TcpAddress):
            return RawClient(await trio.open_tcp_stream(where.host, where.port))
        return RawClient(await trio.open_unix_socket(where.path))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await trio.aclose_forcefully(self.stream)

    async def receive(self):
        """The next message, or None once the server has hung up."""
        with trio.fail_after(60):
            while (message := next(self._unpacker, None)) is None:
                if not (data := await self.stream.receive_some()):
                    return None
                self._unpacker.feed(data)
        return message

    async def call(self, method, **params):
        """The error and the result."""
        await self.send(request(1, method, **params))
        kind, id, error, result = await self.receive()
        assert (kind, id) == (1, 1)
        return error, result
