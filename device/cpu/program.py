"""Programs: a specialised subgraph cut into native runs and the operations between them. They are plain values."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from attrs import frozen

from ...protocol.graph import OMITTED, Model, Node, Operation, Subgraph, Tensor
from ...protocol.operations.control import ControlFlow, Opaque, reachable_subgraphs
from ..contract import CompileOptions
from ..lowering.inference import trusts_declared_shapes
from ..lowering.liveness import renumbered

if TYPE_CHECKING:
    from ..native import NativeProgram

COMPILE_MICROSECONDS_PER_KERNEL = 10_000
PAYBACK_RUNS = 20
"""A model is compiled if this many runs on the reference would cost more."""

_WEIGHTED = frozenset({"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "FULLY_CONNECTED", "BATCH_MATMUL"})


@frozen(eq=False)
class Interpreted:
    """One operation for the interpreter, with a program for each subgraph that it runs."""

    operation: Operation
    bodies: tuple[Program, ...] = ()

    @property
    def reads(self) -> tuple[int, ...]:
        return self.operation.reads

    @property
    def writes(self) -> tuple[int, ...]:
        return self.operation.outputs


@frozen(eq=False)
class Native:
    """A run of operations that is one native call."""

    code: NativeProgram
    reads: tuple[int, ...]
    writes: tuple[int, ...]


@frozen(eq=False)
class Program:
    graph: Subgraph
    """Only the tensors that segments exchange or the interpreter reads; its inputs and outputs include the state."""
    segments: tuple[Interpreted | Native, ...]
    strict: bool
    """Whether a shape inferred at run time must agree with the declared one."""


def reference_microseconds(node: Node[Any]) -> float:
    """A rough time for the numpy reference."""
    elements = sum(tensor.size for tensor in (*node.inputs, *node.outputs) if tensor.is_static)
    products = 0.0
    if node.kind.name in _WEIGHTED and is_static(node) and node.output.rank and node.output.size:
        products = node.output.size * node.inputs[1].size / node.output.shape[-1]
    return 20 + elements * 0.005 + products * 0.0002


def is_static(node: Node[Any]) -> bool:
    return not node.operation.deferred and all(tensor.is_static for tensor in (*node.inputs, *node.outputs))


def worth_compiling(step: Model, options: CompileOptions) -> bool:
    """Whether `build_program` will call the kernel compiler."""
    if options.compile != "auto":
        return options.compile == "always"
    if step.format == "tflite":  # a converted file is run many times
        return True
    graphs = [step.subgraphs[index] for index in reachable_subgraphs(step)]
    times = [reference_microseconds(graph.node(operation)) for graph in graphs for operation in graph.operations]
    return sum(times) * PAYBACK_RUNS > len(times) * COMPILE_MICROSECONDS_PER_KERNEL


def build_program(step: Model, options: CompileOptions) -> Program:
    compiling = worth_compiling(step, options)

    def build(graph: Subgraph) -> Program:
        native = _compilable(graph) if compiling else [False] * len(graph.operations)
        readers = Counter(tensor for operation in graph.operations for tensor in operation.reads)
        readers.update(graph.results)
        kept = _Selection(graph)
        segments: list[Interpreted | Native] = []
        for is_native, operations in _runs(graph.operations, native):
            if is_native:
                code, reads, writes = _compile(graph, operations, readers, options.isa)
                segments.append(Native(code, kept.places(reads), kept.places(writes)))
                continue
            for operation in operations:
                called = operation.kind.subgraphs if isinstance(operation.kind, ControlFlow) else ()
                bodies = tuple(build(step.subgraphs[index]) for index in called)
                segments.append(Interpreted(renumbered(operation, kept.place), bodies))
        rest = kept.subgraph((), graph.sources, graph.results)
        return Program(rest, tuple(segments), trusts_declared_shapes(step.format))

    return build(step.main)


def _compilable(graph: Subgraph) -> list[bool]:
    from ..compiler import can_compile  # LLVM is loaded only by a process that compiles

    nodes = map(graph.node, graph.operations)
    return [is_static(node) and not isinstance(node.kind, Opaque) and can_compile(node) for node in nodes]


def _runs(operations: Sequence[Operation], native: Sequence[bool]) -> list[tuple[bool, list[Operation]]]:
    """Order operations into alternate interpreted and native runs.

    Each run takes everything of its sort that is or becomes ready, and an interpreted one goes first, so that no
    order has fewer native runs. Within a run the source's order is kept.
    """
    writer = {tensor: at for at, operation in enumerate(operations) for tensor in operation.outputs}
    followers: dict[int, list[int]] = defaultdict(list)
    waiting = []
    ready: dict[bool, list[int]] = {False: [], True: []}
    for position, operation in enumerate(operations):
        earlier = {writer[tensor] for tensor in operation.reads if tensor in writer}
        waiting.append(len(earlier))
        for other in earlier:
            followers[other].append(position)
        if not earlier:
            ready[native[position]].append(position)
    runs = []
    sort = False
    while ready[False] or ready[True]:
        run = []
        while ready[sort]:
            position = heapq.heappop(ready[sort])
            run.append(operations[position])
            for follower in followers[position]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready[native[follower]], follower)
        if run:
            runs.append((sort, run))
        sort = not sort
    return runs


def _compile(
    graph: Subgraph, operations: Sequence[Operation], readers: Counter[int], isa: str | None
) -> tuple[NativeProgram, list[int], list[int]]:
    """The code for a run, and the tensors that it takes and gives."""
    from ..compiler import compile_graph

    inside = Counter(tensor for operation in operations for tensor in operation.reads)
    written = dict.fromkeys(tensor for operation in operations for tensor in operation.outputs)
    reads = [tensor for tensor in inside if tensor not in written and not graph.tensors[tensor].is_constant]
    writes = [tensor for tensor in written if readers[tensor] > inside[tensor]]
    if len(operations) == len(graph.operations):
        # In the program's own order, so that the native call can stand for the whole of it.
        reads = list(graph.sources) if sorted(reads) == sorted(graph.sources) else reads
        writes = list(graph.results) if sorted(writes) == sorted(graph.results) else writes
    return compile_graph(_Selection(graph).subgraph(operations, reads, writes), isa), reads, writes


class _Selection:
    """Some of a subgraph's tensors, numbered afresh, so that a piece of it carries no more than its own."""

    def __init__(self, graph: Subgraph) -> None:
        self._graph = graph
        self._places = {OMITTED: OMITTED}
        self._tensors: list[Tensor] = []

    def place(self, index: int) -> int:
        if index not in self._places:
            self._places[index] = len(self._tensors)
            self._tensors.append(self._graph.tensors[index])
        return self._places[index]

    def places(self, indexes: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.place, indexes))

    def subgraph(self, operations: Iterable[Operation], inputs: Iterable[int], outputs: Iterable[int]) -> Subgraph:
        parts = tuple(renumbered(op, self.place) for op in operations), self.places(inputs), self.places(outputs)
        return Subgraph(tuple(self._tensors), *parts, name=self._graph.name)
