"""Specialising: a partial evaluation of a model, given its inputs' shapes.

One pass visits the operations in order. Each is folded to constants, or emitted with whatever is known of its
attributes and shapes. Control flow is flattened where it can be, because a flat, static graph becomes one native call:
a composite, or an IF whose condition folds, is inlined, and a WHILE whose condition folds at every iteration is
unrolled. Any other IF or WHILE stays, and points to specialised copies of its subgraphs.

A `_Graph` is a subgraph being written. It starts with its source's tensors, at their indexes, and inlining appends
more. A `_Scope` says where each tensor of the subgraph being visited is in it.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from attrs import define, evolve, field

from ...protocol.graph import ABSENT, OMITTED, Array, Model, Node, Operation, State, Subgraph, Tensor, blaming
from ...protocol.graph.validation import MAX_NESTING, check_node
from ...protocol.limits import MAX_ARENA_BYTES, MAX_OPERATIONS, MAX_SUBGRAPHS, MAX_TENSORS, within
from ...protocol.operations.control import Composite, ControlFlow, Custom, Identity, If, While
from ...protocol.status import NNLoopError, require
from ..gil import share_gil
from .boundaries import check_loop, either, formals, present, require_count, standing_for
from .folding import fold, is_foldable, is_worth_folding
from .inference import infer, trusts_declared_shapes, truth, with_attributes, within_limits, without_shape
from .inputs import InputSpec, bind_inputs, with_default_shape
from .lists import with_gathered_lists
from .liveness import needed_operations, peak_bytes, renumbered, without_unread_constants

MAX_VISITS = 2 * MAX_OPERATIONS
"""Subgraphs that each call the next one twice would otherwise take exponential time."""
MAX_FOLDED_BYTES = 2**31
MAX_UNROLLED_OPERATIONS = 20_000
"""Operations visited, folded ones included, in unrolling one loop; and five times as many for all loops."""
MAX_UNROLLED_BYTES = 2**28
MAX_UNROLLING_SECONDS = 5.0


def specialize(model: Model, inputs: Sequence[InputSpec | Array | None] | None = None) -> Model:
    """The model for these inputs, or for its declared or default shapes.

    The entry, and the main subgraph's tensor indexes, inputs, outputs and state, stay as they are. Some outputs may
    have become constants, and some inputs unread. Subgraphs that are no longer run are left empty.
    """
    if inputs is not None:
        return _specialize(model, bind_inputs(model, inputs))
    declared = [model.main.tensors[index] for index in model.main.inputs]
    if any(tensor.default_shape is not None for tensor in declared):
        # A file suggests 1 for an open dimension, which may be too small an image for its own filters.
        with suppress(NNLoopError):
            return _specialize(model, [with_default_shape(tensor) for tensor in declared])
    return _specialize(model, declared)


def _specialize(model: Model, inputs: Sequence[Tensor | None]) -> Model:
    job = _Job(model)
    main = job.specialise(model.main, inputs)
    subgraphs = [main if index == model.entry else Subgraph((), (), (), ()) for index in range(len(model.subgraphs))]
    signatures = {name: signature for name, signature in model.signatures.items() if signature.subgraph == model.entry}
    return evolve(model, subgraphs=(*subgraphs, *job.bodies), signatures=signatures)


@define
class _Job:
    """What the subgraphs of one specialisation share: the bodies made so far, and the work spent."""

    model: Model
    bodies: list[Subgraph] = field(factory=list)
    depth: int = 0
    visits: int = 0
    folded_bytes: int = 0
    unrolling_deadline: float = field(factory=lambda: time.thread_time() + MAX_UNROLLING_SECONDS)

    def specialise(self, source: Subgraph, arguments: Sequence[Tensor | None]) -> Subgraph:
        resized: set[State] = set()
        while True:
            graph = _Graph(self, source, resized).write(arguments)
            changing = {state for state in graph.state if not _keeps_shape(graph, state)} - resized
            if not changing:
                return graph
            resized |= changing

    def callee(self, index: int, arguments: Sequence[Tensor | None]) -> Subgraph:
        """Specialise a branch, condition or body for the caller's tensors."""
        source = self.model.subgraphs[index]
        pairs = zip(formals(source, arguments), arguments, strict=True)
        with self.nested():
            return self.specialise(
                source, [given and standing_for(formal, given, self.strict) for formal, given in pairs]
            )

    def keep(self, *bodies: Subgraph) -> list[int]:
        first = len(self.model.subgraphs) + len(self.bodies)
        self.bodies += bodies
        within(len(self.bodies), 2 * MAX_SUBGRAPHS, "the number of specialised subgraphs")
        return list(range(first, first + len(bodies)))

    @property
    def strict(self) -> bool:
        return trusts_declared_shapes(self.model.format)

    @contextmanager
    def nested(self) -> Iterator[None]:
        within(self.depth + 1, MAX_NESTING, "the depth of nested subgraphs")
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1


