"""More than one machine: a Ray Serve deployment with one SandBox in each replica. Needs the extra `ray`.

Ray places, routes, scales and replaces. Nothing here starts or configures a cluster.
"""

import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, NoReturn

from ray import serve  # pyright: ignore[reportMissingImports]
from starlette.requests import Request
from starlette.responses import Response

from ...protocol.graph import Model
from ...protocol.results import Inputs, Result
from ...protocol.status import ErrorStatus, NNLoopError, invalid
from .. import aio
from .http.codec import JSON_LENGTH, decode_inference, encode_inference, error_reply, json_reply, model_metadata


class Replica:
    """A deployment's handle has these methods, as in `await handle.execute.remote([x])`."""

    async def __init__(self, source: bytes | Model, name: str, partition: str, options: dict[str, Any]) -> None:  # pyright: ignore
        self._name = name
        self._exit = AsyncExitStack()
        self._sandbox = await self._exit.enter_async_context(aio.open_sandbox(**options))
        self._model = await self._sandbox.prepare(source, partition=partition, name=name)

    async def __del__(self) -> None:
        await self._exit.aclose()

    async def execute(
        self, inputs: Inputs, *, timeout: float | None = None, priority: str = "medium", session: object = None
    ) -> Result:
        if session is not None:
            self.session()
        return await self._model.execute(inputs, timeout=timeout, priority=priority)

    def session(self) -> NoReturn:
        raise invalid(
            "stateful sessions are not served through Ray: any replica may get the next step, and any may be replaced;"
            " use `nnloop serve` or an embedded SandBox"
        )

    def describe(self) -> dict[str, Any]:
        return model_metadata(self._name, self._model.inputs, self._model.outputs)

    def stats(self) -> dict[str, Any]:
        return {**self._sandbox.stats(), "pid": os.getpid()}

    def check_health(self) -> None:
        if not self._sandbox.health()["ready"]:
            raise NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, "the replica's SandBox cannot serve requests")

    async def __call__(self, request: Request) -> Response:
        """The Open Inference Protocol's bodies, on the application's route: POST infers and GET describes."""
        try:
            if request.method == "POST":
                outputs = self._model.outputs
                inference = decode_inference(await request.body(), request.headers.get(JSON_LENGTH), outputs)
                result = await self.execute(inference.inputs, timeout=inference.timeout, priority=inference.priority)
                reply = encode_inference(self._name, inference, outputs, result)
            else:
                reply = json_reply(self.describe())
        except NNLoopError as error:
            reply = error_reply(error)
        return Response(reply.body, reply.status, reply.headers)


def application(
    model: str | os.PathLike[str] | bytes | Model,
    *,
    name: str = "model",
    partition: str = "cost",
    sandbox: dict[str, Any] | None = None,
    **deployment: Any,
) -> Any:
    """An application for `serve.run`.

    `sandbox` holds arguments of `open_sandbox`; by default a replica has one thread, as Ray reserves it one core.
    Other keywords, such as `num_replicas`, go to `serve.deployment`. A file is read here, so no other node needs it.
    """
    source = model if isinstance(model, bytes | Model) else Path(model).read_bytes()
    return serve.deployment(Replica, name=name, **deployment).bind(
        source, name, partition, {"threads": 1, **(sandbox or {})}
    )
