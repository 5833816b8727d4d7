"""Where each tensor lives, and which operations vanish into a neighbour, if the NPU runs all that it accepts.

This matters as much as the arithmetic. A tensor that the host sees is plain NHWC in the arena, which is slow to read
in blocks when it has few channels; one that stays inside is stored in bricks, in SRAM if it fits or can be made and
used stripe by stripe. Reshapes, slices, concatenations, pads and activations mostly cost nothing, because the
neighbour reads or writes in their place: their two sides then share one `_Storage`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from attrs import define

from ....protocol.graph import Node, Operation, Shape, Subgraph, Tensor
from ....protocol.operations.binary import Binary
from ....protocol.operations.convolution import Conv2D, Convolution, DepthwiseConv2D
from ....protocol.operations.matrix import BatchMatmul
from ....protocol.operations.movement import Joining, Pad, Relabeling, Slice, Splitting, StridedSlice, Transpose
from ....protocol.operations.pooling import Pool
from ....protocol.operations.resize import ResizeBilinear
from ....protocol.operations.unary import Clamp, Unary
from ....protocol.operations.weighted import Weighted
from .hardware import BRICK, EthosU, Map, Volume

TABLES = {"LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "EXP", "LOG", "RSQRT", "GELU", "ELU"}
_SLICES = (Slice, StridedSlice, Splitting)
_STRIPES_SHARE = 7 / 8
"""The most of the cache that tensors made stripe by stripe will take."""
_STRIPED = (Convolution, Pool, Binary, Unary)


def volume(shape: Shape) -> Volume:
    """Any batch counts as more rows."""
    *rows, width, channels = (1, 1, 1, *shape)
    return math.prod(rows), width, channels


@define(eq=False)
class _Storage:
    exposed: bool = False
    """Seen by the host."""
    linear: bool = False
    spilled: bool = False
    merged_into: "_Storage | None" = None

    def root(self) -> "_Storage":
        root = self
        while root.merged_into:
            root.merged_into = root.merged_into.merged_into or root.merged_into
            root = root.merged_into
        return root


class Layout:
    """With no graph, every tensor is taken to stay inside the NPU, and nothing is fused."""

    def __init__(self, npu: EthosU) -> None:
        self.npu = npu
        self._cache_bytes = npu.cache_kib * 1024
        self._storage: dict[int, _Storage] = {}
        self._absorbed: set[tuple[Operation, int]] = set()
        self._followed_by_table: set[Operation] = set()

    def map(self, tensor: Tensor, index: int) -> Map:
        if tensor.is_constant:
            return Map(volume(tensor.shape), tensor.dtype.itemsize, external=True, linear=True)
        if index not in self._storage:
            return self.scratch(volume(tensor.shape), tensor.dtype.itemsize)
        storage = self._storage[index].root()
        external = self.npu.activations == "external" and (storage.exposed or storage.spilled)
        return Map(volume(tensor.shape), tensor.dtype.itemsize, external, storage.exposed or storage.linear)

    def scratch(self, size: Volume, itemsize: int, linear: bool = False) -> Map:
        """A map between two passes of one operation."""
        inner = Map(size, itemsize, linear=linear)
        overflows = 2 * inner.nbytes > self._cache_bytes  # it must leave room for the next
        return inner._replace(external=self.npu.activations == "external" and overflows)

    def is_absorbed(self, node: Node[Any], operand: int = 0) -> bool:
        """Whether a neighbour does the work for this input; for an operation that slices, this output."""
        return (node.operation, operand) in self._absorbed

    def applies_table(self, node: Node[Any]) -> bool:
        return node.operation in self._followed_by_table

    def survey(self, graph: Subgraph, accepts: Callable[[Node[Any]], bool]) -> None:
        nodes = [graph.node(operation) for operation in graph.operations]
        taken = [accepts(node) for node in nodes]
        fallbacks = list(accumulate(not accepted for accepted in taken))
        writer = {tensor: at for at, node in enumerate(nodes) for tensor in node.operation.outputs}
        readers: dict[int, list[int]] = defaultdict(list)
        for at, node in enumerate(nodes):
            for tensor in dict.fromkeys(node.operation.reads):
                readers[tensor].append(at)
        results = set(graph.results)

        inside: dict[int, Map] = {}
        striped: set[int] = set()
        for index in {*writer, *readers}:
            tensor = graph.tensors[index]
            users = [writer[index], *readers[index]] if index in writer else []
            exposed = not users or index in results or not all(taken[at] for at in users)
            linear = not exposed and any(_is_linear(nodes[at]) for at in users)
            # The cache does not outlast a turn of the CPU.
            interrupted = not exposed and fallbacks[users[-1]] > fallbacks[users[0]]
            self._storage[index] = _Storage(exposed, linear, spilled=interrupted)
            if not exposed:
                inside[index] = Map(volume(tensor.shape), tensor.dtype.itemsize, linear=linear)
                is_next = users[1:] == [users[0] + 1]
                if is_next and not linear and all(isinstance(nodes[at].kind, _STRIPED) for at in users):
                    striped.add(index)

        for index in self._crowded_out(graph.operations, inside, striped):
            self._storage[index].spilled = True

        def sole_source(index: int) -> Node[Any] | None:
            return nodes[writer[index]] if index in inside and len(readers[index]) == 1 else None

        for node in (node for node, accepted in zip(nodes, taken, strict=True) if accepted):
            sources = [sole_source(index) for index in node.operation.inputs]
            self._absorb(node, sources, [[nodes[at] for at in readers[index]] for index in node.operation.outputs])

    def _crowded_out(self, operations: Sequence[Operation], inside: dict[int, Map], striped: set[int]) -> Iterator[int]:
        """An operation's inner tensors share the cache. Stripes take what they can, then the smallest come first."""
        for operation in operations:
            sizes = {index: inside[index].nbytes for index in operation.reads + operation.outputs if index in inside}
            used = min(sum(sizes[index] for index in sizes if index in striped), self._cache_bytes * _STRIPES_SHARE)
            for index in sorted(sizes.keys() - striped, key=sizes.__getitem__):
                used += sizes[index]
                if used > self._cache_bytes:
                    yield index

    def _absorb(self, node: Node[Any], sources: Sequence[Node[Any] | None], users: list[list[Node[Any]]]) -> None:
        """`sources` has each input's producer, if nothing else needs that input; `users`, each output's readers."""
        kind, inputs, outputs = node.kind, node.operation.inputs, node.operation.outputs
        if isinstance(kind, Relabeling):
            if not all(self._storage[index].root().exposed for index in (inputs[0], outputs[0])):
                self._share(
                    node, 0, inputs[0], outputs[0], volume(node.input.shape)[1:] != volume(node.output.shape)[1:]
                )
        elif isinstance(kind, _SLICES):
            for at, (index, tensor) in enumerate(zip(outputs, node.outputs, strict=True)):
                if not self._storage[index].exposed and not any(
                    isinstance(user.kind, Relabeling) for user in users[at]
                ):
                    self._share(node, at, inputs[0], index, _breaks_bricks(tensor, node.input))
        elif isinstance(kind, Pad) and _only_pads_convolutions(node, users[0]):
            self._absorbed.add((node.operation, -1))
            self._absorbed.add((node.operation, 0))
            self._storage[outputs[0]] = self._storage[inputs[0]]
        elif isinstance(kind, Joining | Pad):
            for at, (source, tensor) in enumerate(zip(sources, node.inputs, strict=True)):
                self._storage[outputs[0]].root().linear |= _breaks_bricks(tensor, node.output)
                if source and isinstance(source.kind, _STRIPED) and tensor.scale == node.output.scale:
                    self._share(node, at, inputs[at], outputs[0], False)
        elif (source := sources[0]) and _can_finish(source, node):
            self._absorbed.add((node.operation, 0))
            self._storage[inputs[0]] = self._storage[outputs[0]]
            if kind.name in TABLES:
                self._followed_by_table.add(source.operation)

    def _share(self, node: Node[Any], operand: int, first: int, second: int, linear: bool) -> None:
        self._absorbed.add((node.operation, operand))
        one, other = self._storage[first].root(), self._storage[second].root()
        other.exposed |= one.exposed
        other.spilled |= one.spilled
        other.linear |= one.linear or linear
        if one is not other:
            one.merged_into = other


