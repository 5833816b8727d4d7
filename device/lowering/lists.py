"""Gathering the list that an unrolled loop fills, in one copy.

A converted loop keeps its per-step results in one tensor, and rebuilds all of it at every step: by slicing around a row
and concatenating, or by DYNAMIC_UPDATE_SLICE. That is quadratic in the steps. Following where each row comes from turns
the last version into one CONCATENATION of the rows, and leaves the earlier versions dead.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from attrs import evolve

from ...protocol.graph import Node, Operation, Subgraph
from ...protocol.operations.construction import DynamicUpdateSlice
from ...protocol.operations.control import is_inlined
from ...protocol.operations.movement import Concatenation, Slice
from ...protocol.operations.unary import Cast
from ..gil import share_gil
from .liveness import needed_operations

MAX_PIECES = 1 << 20
"""For all tensors together. A loop that doubles a tensor has exponentially many."""


class _Rows(NamedTuple):
    tensor: int
    start: int
    stop: int


def with_gathered_lists(graph: Subgraph) -> Subgraph:
    origins: dict[int, list[_Rows]] = {}
    room = MAX_PIECES
    operations = []
    for operation in graph.operations:
        if is_inlined(operation) and (pieces := _origin(graph.node(operation), origins, room)):
            share_gil()
            origins[operation.outputs[0]] = pieces
            room -= len(pieces)
            if all(stop - start == graph.tensors[tensor].shape[0] for tensor, start, stop in pieces):
                operation = evolve(operation, kind=Concatenation(), inputs=tuple(piece.tensor for piece in pieces))
        operations.append(operation)
    if not origins:
        return graph
    operations = needed_operations(operations, graph.results)
    # If the loop reads every version of its list, gathering each from single rows is the worse way.
    is_better = _copies(operations) < _copies(graph.operations)
    return evolve(graph, operations=tuple(operations)) if is_better else graph


def _copies(operations: Sequence[Operation]) -> int:
    return sum(len(operation.inputs) for operation in operations)


def _origin(node: Node[Any], origins: dict[int, list[_Rows]], room: int) -> list[_Rows] | None:
    """The runs of rows that make up the output, if the operation only moves whole rows."""
    kind = node.kind
    if not isinstance(kind, Concatenation | Slice | Cast | DynamicUpdateSlice) or node.operation.deferred:
        return None
    output, moved = node.output, node.inputs[:2] if isinstance(kind, DynamicUpdateSlice) else node.inputs
    layout = (output.dtype, output.quantization, output.shape[1:])
    if not all(t.is_static and t.rank and (t.dtype, t.quantization, t.shape[1:]) == layout for t in (*moved, output)):
        return None
    sources = [
        origins.get(index) or [_Rows(index, 0, tensor.shape[0])]
        for index, tensor in zip(node.operation.inputs, moved, strict=False)
    ]
    if sum(map(len, sources)) > room:
        return None
    if isinstance(kind, Slice):
        return _cut(sources[0], kind.begin[0], kind.begin[0] + output.shape[0])
    if isinstance(kind, DynamicUpdateSlice):
        if not node.inputs[2].is_constant:
            return None
        length, count = output.shape[0], moved[1].shape[0]
        start = min(max(int(node.inputs[2].value.flat[0]), 0), length - count)
        sources = [_cut(sources[0], 0, start), sources[1], _cut(sources[0], start + count, length)]
    elif isinstance(kind, Concatenation) and kind.axis % output.rank:
        return None
    return [piece for pieces in sources for piece in pieces if piece.start < piece.stop]


def _cut(pieces: Sequence[_Rows], begin: int, end: int) -> list[_Rows]:
    kept = []
    for tensor, start, stop in pieces:
        first, last = start + max(begin, 0), min(stop, start + end)
        if first < last:
            kept.append(_Rows(tensor, first, last))
        begin, end = begin - (stop - start), end - (stop - start)
    return kept
