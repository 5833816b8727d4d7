"""Operations that select elements by index, key or order. The references check indexes, which are data."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen

from ..graph import UNKNOWN, Kind, Node, Shape, Tensor
from ..graph.kind import flag, integer, integers, kind, reals
from ..status import require
from .checks import require_at_least, require_least_rank, require_length, require_rank, require_shape
from .typed import FLOATS, INDEXES, positive_axis, require_one_type, require_type

_ANY_INDEX = ("int16", *INDEXES)
_ORDERED = (*FLOATS, "uint8", "int8", "int16", *INDEXES)


@frozen
class Indexing(Kind):
    """Inputs: a tensor, and indexes into it."""

    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 2

    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.output)
        require_type(node.inputs[1], _ANY_INDEX, "indexes")


@kind("GATHER")
class Gather(Indexing):
    axis: int = field(default=0, converter=integer)
    batch_dims: int = field(default=0, converter=integer)
    """This many leading axes are shared by the tensor and the indexes."""

    def axes(self, node: Node[Any]) -> tuple[int, int]:
        """`batch_dims` and `axis`, counted from the front."""
        batch_dims = self.batch_dims + (self.batch_dims < 0) * node.inputs[1].rank
        return batch_dims, positive_axis(self.axis, node.input.rank)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        (batch_dims, axis), shape, indexes = self.axes(node), node.input.shape, node.inputs[1].shape
        require(
            0 <= batch_dims <= min(axis, len(indexes)) and shape[:batch_dims] == indexes[:batch_dims],
            f"{list(shape)} and indexes {list(indexes)} do not share {self.batch_dims} axes before axis {axis}",
        )
        return [shape[:axis] + indexes[batch_dims:] + shape[axis + 1 :]]


def _addressed(shape: Shape, indexes: Tensor) -> Shape:
    """The shape of the slices of `shape` that the coordinates along the last axis of `indexes` name."""
    require_least_rank(indexes, 1, "indexes")
    depth = indexes.shape[-1]
    require(depth <= len(shape), f"{depth} coordinates are too many for shape {list(shape)}")
    return indexes.shape[:-1] + shape[depth:]


@kind("GATHER_ND")
class GatherNd(Indexing):
    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [_addressed(node.input.shape, node.inputs[1])]


@kind("SCATTER_ND")
class ScatterNd(Kind):
    """Inputs: coordinates, and the updates that are added at them to a tensor of zeros."""

    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 2
    shape: tuple[int, ...] = field(default=(), converter=integers)

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, INDEXES, "indexes")
        require_one_type(node.inputs[1], node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_at_least(self.shape, 0, "the shape")
        require_shape(node.inputs[1], _addressed(self.shape, node.input), "updates")
        return [self.shape]


@kind("SPARSE_TO_DENSE")
class SparseToDense(Kind):
    """Inputs: coordinates, a value for each or one for all, and the value everywhere else."""

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 3
    shape: tuple[int, ...] = field(default=(), converter=integers)

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, INDEXES, "indexes")
        require_one_type(*node.inputs[1:], node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        indexes, values, default = node.inputs
        require(indexes.rank <= 2, f"the indexes must have rank 2 or less, got shape {list(indexes.shape)}")
        count, depth = (*indexes.shape, 1, 1)[:2]
        require_length(self.shape, depth, "the shape")
        require_at_least(self.shape, 0, "the shape")
        require(values.shape in ((), (count,)), f"expected one value or {count}, got shape {list(values.shape)}")
        require(default.size == 1, f"the default must have one element, got shape {list(default.shape)}")
        return [self.shape]


@kind("EMBEDDING_LOOKUP")
class EmbeddingLookup(Kind):
    """Inputs: row numbers, and a table. Rows of a quantised table are dequantised if the output is float."""

    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 2

    def check(self, node: Node[Any]) -> None:
        ids, table = node.inputs
        require_type(ids, ("int32",), "row numbers")
        if table.quantization is not None and table.dtype.itemsize == 1 and node.output.is_float:
            require(table.quantization.axis in (None, 0), "the table must have one scale, or one for each row")
            require(not any(table.quantization.zero_points), "a table that is dequantised must have zero point 0")
        else:
            require_one_type(table, node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        ids, table = node.inputs
        require_rank(ids, 1, "row numbers")
        require_least_rank(table, 2, "table")
        return [ids.shape + table.shape[1:]]


@kind("HASHTABLE_LOOKUP")
class HashtableLookup(Kind):
    """Inputs: the keys to find, the table's keys in ascending order, and its rows. Outputs: rows, and 1 for a hit."""

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 3
    output_count: ClassVar[int | None] = 2

    def check(self, node: Node[Any]) -> None:
        for keys in node.inputs[:2]:
            require_type(keys, ("int32",), "keys")
        require_one_type(node.inputs[2], node.output)
        require_type(node.outputs[1], ("uint8",), "hits")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        wanted, keys, table = node.inputs
        require_rank(wanted, 1, "keys to find")
        require_least_rank(table, 1, "table")
        require_shape(keys, table.shape[:1], "table's keys")
        return [wanted.shape + table.shape[1:], wanted.shape]


@kind("ONE_HOT")
class OneHot(Kind):
    """Inputs: indexes, the value at each, and the value elsewhere. An index out of range marks nothing."""

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 3
    depth: int = field(default=0, converter=integer)
    axis: int = field(default=-1, converter=integer)

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, INDEXES, "indexes")
        require_one_type(*node.inputs[1:], node.output)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(self.depth >= 0, f"the depth cannot be negative, got {self.depth}")
        for value in node.inputs[1:]:
            require(value.size == 1, f"a value must have one element, got shape {list(value.shape)}")
        shape, axis = node.input.shape, positive_axis(self.axis, node.input.rank + 1)
        return [(*shape[:axis], self.depth, *shape[axis:])]


