"""The methods of the protocol, but for `execute`, and the handles that they give one connection."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from attrs import asdict, frozen

from ...protocol import limits
from ...protocol.graph import Model
from ...protocol.status import invalid, require
from ...protocol.wire import MAX_NESTING, MAX_OBJECTS, PROTOCOL, decode_graph
from ...protocol.wire.values import expect, mistyped, optional
from ..sandbox import Session
from ..timeline import Recorder, encode
from .service import Served, Service

Params = dict[str, Any]

_handles = itertools.count(1)  # never reused, so a stale or foreign handle is an error and not some other model
_PREPARE_OPTIONS = {
    "partition": str,
    "signature": str,
    "max_partitions": int,
    "strict": bool,
    "compile": str,
    "name": str,
}
_FAULT_OPTIONS = ("kind", "device", "count", "seconds")


class Methods:
    def __init__(self, service: Service, peer: str, is_owner: bool) -> None:
        self._service = service
        self._is_owner = is_owner
        self._preparing = 0
        self._sessions: dict[int, tuple[Served, Session]] = {}
        self.models: dict[int | str, Served] = {**service.models}
        self.owner = service.sandbox.open_owner(peer)
        self.authenticated = not service.needs_token

    def close(self) -> None:
        self.owner.close()
        self.models.clear()
        self._sessions.clear()

    def served(self, handle: Any) -> Served:
        if type(handle) is str:
            return self._service.named(handle)
        if type(handle) is not int:
            raise mistyped(handle, "a handle or a name", "'model'")
        require(handle in self.models, f"this connection has no model {handle}")
        return self.models[handle]

    def session(self, params: Params) -> tuple[Served, Session]:
        handle = expect(params.get("session"), int, "'session'")
        require(handle in self._sessions, f"this connection has no session {handle}")
        served, session = self._sessions[handle]
        return served if params.get("model") is None else self.served(params["model"]), session

    def hello(self, params: Params) -> Params:
        service, token = self._service, optional(params, "token", str)
        require(service.accepts(token), "the token is wrong" if token else "this server needs a token")
        self.authenticated = True
        self._is_owner |= service.is_owner(token)
        stated = {
            **asdict(service.limits),
            "objects": MAX_OBJECTS,
            "nesting": MAX_NESTING,
            "model_bytes": min(limits.MAX_MODEL_BYTES, service.limits.message_bytes),
            "tensor_bytes": limits.MAX_TENSOR_BYTES,
            "arena_bytes": limits.MAX_ARENA_BYTES,
        }
        return {"protocol": PROTOCOL, "version": service.version, "limits": stated, "models": list(service.models)}

    async def prepare(self, params: Params) -> Params:
        options = {key: optional(params, key, kind) for key, kind in _PREPARE_OPTIONS.items()}
        held = len(self.models) - len(self._service.models) + self._preparing
        limits.within(held + 1, self._service.limits.models, "the count of this connection's models")
        self._preparing += 1
        try:
            given = {key: value for key, value in options.items() if value is not None}
            model = await self._service.sandbox.prepare(_source(params), owner=self.owner, **given)
        finally:
            self._preparing -= 1
        handle = next(_handles)
        self.models[handle] = Served(model)
        return self.describe({"model": handle})

    def describe(self, params: Params) -> Params:
        model = self.served(params.get("model")).model
        return {
            "model": params["model"],
            "name": model.name,
            "plan": model.plan.to_json(),
            "inputs": [info.to_map() for info in model.inputs],
            "outputs": [info.to_map() for info in model.outputs],
        }

    def release(self, params: Params) -> None:
        served = self.served(params.get("model"))
        require(type(params["model"]) is int, "a model that the server loaded itself cannot be released")
        del self.models[params["model"]]
        for handle in [handle for handle, (model, _) in self._sessions.items() if model is served]:
            self.close_session({"session": handle})
        served.model.close()

    def open_session(self, params: Params) -> Params:
        served = self.served(params.get("model"))
        limits.within(len(self._sessions) + 1, self._service.limits.sessions, "the count of this connection's sessions")
        handle = next(_handles)
        self._sessions[handle] = served, served.model.open_session(self.owner)
        return {"session": handle}

    def close_session(self, params: Params) -> None:
        self.session(params)[1].close()
        del self._sessions[params["session"]]

    def stats(self, params: Params) -> Params:
        return self._service.stats()

    def health(self, params: Params) -> Params:
        return self._service.health()

    async def trace(self, params: Params) -> Params:
        self._require_owner("trace")
        sandbox, enable, format = (
            self._service.sandbox,
            optional(params, "enable", bool),
            optional(params, "format", str),
        )
        require(format in (None, "json", "armnn"), "'format' must be 'json' or 'armnn'")
        recorder = sandbox.recorder
        if enable is not None:
            sandbox.recorder = (recorder or Recorder()) if enable else None
        timeline = recorder and recorder.timeline()
        return {
            "enabled": sandbox.recorder is not None,
            "inferences": len(timeline.inferences) if timeline else 0,
            "dropped": timeline.dropped if timeline else 0,
            "data": await trio.to_thread.run_sync(encode, timeline, format) if timeline and format else None,
        }

    def inject_fault(self, params: Params) -> None:
        self._require_owner("inject_fault")
        given: Params = {"kind": None} | {key: params[key] for key in _FAULT_OPTIONS if params.get(key) is not None}
        self._service.sandbox.inject_fault(**given)

    def _require_owner(self, method: str) -> None:
        require(self._is_owner, f"{method} is for the server's owner: use its Unix socket, or its --owner-token")


@frozen
class _SentGraph:
    """Decoding takes long, so it is left to the SandBox's helper process."""

    encoded: Any

    def read(self) -> Model:
        return decode_graph(self.encoded)


def _source(params: Params) -> Any:
    """Never a string, which the SandBox would open as a path."""
    match [key for key in ("tflite", "nnapi", "graph") if params.get(key) is not None]:
        case ["tflite"]:
            return expect(params["tflite"], bytes, "'tflite'")
        case ["nnapi"]:
            return expect(params["nnapi"], dict, "'nnapi'")
        case ["graph"]:
            return _SentGraph(params["graph"])
    raise invalid("prepare takes the model itself, as exactly one of 'tflite', 'nnapi' and 'graph'")


IMMEDIATE: dict[str, Callable[[Methods, Params], Any]] = {
    method.__name__: method
    for method in (
        Methods.hello,
        Methods.describe,
        Methods.release,
        Methods.open_session,
        Methods.close_session,
        Methods.stats,
        Methods.health,
        Methods.inject_fault,
    )
}
SLOW: dict[str, Callable[[Methods, Params], Awaitable[Any]]] = {"prepare": Methods.prepare, "trace": Methods.trace}
