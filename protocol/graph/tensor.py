"""Tensors as a graph declares them: type, shape, quantisation and, for a constant, the value."""

import math
from typing import Any

import numpy as np
from attrs import field, frozen
from numpy.typing import NDArray

from ..status import invalid

Array = NDArray[Any]
Shape = tuple[int, ...]

UNKNOWN = -1
"""A dimension that is only known at run time."""


def _scales(values: Any) -> tuple[float, ...]:
    # Both formats store float32; all arithmetic on scales is then done in float64.
    return tuple(np.asarray(values, np.float32).ravel().tolist())


def _zero_points(values: Any) -> tuple[int, ...]:
    return tuple(np.asarray(values, np.int64).ravel().tolist())


def _dtype(value: Any) -> np.dtype[Any]:
    return np.dtype(value)


def _shape(values: Any) -> Shape:
    return tuple(int(size) for size in values)


@frozen
class Quantization:
    """real = (stored - zero point) * scale, with one pair for the tensor or one for each index along `axis`."""

    scales: tuple[float, ...] = field(converter=_scales)
    zero_points: tuple[int, ...] = field(default=(0,), converter=_zero_points)
    axis: int | None = None


@frozen(eq=False)
class Tensor:
    dtype: np.dtype[Any] = field(converter=_dtype)
    shape: Shape = field(converter=_shape)
    quantization: Quantization | None = None
    data: Array | None = field(default=None, repr=False)
    """The value of a constant."""
    name: str = ""
    ranked: bool = True
    """False when even the rank is unknown; `shape` is then empty."""
    default_shape: Shape | None = None
    """For an input with unknown dimensions, the shape that its file suggests."""

    @property
    def is_static(self) -> bool:
        return self.ranked and UNKNOWN not in self.shape

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype.kind in "iu"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def scale(self) -> float:
        """The per-tensor scale; 0 if the tensor is not quantised."""
        return self.quantization.scales[0] if self.quantization else 0.0

    @property
    def scales(self) -> Array:
        """Every scale, as float64: one, or one for each channel."""
        return np.array(self.quantization.scales if self.quantization else (0.0,))

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_points[0] if self.quantization else 0

    @property
    def value(self) -> Array:
        if self.data is None:
            raise invalid(f"tensor {self.name!r} must be a constant")
        return self.data

    def admits(self, shape: Shape) -> bool:
        """Whether `shape` agrees with every dimension that is known on both sides."""
        return not self.ranked or (
            len(shape) == self.rank and all(a == b or UNKNOWN in (a, b) for a, b in zip(self.shape, shape, strict=True))
        )

    def describe(self) -> str:
        return f"{self.dtype}{list(self.shape) if self.ranked else '[...]'}"


ABSENT = Tensor(np.float32, (), name="(omitted)")
"""Stands in a node's inputs for an optional input that was left out."""
