"""What is said: the model graph, its readers, statuses, messages, the wire codec and the client."""

from .graph import Model, ModelBuilder, Quantization
from .status import ErrorStatus, NNLoopError

__all__ = ["ErrorStatus", "Model", "ModelBuilder", "NNLoopError", "Quantization"]
