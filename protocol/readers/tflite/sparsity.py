"""Sparse constants, which are made dense as they are read.

The format is a tree with one level for each axis, in `traversal_order`. Axes listed in `block_map` are cut into blocks,
whose insides are further levels. A level is dense, or lists the indexes present under each node of the level above.
"""

from typing import Any

import numpy as np
import tflite

from ...graph import Array, Operation, Shape
from ...operations.sparse import Densify
from ...status import invalid, require
from .file import File
from .registry import builtin
from .source import SourceOperator

_MAX_EXPANSION = 256
"""A dense constant is charged to the file as if at least one value in this many were stored."""

_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


@builtin("DENSIFY")
def _densify(source: SourceOperator) -> Operation:
    return source.operation(Densify())


def densify(file: File, sparsity: Any, values: Array, shape: Shape) -> Array:
    order, blocked = file.numbers(sparsity.TraversalOrderAsNumpy()), file.numbers(sparsity.BlockMapAsNumpy())
    levels = file.tables(sparsity.DimMetadata, sparsity.DimMetadataLength())
    rank = len(shape)
    require(
        sorted(order) == list(range(rank + len(blocked)))
        and len(levels) == len(order)
        and len(set(blocked) & set(range(rank))) == len(blocked),
        f"expected a sparse layout of {rank} axes and their blocks, got order {order} and blocks {blocked}",
    )
    dense = np.zeros(shape, values.dtype)
    file.charge(dense.nbytes // _MAX_EXPANSION)
    sizes = [*shape, *(levels[order.index(rank + block)].DenseSize() for block in range(len(blocked)))]
    steps = [step // dense.itemsize for step in dense.strides]
    for axis, block in zip(blocked, sizes[rank:], strict=True):
        require(block > 0 and shape[axis] % block == 0, f"expected blocks that divide {shape[axis]}, got {block}")
        steps.append(steps[axis])
        sizes[axis], steps[axis] = shape[axis] // block, steps[axis] * block

    offsets = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            file.charge(offsets.size * sizes[axis])
            offsets = np.add.outer(offsets, np.arange(sizes[axis]) * steps[axis]).ravel()
            continue
        segments = _vector(file, level.ArraySegmentsType(), level.ArraySegments())
        present = _vector(file, level.ArrayIndicesType(), level.ArrayIndices())
        counts = np.diff(segments)
        require(
            counts.size == offsets.size and (counts >= 0).all() and counts.sum() == present.size,
            f"expected {offsets.size} segments over {present.size} indexes, got {counts.size} over {counts.sum()}",
        )
        require(((present >= 0) & (present < sizes[axis])).all(), f"expected sparse indexes below {sizes[axis]}")
        offsets = np.repeat(offsets, counts) + present * steps[axis]
    require(values.size >= offsets.size, f"expected {offsets.size:,} sparse values, got {values.size:,}")
    dense.reshape(-1)[offsets] = values[: offsets.size]
    return dense


def _vector(file: File, code: int, table: Any) -> Array:
    if code not in _VECTORS or table is None:
        raise invalid(f"expected a vector of sparse indexes, got type {code}")
    vector = _VECTORS[code]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(file.numbers(vector.ValuesAsNumpy()), np.int64)