@kind("BUCKETIZE")
class Bucketize(Kind):
    """How many of the boundaries each element reaches."""

    boundaries: tuple[float, ...] = field(default=(), converter=reals)

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, ("float32", "float64", *INDEXES), "input")
        require_type(node.output, ("int32",), "output")
        require(all(a <= b for a, b in pairwise(self.boundaries)), "the boundaries must ascend")


@kind("WHERE")
class Where(Kind):
    """The coordinates of every element that is not zero."""

    def check(self, node: Node[Any]) -> None:
        require_type(node.output, INDEXES, "output")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [(UNKNOWN, node.input.rank)]


@kind("UNIQUE")
class Unique(Kind):
    """Outputs: the distinct values in order of appearance, and each element's place among them."""

    output_count: ClassVar[int | None] = 2

    def check(self, node: Node[Any]) -> None:
        require_one_type(node.input, node.output)
        require_type(node.outputs[1], INDEXES, "indexes")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_rank(node.input, 1)
        return [(UNKNOWN,), node.input.shape]


@frozen
class Segmenting(Indexing):
    """Combines the slices of a tensor that share a segment number."""

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, ("float32", "int32"), "input")
        super().check(node)


@kind("SEGMENT_SUM")
class SegmentSum(Segmenting):
    """The segment numbers ascend, and the last decides the output's size."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_least_rank(node.input, 1, "input")
        require_shape(node.inputs[1], node.input.shape[:1], "segment numbers")
        return [(UNKNOWN, *node.input.shape[1:])]


@frozen
class UnsortedSegment(Segmenting):
    """A negative segment number drops its slice."""

    segments: int = field(default=0, converter=integer)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shape, numbers = node.input.shape, node.inputs[1]
        require(self.segments >= 0, f"the number of segments cannot be negative, got {self.segments}")
        require_shape(numbers, shape[: numbers.rank], "segment numbers")
        return [(self.segments, *shape[numbers.rank :])]


@kind("UNSORTED_SEGMENT_SUM")
class UnsortedSegmentSum(UnsortedSegment):
    pass


@kind("UNSORTED_SEGMENT_PROD")
class UnsortedSegmentProd(UnsortedSegment):
    pass


@kind("UNSORTED_SEGMENT_MAX")
class UnsortedSegmentMax(UnsortedSegment):
    pass


@kind("UNSORTED_SEGMENT_MIN")
class UnsortedSegmentMin(UnsortedSegment):
    pass


@kind("TOPK_V2")
class TopKV2(Kind):
    """The k largest values along the last axis, descending, and their indexes."""

    output_count: ClassVar[int | None] = 2
    k: int = field(default=1, converter=integer)
    last_wins: bool = field(default=False, converter=flag)
    """NNAPI puts the larger index first among equal values, and needs a k of 1 or more."""

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, _ORDERED, "input")
        require_one_type(node.input, node.output)
        require_type(node.outputs[1], _ANY_INDEX, "indexes")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_least_rank(node.input, 1, "input")
        *rest, size = node.input.shape
        require(self.last_wins <= self.k <= size, f"k must be in {self.last_wins:d}..{size}, got {self.k}")
        index_type = node.outputs[1].dtype
        require(size - 1 <= np.iinfo(index_type).max, f"{index_type} cannot index an axis of size {size}")
        return [(*rest, self.k)] * 2


@kind("LSH_PROJECTION")
class LshProjection(Kind):
    """Inputs: seeds [hashes, bits], rows, and optionally a weight for each row. Each seed gives one bit."""

    SPARSE: ClassVar[int] = 1
    """Each hash's bits as one integer."""
    DENSE: ClassVar[int] = 2
    """Every bit by itself."""
    SPARSE_WITH_OFFSET: ClassVar[int] = 3
    """As SPARSE, with a range of its own for each hash."""

    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 3
    mode: int = field(default=SPARSE, converter=integer)

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, FLOATS, "seeds")
        require_type(node.optional(2) or node.input, FLOATS, "weights")
        require_type(node.output, ("int32",), "output")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(self.SPARSE <= self.mode <= self.SPARSE_WITH_OFFSET, f"the mode must be 1, 2 or 3, got {self.mode}")
        require_rank(node.input, 2, "seeds")
        (hashes, bits), rows = node.input.shape, node.inputs[1]
        require(bits <= 32, f"a hash can have 32 bits, got {bits}")
        require(rows.rank and rows.shape[0], f"the input needs at least one row, got shape {list(rows.shape)}")
        if weights := node.optional(2):
            require_shape(weights, rows.shape[:1], "weights")
        return [(hashes * bits if self.mode == self.DENSE else hashes,)]


@kind("RANDOM_MULTINOMIAL")
class RandomMultinomial(Kind):
    """Draws classes from the softmax of each row of logits."""

    deterministic: ClassVar[bool] = False
    samples: int = field(default=1, converter=integer)
    seeds: tuple[int, ...] = field(default=(0, 0), converter=integers)
    """Two zeros ask for other samples in every run."""

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, FLOATS, "logits")
        require_type(node.output, INDEXES, "output")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_rank(node.input, 2, "logits")
        require_length(self.seeds, 2, "the seeds")
        require(self.samples >= 0, f"the number of samples cannot be negative, got {self.samples}")
        return [(node.input.shape[0], self.samples)]
