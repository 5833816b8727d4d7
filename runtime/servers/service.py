"""What every door of one server shares: the SandBox, the named models, the budget and the tokens."""

import hmac
import logging
import math
import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from ...protocol.status import ErrorStatus, NNLoopError, invalid
from ..sandbox import PreparedModel, SandBox
from .limits import Budget, ServerLimits


class Served:
    """A model, and the bytes of output that each request to it will add to the server."""

    __slots__ = ("model", "output_bytes")

    def __init__(self, model: PreparedModel) -> None:
        self.model = model
        self.output_bytes = sum(abs(math.prod(info.shape)) * info.dtype.itemsize for info in model.outputs)


class Service:
    def __init__(
        self,
        sandbox: SandBox,
        models: Mapping[str, PreparedModel],
        limits: ServerLimits,
        token: str | None,
        owner_token: str | None,
    ) -> None:
        self.sandbox = sandbox
        self.models = {name: Served(model) for name, model in models.items()}
        self.limits = limits
        self.quick = sandbox.open_quick_batch()
        self.budget = Budget(limits)
        self.version = version("nnloop")
        self.needs_token = bool(token)
        self.connections = 0
        self.draining = False
        self._token = token
        self._owner_token = owner_token

    def accepts(self, token: str | None) -> bool:
        return not self.needs_token or _matches(token, self._token) or self.is_owner(token)

    def is_owner(self, token: str | None) -> bool:
        return _matches(token, self._owner_token)

    def connection_refusal(self) -> NNLoopError | None:
        """Why the connection that was counted last cannot be served."""
        if self.connections <= self.limits.connections:
            return None
        message = f"the server is at its limit of {self.limits.connections:,} connections; retry"
        return NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, message)

    def named(self, name: str) -> Served:
        if name not in self.models:
            raise invalid(f"no model is named {name!r:.80}; the server has {', '.join(self.models) or 'none'}")
        return self.models[name]

    def health(self) -> dict[str, Any]:
        health = self.sandbox.health()
        return {**health, "ready": health["ready"] and not self.draining}

    def stats(self) -> dict[str, Any]:
        return {
            **self.sandbox.stats(),
            "pid": os.getpid(),
            "connections": self.connections,
            "refused": self.budget.refused,
            "pending_bytes": self.budget.pending_bytes,
        }


def shutting_down() -> NNLoopError:
    return NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, "the server is shutting down")


def explained(error: Exception) -> NNLoopError:
    """A fault of ours fails the one request that met it."""
    if isinstance(error, NNLoopError):
        return error
    logging.getLogger("nnloop.server").error("a request met an internal error", exc_info=error)
    return NNLoopError(ErrorStatus.GENERAL_FAILURE, f"internal error: {type(error).__name__}")


def _matches(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and hmac.compare_digest(os.fsencode(given), os.fsencode(secret)))
