"""Pools, one axis at a time, so that the work follows the image's size however large the window is."""

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations.pooling import AveragePool2D, L2Pool2D, MaxPool2D, MaxPoolWithArgmax2D, MaxUnpool2D, Pool
from ...protocol.operations.window import Window
from .registry import reference

_POSITION_OFFSET = np.float32(0.1)
"""MediaPipe adds this to a position, so that truncation finds it again after lossy float arithmetic."""


def _origins(window: Window, axis: int, count: int) -> Array:
    return np.arange(count) * window.stride[axis] - window.before[axis]


def _bounds(window: Window, axis: int) -> tuple[Array, Array]:
    """Where each window starts and ends within the image."""
    origins = _origins(window, axis, window.output[axis])
    return np.maximum(origins, 0), np.minimum(origins + window.kernel[axis], window.input[axis])


def _pool(window: Window, image: Array, combine: np.ufunc) -> Array:
    for axis in (0, 1):
        starts, ends = _bounds(window, axis)
        lines = np.moveaxis(image, axis + 1, 0)
        pooled = lines[starts]
        for offset in range(1, (ends - starts).max(initial=0)):
            inside = starts + offset < ends
            pooled[inside] = combine(pooled[inside], lines[starts[inside] + offset])
        image = np.moveaxis(pooled, 0, axis + 1)
    return image


def _mean(window: Window, image: Array) -> Array:
    (top, bottom), (left, right) = _bounds(window, 0), _bounds(window, 1)
    sums, counts = _pool(window, image, np.add), np.outer(bottom - top, right - left)[..., None]
    return sums / counts if image.dtype.kind == "f" else np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)


def _activate(node: Node[Pool], values: Array) -> Array:
    return np.clip(values, *node.kind.activation.stored_limits(node.output))


@reference(AveragePool2D)
def _average_pool(node: Node[Pool], image: Array) -> Array:
    return _activate(node, _mean(node.kind.window(node), image.astype(np.float64 if node.input.is_float else np.int64)))


@reference(L2Pool2D)
def _l2_pool(node: Node[Pool], image: Array) -> Array:
    return _activate(node, np.sqrt(_mean(node.kind.window(node), np.square(image, dtype=np.float64))))


@reference(MaxPool2D)
def _max_pool(node: Node[Pool], image: Array) -> Array:
    return _activate(node, _pool(node.kind.window(node), image, np.fmax))


@reference(MaxPoolWithArgmax2D)
def _max_pool_with_argmax(node: Node[Pool], image: Array) -> list[Array]:
    window = node.kind.window(node)
    _, height, width, _ = image.shape
    # Complex numbers order by their real part first: the greatest is the maximum, and of equals the earliest.
    ranked = image.astype(np.complex128)
    ranked.imag = -np.arange(height * width).reshape(height, width, 1)
    best = _pool(window, ranked, np.fmax)
    rows, columns = np.divmod(-np.imag(best), width)
    rows -= _origins(window, 0, window.output[0])[:, None, None]
    columns -= _origins(window, 1, window.output[1])[:, None]
    return [_activate(node, np.real(best)), (rows * window.kernel[1] + columns).astype(np.float32) + _POSITION_OFFSET]


@reference(MaxUnpool2D)
def _max_unpool(node: Node[MaxUnpool2D], values: Array, positions: Array) -> Array:
    window = node.kind.window(node)
    rows, columns = np.divmod(np.trunc(positions, dtype=np.float64), window.kernel[1])
    rows += _origins(window, 0, window.input[0])[:, None, None]
    columns += _origins(window, 1, window.input[1])[:, None]
    inside = (rows >= 0) & (rows < window.output[0]) & (columns >= 0) & (columns < window.output[1])
    batches, _, _, channels = np.nonzero(inside)
    image = np.zeros(node.output.shape, values.dtype)
    image[batches, rows[inside].astype(np.intp), columns[inside].astype(np.intp), channels] = values[inside]
    return image
