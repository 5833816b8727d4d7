"""Buffers, and the strided views through which kernels read and write them.

Every int8 buffer holds its values plus 128, so that kernels know one kind of byte, the unsigned one, which is also
what x86's dot product takes. The lowering converts at a program's edges.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import define, evolve, frozen

from ...protocol.graph import Array, Shape, Tensor


def stored_dtype(dtype: Any) -> np.dtype[Any]:
    return np.dtype(np.uint8 if dtype in (np.int8, np.bool_) else dtype)


def stored_offset(tensor: Tensor) -> int:
    """What a buffer adds to each of the tensor's values."""
    return 128 if tensor.dtype == np.int8 else 0


def stored_zero(tensor: Tensor) -> int:
    return tensor.zero_point + stored_offset(tensor)


def to_stored(values: Array) -> Array:
    return (
        values.view(np.uint8) ^ 128
        if values.dtype == np.int8
        else values.astype(stored_dtype(values.dtype), copy=False)
    )


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@define(eq=False)
class Buffer:
    dtype: np.dtype[Any]
    size: int
    data: Array | None = None
    """A constant's elements, flat."""

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@frozen
class View:
    """Offsets and strides count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def empty(dtype: Any, shape: Sequence[int]) -> View:
        return View(Buffer(stored_dtype(dtype), math.prod(shape)), tuple(shape), dense_strides(shape))

    @staticmethod
    def constant(values: Any, dtype: Any = None) -> View:
        """Of values that are already in their stored form."""
        data = np.asarray(values, dtype, order="C")
        return View(Buffer(data.dtype, data.size, data.reshape(-1)), data.shape, dense_strides(data.shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in pairs)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.size == self.buffer.size and self.is_dense

    @property
    def has_dense_rows(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    def over(self, elements: Array) -> Array:
        """The same view of a flat array that stands for the buffer."""
        strides = [stride * elements.itemsize for stride in self.strides]
        return np.ndarray(self.shape, elements.dtype, elements, self.offset * elements.itemsize, strides)

    @property
    def value(self) -> Array | None:
        return None if self.buffer.data is None else self.over(self.buffer.data)

    def reshape(self, shape: Sequence[int]) -> View | None:
        """None if strides cannot express it."""
        runs = [(size, stride) for size, (stride,) in coalesce(self.shape, [self.strides])]
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return evolve(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def reshaped(self, *shape: int) -> View:
        """For a reshape that is known to be possible."""
        view = self.reshape(shape)
        assert view is not None
        return view

    def broadcast(self, shape: Sequence[int]) -> View:
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return evolve(self, shape=tuple(shape), strides=(0,) * (len(shape) - len(strides)) + tuple(strides))

    def transpose(self, *order: int) -> View:
        return evolve(self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(range(start, stop, step)), strides[axis] * step
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def at(self, axis: int, index: int) -> View:
        """One index of an axis, which goes."""
        return self.slice(axis, index, index + 1).reshaped(*self.shape[:axis], *self.shape[axis:][1:])


def coalesce(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, Shape]]:
    """The fewest axes that walk the same elements in the same order: each one's size, and its stride in every view."""
    axes: list[tuple[int, Shape]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == tuple(step * size for step in steps):
            size *= axes.pop()[0]
        axes.append((size, steps))
    return axes


def coalesced_shape(shape: Sequence[int], views: Sequence[View]) -> Shape:
    """The simplest shape for the first `len(shape)` axes that every one of `views` can take."""
    return tuple(size for size, _ in coalesce(shape, [view.strides[: len(shape)] for view in views])) or (1,)