@define
class _Scope:
    source: Subgraph
    places: dict[int, int]
    caller: Operation | None = None
    """The outermost operation being inlined; None while the graph's own source is visited."""


class _Graph:
    def __init__(self, job: _Job, source: Subgraph, resized: set[State]) -> None:
        self._job = job
        self._resized = resized
        """State whose shape may change from one step to the next."""
        self._source = source
        self._tensors = list(source.tensors)
        self._operations: list[Operation] = []
        self._fold_everything = False

    def write(self, arguments: Sequence[Tensor | None]) -> Subgraph:
        source = self._source
        scope = _Scope(source, {})
        for index, tensor in zip(source.inputs, arguments, strict=True):
            if tensor is None:
                scope.places[index] = OMITTED
            else:
                self._tensors[index] = within_limits(tensor)
        done = self._fold_initial_state(scope)
        for operation in source.operations:
            if operation not in done:
                self._visit(scope, operation)
        self._bring_home(scope)
        operations = needed_operations(self._operations, source.results)
        graph = with_gathered_lists(evolve(source, tensors=tuple(self._tensors), operations=tuple(operations)))
        within(len(graph.operations), MAX_OPERATIONS, "the number of operations")
        within(len(graph.tensors), MAX_TENSORS, "the number of tensors")
        within(peak_bytes(graph), MAX_ARENA_BYTES, "the size in bytes of the tensors that are alive at once")
        return without_unread_constants(graph)

    def _fold_initial_state(self, scope: _Scope) -> set[Operation]:
        """Make each initial value a constant, however large, and return the operations that this took."""
        source = self._source
        operations = needed_operations(source.operations, (state.initial for state in source.state))
        self._fold_everything = True
        for operation in operations:
            self._visit(scope, operation)
        self._fold_everything = False
        for state in source.state:
            initial, current = self._tensors[self._place(scope, state.initial)], self._tensors[state.current]
            require(initial.is_constant, f"the initial value of variable {current.name!r} is not a constant")
            self._tensors[state.initial] = initial
            fixed = state not in self._resized
            self._tensors[state.current] = evolve(current, shape=initial.shape if fixed else (), ranked=fixed)
        return set(operations)

    def _place(self, scope: _Scope, index: int) -> int:
        if index == OMITTED or (scope.caller is None and index not in scope.places):
            return index
        if index not in scope.places:
            scope.places[index] = len(self._tensors)
            self._tensors.append(scope.source.tensors[index])
        return scope.places[index]

    def _tensor(self, index: int) -> Tensor | None:
        return None if index == OMITTED else self._tensors[index]

    def _visit(self, scope: _Scope, original: Operation) -> None:
        share_gil()
        self._job.visits += 1
        within(self._job.visits, MAX_VISITS, "the number of operations, with every subgraph's uses counted,")
        with blaming(original):
            operation = self._translate(scope, original)
            node = Node(
                operation.kind,
                tuple(self._tensor(index) or ABSENT for index in operation.inputs),
                tuple(self._tensors[index] for index in operation.outputs),
                operation,
            )
            check_node(node)
            if not isinstance(node.kind, ControlFlow | Identity):
                self._plain(node)
            elif (results := self._flatten(node)) is None:
                self._keep_control_flow(node)
            else:
                require_count("results", len(node.outputs), len(results))
                for index, declared, result in zip(original.outputs, node.outputs, results, strict=True):
                    scope.places[index] = self._alias(declared, result, operation)

    def _alias(self, declared: Tensor, place: int, operation: Operation) -> int:
        """Where `declared` is, given that it has the value at `place`: there, unless it is quantised otherwise."""
        if place == OMITTED:
            return place
        tensor = standing_for(declared, self._tensors[place], self._job.strict)
        if tensor.quantization == self._tensors[place].quantization:
            return place
        self._tensors.append(tensor)
        if not tensor.is_constant:
            self._copy(place, len(self._tensors) - 1, operation)
        return len(self._tensors) - 1

    def _copy(self, source: int, target: int, operation: Operation) -> None:
        self._operations.append(Operation(Identity(), (source,), (target,), {}, operation.index, operation.type))

    def _translate(self, scope: _Scope, operation: Operation) -> Operation:
        """The operation on this graph's tensors, with every deferred attribute that is now a constant set."""
        known: dict[str, list[Array]] = {}
        deferred: dict[str, tuple[int, ...]] = {}
        for name, indexes in operation.deferred.items():
            places = tuple(self._place(scope, index) for index in indexes)
            if OMITTED in places:
                require(getattr(operation.kind, name) is None, f"{name} is required, but was omitted")
            elif all(self._tensors[place].is_constant for place in places):
                known[name] = [self._tensors[place].value for place in places]
            else:
                deferred[name] = places
        return Operation(
            with_attributes(operation.kind, known),
            tuple(self._place(scope, index) for index in operation.inputs),
            tuple(self._place(scope, index) for index in operation.outputs),
            deferred,
            (scope.caller or operation).index,
            scope.caller.type if scope.caller else operation.source_type,
        )

    def _plain(self, node: Node[Any]) -> None:
        job = self._job
        if isinstance(node.kind, Custom):
            self._emit(node.operation, [without_shape(tensor, strict=True) for tensor in node.outputs])
        elif node.operation.deferred or not all(tensor.is_static for tensor in node.inputs):
            self._emit(node.operation, [without_shape(tensor, job.strict) for tensor in node.outputs])
        else:
            node = infer(node, job.strict)
            room = MAX_FOLDED_BYTES - job.folded_bytes
            if is_foldable(node) and (self._fold_everything or is_worth_folding(node, room)):
                for index, tensor in zip(node.operation.outputs, fold(node), strict=True):
                    self._tensors[index] = tensor
                    job.folded_bytes += tensor.nbytes
                within(job.folded_bytes, MAX_FOLDED_BYTES, "the size in bytes of the folded constants")
            else:
                self._emit(node.operation, node.outputs)

    def _emit(self, operation: Operation, outputs: Sequence[Tensor]) -> None:
        self._operations.append(operation)
        for index, tensor in zip(operation.outputs, outputs, strict=True):
            self._tensors[index] = tensor

    def _flatten(self, node: Node[Any]) -> list[int] | None:
        """Write the operation's work straight into this graph, if that is possible, and give its results."""
        kind, operation = node.kind, node.operation
        if isinstance(kind, Identity):
            return list(operation.inputs)
        if isinstance(kind, Composite):
            return self._inline(kind.decomposition, operation.inputs, operation)
        if isinstance(kind, While):
            subgraphs = self._job.model.subgraphs
            check_loop(subgraphs[kind.condition_subgraph], subgraphs[kind.body_subgraph], node)
            return self._unroll(kind, operation)
        if node.input.is_constant:
            branch = kind.then_subgraph if truth(node.input.value) else kind.else_subgraph
            return self._inline(branch, operation.inputs[1:], operation)
        return None

    def _inline(self, index: int, arguments: Sequence[int], caller: Operation) -> list[int]:
        source = self._job.model.subgraphs[index]
        pairs = zip(formals(source, arguments), arguments, strict=True)
        places = [self._alias(formal, argument, caller) for formal, argument in pairs]
        scope = _Scope(source, dict(zip(source.inputs, places, strict=True)), caller)
        self._job.visits += 1  # an empty subgraph is work too
        with self._job.nested():
            for operation in source.operations:
                self._visit(scope, operation)
        return [self._place(scope, output) for output in source.outputs]

    def _unroll(self, kind: While, operation: Operation) -> list[int] | None:
        job = self._job
        tensor_count, operation_count, body_count = len(self._tensors), len(self._operations), len(job.bodies)
        visit_limit = min(job.visits + MAX_UNROLLED_OPERATIONS, 5 * MAX_UNROLLED_OPERATIONS)
        folded_bytes = job.folded_bytes
        values = list(operation.inputs)
        while (
            job.visits < visit_limit
            and job.folded_bytes - folded_bytes < MAX_UNROLLED_BYTES
            and time.thread_time() < job.unrolling_deadline
        ):
            results = self._inline(kind.condition_subgraph, values, operation)
            condition = self._tensor(results[0])
            if condition is None or not condition.is_constant:
                break
            if not truth(condition.value):
                return values[: len(operation.outputs)]
            results = self._inline(kind.body_subgraph, values, operation)
            values[: len(results)] = results
        del self._tensors[tensor_count:], self._operations[operation_count:], job.bodies[body_count:]
        job.folded_bytes = folded_bytes
        return None

    def _keep_control_flow(self, node: Node[Any]) -> None:
        job, kind = self._job, node.kind
        arguments = [self._tensor(index) for index in node.operation.inputs]
        if isinstance(kind, If):
            bodies = [job.callee(index, arguments[1:]) for index in kind.subgraphs]
            first, second = ([body.tensors[index] for index in body.outputs] for body in bodies)
            require_count("results of the else branch", len(first), len(second))
            results = [either(a, b, job.strict) for a, b in zip(first, second, strict=True)]
        else:
            body, carried = self._loop_body(kind, arguments)
            bodies = [job.callee(kind.condition_subgraph, carried), body]
            results = carried[: len(node.outputs)]
        require_count("results", len(node.outputs), len(results))
        outputs = [
            evolve(standing_for(declared, present(result), job.strict), data=None)
            for declared, result in zip(node.outputs, results, strict=True)
        ]
        self._emit(evolve(node.operation, kind=kind.with_subgraphs(*job.keep(*bodies))), outputs)

    def _loop_body(self, kind: While, arguments: Sequence[Tensor | None]) -> tuple[Subgraph, list[Tensor | None]]:
        """The body, for arguments made just vague enough to describe every iteration; and those arguments."""
        job = self._job
        source = job.model.subgraphs[kind.body_subgraph]
        changing = [at for at, (a, b) in enumerate(zip(source.inputs, source.outputs, strict=False)) if a != b]
        carried = list(arguments)
        for position in changing:
            carried[position] = evolve(present(carried[position]), data=None)
        body_count = len(job.bodies)
        while True:
            body = job.callee(kind.body_subgraph, carried)
            settled = True
            for position in changing:
                before = present(carried[position])
                carried[position] = after = either(before, body.tensors[body.outputs[position]], job.strict)
                settled &= (before.shape, before.ranked) == (after.shape, after.ranked)
            if settled:
                return body, carried
            del job.bodies[body_count:]

    def _bring_home(self, scope: _Scope) -> None:
        """Put the results of flattened operations at the indexes that the source gave them."""
        source = self._source
        results = set(source.results)
        moved: dict[int, int] = {}
        for operation in source.operations:
            for home in operation.outputs:
                place = scope.places.get(home, home)
                if place == home or (place == OMITTED and home not in results):
                    continue
                actual = present(self._tensor(place))
                self._tensors[home] = evolve(actual, name=source.tensors[home].name)
                if actual.is_constant:
                    continue
                if place >= len(source.tensors) and place not in moved:
                    moved[place] = home
                elif home in results:
                    self._copy(place, home, operation)
        if moved:
            self._operations = [renumbered(op, lambda index: moved.get(index, index)) for op in self._operations]


def _keeps_shape(graph: Subgraph, state: State) -> bool:
    following = graph.tensors[state.next]
    return following.is_static and following.shape == graph.tensors[state.current].shape
