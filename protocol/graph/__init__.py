"""The model graph."""

from .builder import ModelBuilder
from .kind import KINDS, Kind, Node, blaming
from .model import OMITTED, Model, Operation, Signature, State, Subgraph
from .quantized import Activation
from .tensor import ABSENT, UNKNOWN, Array, Quantization, Shape, Tensor

__all__ = [
    "ABSENT",
    "KINDS",
    "OMITTED",
    "UNKNOWN",
    "Activation",
    "Array",
    "Kind",
    "Model",
    "ModelBuilder",
    "Node",
    "Operation",
    "Quantization",
    "Shape",
    "Signature",
    "State",
    "Subgraph",
    "Tensor",
    "blaming",
]
