"""Connecting to a server, and the calls that are not about one model."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import trio

from ..addresses import Address, TcpAddress, parse_address
from ..background import open_background
from ..graph import Model
from ..limits import within
from ..status import ErrorStatus, NNLoopError, invalid, require
from ..wire import PROTOCOL, encode_graph
from .calls import Calls
from .models import RemoteModel

Tls = bool | str | os.PathLike[str] | ssl.SSLContext
Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Model | Mapping[str, Any]


class Client:
    def __init__(self, calls: Calls, hello: dict[str, Any]) -> None:
        self._calls = calls
        self.version: str = hello["version"]
        self.limits: dict[str, Any] = hello["limits"]
        self.models: list[str] = hello["models"]
        """The names that `model` takes."""
        calls.max_message_bytes = self.limits["message_bytes"]

    @property
    def stray_responses(self) -> int:
        """Responses that answered no call. Anything but 0 is a fault of the server."""
        return self._calls.stray_responses

    @property
    def failure(self) -> NNLoopError | None:
        """Why the connection is gone, or None while it lasts."""
        return self._calls.failure

    async def prepare(
        self,
        source: Source,
        *,
        partition: str = "cost",
        signature: str | None = None,
        max_partitions: int | None = None,
        strict: bool = False,
        compile: str = "auto",
        name: str | None = None,
    ) -> RemoteModel:
        """Send a model: a path on this machine, .tflite bytes, a `Model`, or an NNAPI mapping."""
        params: dict[str, Any] = {"partition": partition, "signature": signature, "max_partitions": max_partitions}
        params.update(strict=strict, compile=compile, name=name)
        if isinstance(source, str | os.PathLike):
            params.update(
                tflite=await trio.to_thread.run_sync(self._read, Path(source)), name=name or Path(source).stem
            )
        elif isinstance(source, bytes | bytearray | memoryview):
            params["tflite"] = source
        elif isinstance(source, Model):
            params["graph"] = await trio.to_thread.run_sync(encode_graph, source)
        elif isinstance(source, Mapping):
            params["nnapi"] = dict(source)
        else:
            raise invalid(f"expected a path, .tflite bytes or a Model, got {type(source).__name__}")

        def release(description: dict[str, Any]) -> None:
            self._calls.start("release", {"model": description["model"]})

        return RemoteModel(self._calls, await self._calls.call("prepare", params, undo=release))

    async def model(self, name: str) -> RemoteModel:
        """A model that the server loaded with `--model`."""
        return RemoteModel(self._calls, await self._calls.call("describe", {"model": name}))

    async def stats(self) -> dict[str, Any]:
        return await self._calls.call("stats", {})

    async def health(self) -> dict[str, Any]:
        return await self._calls.call("health", {})

    async def trace(self, enable: bool | None = None, format: str | None = "json") -> dict[str, Any]:
        """For the server's owner: switch tracing on or off, and fetch the record unless `format` is None."""
        return await self._calls.call("trace", {"enable": enable, "format": format})

    async def inject_fault(self, kind: str, device: str | None = None, count: int = 1, seconds: float = 0.1) -> None:
        """For the server's owner: make an NPU's next `count` steps "crash", "hang", "slow" or "error"."""
        await self._calls.call("inject_fault", {"kind": kind, "device": device, "count": count, "seconds": seconds})

    def _read(self, path: Path) -> bytes:
        try:
            within(path.stat().st_size, self.limits["message_bytes"], f"the size of {path} in bytes")
            return path.read_bytes()
        except (OSError, ValueError) as error:
            raise invalid(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


@asynccontextmanager
async def connect(
    address: str | None = None, *, token: str | None = None, tls: Tls = False, timeout: float = 10.0
) -> AsyncIterator[Client]:
    """Connect to `tcp://HOST:PORT` or `unix:///PATH`, or by default to where `nnloop serve` listens by default.

    `token` defaults to `NNLOOP_TOKEN`. `tls` is True for the system's authorities, a file of trusted certificates, or
    a context; it defaults to the file in `NNLOOP_TLS_CA`. `timeout` is for connecting only.
    """
    where = parse_address(address)
    deadline = trio.current_time() + timeout
    stream = await _open_stream(where, _tls_context(tls or os.environ.get("NNLOOP_TLS_CA", False)), deadline)
    calls = Calls(stream, str(where))
    try:
        async with open_background() as background:
            background.start_soon(calls.read)
            background.start_soon(calls.write)
            yield Client(calls, await _greet(calls, token or os.environ.get("NNLOOP_TOKEN"), where, deadline))
    finally:
        calls.fail(NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, f"the connection to {where} has been closed"))
        await trio.aclose_forcefully(stream)


def _tls_context(tls: Tls) -> ssl.SSLContext | None:
    if isinstance(tls, ssl.SSLContext):
        return tls
    if not tls:
        return None
    try:
        return ssl.create_default_context(cafile=None if tls is True else tls)
    except OSError as error:
        raise invalid(f"cannot read trusted certificates from {tls}: {error}") from None


async def _open_stream(address: Address, tls: ssl.SSLContext | None, deadline: float) -> trio.abc.Stream:
    try:
        with trio.fail_at(deadline):
            if not isinstance(address, TcpAddress):
                return await trio.open_unix_socket(address.path)
            stream = await trio.open_tcp_stream(address.host, address.port)
            return trio.SSLStream(stream, tls, server_hostname=address.host, https_compatible=True) if tls else stream
    except (OSError, UnicodeError, trio.TooSlowError) as error:
        cause = error.__cause__.exceptions[0] if isinstance(error.__cause__, ExceptionGroup) else error
        raise _unreachable(address, str(cause) or "timed out") from None


async def _greet(calls: Calls, token: str | None, address: Address, deadline: float) -> dict[str, Any]:
    with trio.move_on_at(deadline):
        hello = await calls.call("hello", {"token": token})
        require(isinstance(hello, dict) and hello.get("protocol") == PROTOCOL, f"{address} speaks another protocol")
        return hello
    raise _unreachable(address, "it did not answer hello")


def _unreachable(address: Address, reason: str) -> NNLoopError:
    return NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, f"cannot reach a server at {address}: {reason}")
