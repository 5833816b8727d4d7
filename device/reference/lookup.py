"""The operations that select elements by index, key or order."""

import math
from typing import Any

import numpy as np

from ...protocol.graph import Array, Node, Shape
from ...protocol.graph.validation import check_size
from ...protocol.operations import lookup as ops
from ...protocol.status import invalid, require
from .fingerprint import fingerprint64
from .noise import philox
from .registry import reference


def checked_indexes(indexes: Array, sizes: Any, role: str = "index") -> Array:
    """The indexes, if each is in 0..size-1. numpy would count a negative one from the end."""
    outside = (indexes < 0) | (indexes >= sizes)
    if outside.any():
        size = np.broadcast_to(sizes, indexes.shape)[outside][0]
        raise invalid(f"{role} {indexes[outside][0]} is out of range for an axis of size {size}")
    return indexes


def _flat(coordinates: Array, shape: Shape) -> Array:
    """Row-major positions among the leading axes of `shape`, from coordinates along the last axis."""
    sizes = shape[: coordinates.shape[-1]]
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    return checked_indexes(coordinates, np.array(sizes, np.int64)) @ strides


def _merged(x: Array, axes: int) -> Array:
    """With its first `axes` axes as one."""
    return x.reshape(math.prod(x.shape[:axes]), *x.shape[axes:])


@reference(ops.Gather)
def gather(node: Node[ops.Gather], x: Array, indexes: Array) -> Array:
    batch_dims, axis = node.kind.axes(node)
    checked_indexes(indexes, x.shape[axis])
    if not node.output.size:
        return np.empty(node.output.shape, x.dtype)
    if not batch_dims:
        return x.take(indexes, axis)
    batches, inner = math.prod(x.shape[:batch_dims]), math.prod(x.shape[axis + 1 :])
    taken = np.take_along_axis(x.reshape(batches, -1, x.shape[axis], inner), indexes.reshape(batches, 1, -1, 1), 2)
    return taken.reshape(node.output.shape)


@reference(ops.GatherNd)
def gather_nd(_: Node[ops.GatherNd], x: Array, coordinates: Array) -> Array:
    return _merged(x, coordinates.shape[-1])[_flat(coordinates, x.shape)]


@reference(ops.ScatterNd)
def scatter_nd(node: Node[ops.ScatterNd], coordinates: Array, updates: Array) -> Array:
    result = np.zeros(node.output.shape, updates.dtype)
    np.add.at(_merged(result, coordinates.shape[-1]), _flat(coordinates, result.shape), updates)
    return result


@reference(ops.SparseToDense)
def sparse_to_dense(node: Node[ops.SparseToDense], coordinates: Array, values: Array, default: Array) -> Array:
    result = np.full(node.output.shape, default.reshape(()))
    result.reshape(-1)[_flat(coordinates if coordinates.ndim == 2 else coordinates.reshape(-1, 1), result.shape)] = (
        values
    )
    return result


@reference(ops.EmbeddingLookup)
def embedding_lookup(node: Node[ops.EmbeddingLookup], ids: Array, table: Array) -> Array:
    rows = table[checked_indexes(ids, len(table), "row")]
    if table.dtype == node.output.dtype:
        return rows
    quantization = node.inputs[1].quantization
    assert quantization is not None
    scales = [quantization.scales[0 if quantization.axis is None else row] for row in ids.tolist()]
    # Old converters stored these signed bytes as uint8.
    return rows.view(np.int8) * np.array(scales, np.float32).reshape(-1, *[1] * (rows.ndim - 1))


@reference(ops.HashtableLookup)
def hashtable_lookup(node: Node[ops.HashtableLookup], wanted: Array, keys: Array, table: Array) -> list[Array]:
    places = np.searchsorted(keys, wanted)
    hits = places < len(keys)
    hits[hits] = keys[places[hits]] == wanted[hits]
    rows = np.zeros(node.output.shape, table.dtype)
    rows[hits] = table[places[hits]]
    return [rows, hits]


@reference(ops.OneHot)
def one_hot(node: Node[ops.OneHot], indexes: Array, on: Array, off: Array) -> Array:
    result = np.full(node.output.shape, off.reshape(()))
    marked = (indexes >= 0) & (indexes < node.kind.depth)
    np.moveaxis(result, node.kind.axis, -1)[None][marked[None], indexes[marked]] = on.reshape(())
    return result


@reference(ops.Bucketize)
def bucketize(node: Node[ops.Bucketize], x: Array) -> Array:
    return np.searchsorted(node.kind.boundaries, x, "right")


