"""How much work an operation is, whatever runs it."""

import enum
import math
from typing import Any, NamedTuple

from ...protocol.graph import ABSENT, Node, Tensor
from ...protocol.operations.convolution import DepthwiseConv2D
from ...protocol.operations.movement import Joining, Pad, Rearrangement, Relabeling
from ...protocol.operations.pooling import Pool
from ...protocol.operations.recurrent import Recurrent, Svdf
from ...protocol.operations.weighted import Weighted
from ..cpu.program import is_static


class Sort(enum.Enum):
    RELABEL = enum.auto()
    COPY = enum.auto()
    SIMPLE = enum.auto()
    """A few instructions for each element."""
    COMPLEX = enum.auto()
    """A transcendental function, an interpolation or a search for each element."""
    DEPTHWISE = enum.auto()
    DENSE = enum.auto()


class Work(NamedTuple):
    sort: Sort
    amount: int
    """Multiplications for the last two sorts, and otherwise elements."""


_COPIES = {
    "GATHER",
    "GATHER_ND",
    "EMBEDDING_LOOKUP",
    "RESIZE_NEAREST_NEIGHBOR",
    "SPACE_TO_BATCH_ND",
    "IDENTITY",
    "FILL",
}
_TABLES = {"LOGISTIC", "TANH", "HARD_SWISH", "GELU", "ELU", "EXP", "LOG", "SQRT", "RSQRT", "SIN", "COS"}
"""Complex in floating point, but one look-up for 8 bits."""
_COMPLEX = {
    *("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION", "INSTANCE_NORMALIZATION"),
    *("RESIZE_BILINEAR", "ROI_ALIGN", "POW", "DIV", "ATAN2", "FLOOR_DIV", "FLOOR_MOD", "RFFT2D", "COMPLEX_ABS"),
    *("TOPK_V2", "CUSTOM", "IF", "WHILE"),
}


def round_up(size: Any, granule: Any) -> Any:
    return -(-size // granule) * granule


def known(tensors: tuple[Tensor, ...]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not ABSENT and tensor.is_static]


def steps(node: Node[Any]) -> int:
    """How many rows of its input a recurrent layer takes in, over time and batch."""
    return math.prod(node.input.shape[:-1])


def work(node: Node[Any]) -> Work:
    """Tensors of unknown shape count for nothing."""
    kind, inputs, outputs = node.kind, known(node.inputs), known(node.outputs)
    written = sum(tensor.size for tensor in outputs)
    if isinstance(kind, Relabeling):
        return Work(Sort.RELABEL, 0)
    if isinstance(kind, Rearrangement | Joining | Pad) or kind.name in _COPIES:
        return Work(Sort.COPY, written)
    if is_static(node):
        if isinstance(kind, Weighted):
            return Work(Sort.DEPTHWISE if isinstance(kind, DepthwiseConv2D) else Sort.DENSE, kind.macs(node))
        if isinstance(kind, Pool):
            return Work(Sort.DEPTHWISE, written * kind.window(node).taps)
        if isinstance(kind, Recurrent | Svdf):
            return Work(Sort.DENSE, steps(node) * sum(tensor.size for tensor in inputs[1:]))
    is_complex = kind.name in _COMPLEX or (kind.name in _TABLES and node.input.dtype.itemsize > 1)
    return Work(Sort.COMPLEX if is_complex else Sort.SIMPLE, max([written, *(tensor.size for tensor in inputs)]))


def traffic(node: Node[Any]) -> int:
    """Bytes read and written. An operation that picks elements reads no more than it writes."""
    written = sum(tensor.nbytes for tensor in known(node.outputs))
    read = sum(tensor.nbytes for tensor in known(node.inputs))
    return written + (min(read, written) if work(node).sort is Sort.COPY else read)