def is_flattened(node: Node[Any]) -> bool:
    """Whether an element-wise operation on few channels is run as one on full bricks."""
    shallow = isinstance(node.kind, Binary) and volume(node.output.shape)[2] < BRICK // 2
    return shallow and all(tensor.size in (1, node.output.size) for tensor in node.inputs)


def _is_linear(node: Node[Any]) -> bool:
    """Whether the operation steps through memory in a way that bricks do not allow."""
    interleaves = isinstance(node.kind, ResizeBilinear) and node.kind.half_pixel_centers
    return interleaves or isinstance(node.kind, Transpose | BatchMatmul) or is_flattened(node)


def _breaks_bricks(part: Tensor, whole: Tensor) -> bool:
    channels = volume(part.shape)[2]
    return channels != volume(whole.shape)[2] and channels % BRICK != 0


def _only_pads_convolutions(node: Node[Any], users: Sequence[Node[Any]]) -> bool:
    spatial = node.input.rank == 4 and node.kind.paddings[0] == node.kind.paddings[3] == (0, 0)
    convolutions = all(isinstance(user.kind, Conv2D | DepthwiseConv2D) for user in users)
    return spatial and bool(users) and convolutions


def _can_finish(source: Node[Any], node: Node[Any]) -> bool:
    """Whether the source's output stage is free to apply this activation or rescaling."""
    follows = isinstance(node.kind, Clamp) or node.kind.name in (*TABLES, "QUANTIZE")
    return follows and isinstance(source.kind, Weighted | Pool | Binary) and not getattr(source.kind, "activation", 0)
