"""Who decides: the SandBox, the partitioner, the actors, the servers and the command line."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..protocol.results import Output, Result, StepDone
    from . import aio, blocking
    from .sandbox import Limits, PreparedModel, SandBox, Session, open_sandbox

__all__ = [
    "Limits",
    "Output",
    "PreparedModel",
    "Result",
    "SandBox",
    "Session",
    "StepDone",
    "aio",
    "blocking",
    "open_sandbox",
]


def __getattr__(name: str) -> Any:
    # Late, because `nnloop --help` and the helper processes should not wait for trio or numpy to load.
    if name in ("aio", "blocking"):
        return importlib.import_module(f".{name}", __name__)
    if name in __all__:
        home = "..protocol.results" if name in ("Output", "Result", "StepDone") else ".sandbox"
        return getattr(importlib.import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