@reference(ops.Where)
def where(node: Node[ops.Where], condition: Array) -> Array:
    check_size((int(np.count_nonzero(condition)), condition.ndim), node.output.dtype)
    return np.argwhere(condition)


@reference(ops.Unique)
def unique(_: Node[ops.Unique], x: Array) -> list[Array]:
    _values, firsts, places = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    order = np.argsort(firsts)
    return [x[firsts[order]], np.argsort(order)[places]]


@reference(ops.SegmentSum)
def segment_sum(_: Node[ops.SegmentSum], x: Array, numbers: Array) -> Array:
    require(np.all(np.diff(numbers.astype(np.int64), prepend=0) >= 0), "segment numbers must ascend from 0 or more")
    shape = (int(numbers.max(initial=-1)) + 1, *x.shape[1:])
    check_size(shape, x.dtype)
    result = np.zeros(shape, x.dtype)
    np.add.at(result, numbers, x)
    return result


@reference(ops.UnsortedSegmentSum, ops.UnsortedSegmentProd, ops.UnsortedSegmentMax, ops.UnsortedSegmentMin)
def unsorted_segment(node: Node[ops.UnsortedSegment], x: Array, numbers: Array) -> Array:
    stored: Any = np.finfo(x.dtype) if node.input.is_float else np.iinfo(x.dtype)
    combinations: dict[type, tuple[np.ufunc, Any]] = {
        ops.UnsortedSegmentSum: (np.add, 0),
        ops.UnsortedSegmentProd: (np.multiply, 1),
        ops.UnsortedSegmentMax: (np.maximum, stored.min),
        ops.UnsortedSegmentMin: (np.minimum, stored.max),
    }
    combine, empty = combinations[type(node.kind)]
    result, kept = np.full(node.output.shape, empty, x.dtype), numbers >= 0
    combine.at(result, checked_indexes(numbers[kept], len(result), "segment"), x[kept])
    return result


@reference(ops.TopKV2)
def top_k(node: Node[ops.TopKV2], x: Array) -> list[Array]:
    if node.kind.last_wins:
        indexes = np.argsort(x, stable=True)[..., ::-1][..., : node.kind.k]
    else:
        indexes = descending(x)[..., : node.kind.k]
    return [np.take_along_axis(x, indexes, -1), indexes]


def descending(x: Array) -> Array:
    """The order along the last axis from largest to smallest, with equal values as they come."""
    return np.argsort(-x if x.dtype.kind == "f" else ~x, stable=True)


_HASHED_BYTES = 1 << 22
"""How many bytes of keys are built at a time."""


@reference(ops.LshProjection)
def lsh_projection(node: Node[ops.LshProjection], seeds: Array, x: Array, weights: Array | None = None) -> Array:
    rows = x.ravel().view(np.uint8).reshape(len(x), x.nbytes // len(x))
    prefixes = seeds.astype("<f4").reshape(-1, 1, 1).view(np.uint8)
    scores = np.empty(seeds.size)
    step = max(_HASHED_BYTES // (rows.size + 4 * len(rows)), 1)
    for first in range(0, seeds.size, step):
        some = prefixes[first : first + step]
        keys = np.empty((len(some), len(rows), 4 + rows.shape[1]), np.uint8)
        keys[..., :4], keys[..., 4:] = some, rows
        hashes = fingerprint64(keys).view(np.int64).astype(np.float64)
        scores[first : first + step] = (hashes if weights is None else hashes * weights).sum(1)
    if node.kind.mode == node.kind.DENSE:
        return scores > 0
    count, bits = seeds.shape
    signatures = (scores > 0).reshape(count, bits) @ (1 << np.arange(bits)[::-1])
    offsets = np.arange(count) << bits % 32 if node.kind.mode == node.kind.SPARSE_WITH_OFFSET else 0
    return (signatures + offsets).astype(np.int32)


@reference(ops.RandomMultinomial)
def random_multinomial(node: Node[ops.RandomMultinomial], logits: Array) -> Array:
    """Draws from the stream that LiteRT and Android draw from: two words make each sample's 52 random bits."""
    high, low = philox(node.kind.seeds, 2 * node.output.size).astype(np.uint64).reshape(-1, 2).T
    draws = ((high & 2**20 - 1) << 32 | low).reshape(node.output.shape) / 2**52
    result = np.empty(node.output.shape, node.output.dtype)
    for samples, shares, row in zip(result, draws, logits.astype(np.float64), strict=True):
        finite = np.isfinite(row)
        require(finite.any(), "each row of logits needs a finite one")
        totals = np.cumsum(np.where(finite, np.exp(row - row[finite].max()), 0))
        samples[:] = np.searchsorted(totals, shares * totals[-1], "right")
    return result
