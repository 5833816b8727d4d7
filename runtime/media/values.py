"""Between real numbers and what a tensor stores."""

from typing import NamedTuple

import numpy as np

from ...protocol.graph import UNKNOWN, Array, Shape
from ...protocol.graph.quantized import round_half_away
from ...protocol.limits import MAX_TENSOR_BYTES, within
from ...protocol.results import TensorInfo
from ...protocol.status import ErrorStatus, NNLoopError


class MissingOption(NNLoopError):
    """The model leaves something open that only the user can settle. It is no fault of one file."""

    def __init__(self, message: str) -> None:
        super().__init__(ErrorStatus.INVALID_ARGUMENT, message)


class Loaded(NamedTuple):
    array: Array
    steps: list[str]
    """What was done to get it, for the user to read."""


def describe(tensor: TensorInfo | Array) -> str:
    return f"{tensor.dtype}{list(tensor.shape_signature if isinstance(tensor, TensorInfo) else tensor.shape)}"


def is_quantized(tensor: TensorInfo) -> bool:
    return tensor.scale > 0 and tensor.dtype.kind in "iu"


def usual_shape(tensor: TensorInfo) -> Shape:
    return tuple(1 if size == UNKNOWN else size for size in tensor.shape)


def to_stored(real: Array, tensor: TensorInfo) -> Loaded:
    if tensor.dtype.kind not in "iu":
        return Loaded(real.astype(tensor.dtype, order="C"), [])
    limits = np.iinfo(tensor.dtype)
    levels = round_half_away(np.nan_to_num(real.astype(np.float64)) / (tensor.scale or 1)) + tensor.zero_point
    steps = [f"quantised (scale {tensor.scale:.6g}, zero point {tensor.zero_point})" if tensor.scale else "rounded"]
    if clipped := np.count_nonzero((levels < limits.min - 1) | (levels > limits.max + 1)):
        steps.append(f"{clipped:,} values clipped")
    return Loaded(levels.clip(limits.min, limits.max).astype(tensor.dtype, order="C"), steps)


def to_real(stored: Array, tensor: TensorInfo) -> Array:
    return (stored.astype(np.float64) - tensor.zero_point) * tensor.scale if is_quantized(tensor) else stored


def random_input(tensor: TensorInfo, generator: np.random.Generator) -> Array:
    """Floats in -1..1 and quantised values in their whole range. Wide integers are often indexes: they get 0 or 1."""
    shape = usual_shape(tensor)
    within(
        int(np.prod(shape, dtype=object)) * tensor.dtype.itemsize, MAX_TENSOR_BYTES, "a random input's size in bytes"
    )
    if tensor.dtype.kind in "fc":
        return np.asarray(generator.uniform(-1, 1, shape), tensor.dtype)
    if tensor.dtype.kind in "iu" and (tensor.scale or tensor.dtype.itemsize == 1):
        limits = np.iinfo(tensor.dtype)
        return np.asarray(generator.integers(limits.min, limits.max, shape, tensor.dtype, endpoint=True))
    return np.asarray(generator.integers(0, 2, shape)).astype(tensor.dtype)
