"""What is said: the model graph, its readers, statuses, messages, the wire codec and the client."""

from typing import TYPE_CHECKING, Any

from .graph import Model, ModelBuilder, Quantization
from .status import ErrorStatus, NNLoopError

if TYPE_CHECKING:
    from .client import connect

__all__ = ["ErrorStatus", "Model", "ModelBuilder", "NNLoopError", "Quantization", "connect"]


def __getattr__(name: str) -> Any:
    if name != "connect":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .client import connect  # late, because the helper processes would otherwise wait for trio to load

    return connect
