"""From variables that operators change in place to values that flow through the graph.

A file has variable tensors, which recurrent operators update, and resource variables, which are named by handles,
set up by a CALL_ONCE subgraph and shared by all subgraphs. Each subgraph is rewritten in order, with a table of the
tensor that holds each variable's latest value.

- A way into the model (the first subgraph, or a signature's) gets a `State` for each variable that it uses and that
  some run assigns. `State.current` bears the variable's name, which is the same in every signature. Other variables
  are constants.
- A branch or loop that touches variables calls a copy of its subgraph that takes them all as further inputs and
  returns the assigned ones as further outputs.
- CALL_ONCE becomes such a call, made first, whose results are the initial values.
- Every other marker becomes an IDENTITY, so that plans still list it; specialising drops those.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from attrs import define, evolve

from ...graph import Kind, Operation, State, Tensor, blaming
from ...graph.validation import callees_first, check_size
from ...limits import MAX_MODEL_BYTES, MAX_TENSORS, within
from ...operations.control import Composite, ControlFlow, Identity, If, While
from ...status import require
from .registry import rewrite
from .source import ModelDraft, SubgraphDraft, unshaped
from .variables import Assign, CallOnce, Handle, Read, Update

_MARKERS = (Handle, Read, Assign, CallOnce, Update)
_NOTHING = Tensor(np.int32, (), data=np.zeros((), np.int32), name="handle")
"""What a handle holds once it is resolved."""


@rewrite
def thread_state(draft: ModelDraft) -> None:
    direct = {
        index
        for index, graph in enumerate(draft.subgraphs)
        if graph.variables or any(isinstance(operation.kind, _MARKERS) for operation in graph.operations)
    }
    if direct:
        _Threader(draft, direct).run()


def _called(kind: Kind) -> tuple[int, ...]:
    if isinstance(kind, CallOnce):
        return (kind.subgraph,)
    return kind.subgraphs if isinstance(kind, ControlFlow) else ()


def _call_order(graphs: Sequence[SubgraphDraft]) -> list[int]:
    calls = {at: {called for op in graph.operations for called in _called(op.kind)} for at, graph in enumerate(graphs)}
    strays = set().union(*calls.values()).difference(calls)
    require(not strays, f"expected calls to the file's {len(graphs)} subgraphs, got a call to {min(strays, default=0)}")
    return callees_first(calls)


def _starting_values(declared: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Constants for the variables before any set-up: zeros, of which only int8's take the zero point, as in LiteRT."""
    values, total = {}, 0
    for name, tensor in declared.items():
        shape = tuple(map(abs, tensor.shape))  # an open dimension starts as 1
        check_size(shape, tensor.dtype)
        total += math.prod(shape) * tensor.dtype.itemsize
        within(total, MAX_MODEL_BYTES, "the size in bytes of the variables")
        data = np.zeros(shape, tensor.dtype)
        if tensor.dtype == np.int8 and tensor.zero_point:
            data[...] = np.clip(tensor.zero_point, -128, 127)  # validation comes later
        values[name] = tensor if tensor.is_constant else Tensor(tensor.dtype, shape, tensor.quantization, data, name)
    return values


@define
class _Copy:
    """A subgraph being rewritten."""

    index: int
    """Of its source in the file."""
    graph: SubgraphDraft
    latest: dict[str, int]


class _Threader:
    def __init__(self, draft: ModelDraft, direct: set[int]) -> None:
        self._draft = draft
        self._sources = list(draft.subgraphs)
        self._stateful = direct
        self._names: list[dict[int, str]] = [{} for _ in self._sources]
        """For each subgraph, the variable behind each handle and each variable tensor."""
        self._declared: dict[str, Tensor] = {}
        self._assigned: dict[str, None] = {}
        self._copies: dict[tuple[int, tuple[str, ...]], int] = {}
        self._pending: list[tuple[_Copy, tuple[str, ...]]] = []
        self._tensor_count = 0

        order = _call_order(self._sources)
        for index in order:
            if any(self._touches_variables(operation.kind) for operation in self._sources[index].operations):
                self._stateful.add(index)
        called = {called for graph in self._sources for op in graph.operations for called in _called(op.kind)}
        self._entries = [index for index in order if index not in called or index == draft.entry]
        runs = set(self._entries)
        for index in reversed(order):
            self._survey(index, runs)
        # The assigned ones first, because a loop's read-only values come last.
        self._variables = tuple(self._assigned | self._declared)
        self._starting = _starting_values(self._declared)

    def run(self) -> None:
        for index in self._stateful:
            graph = self._sources[index]
            self._draft.subgraphs[index] = evolve(graph, tensors=[], inputs=[], outputs=[], operations=[])
        for index in self._stateful.intersection(self._entries):
            self._draft.subgraphs[index] = self._entry(index)
        while self._pending:
            copy, returned = self._pending.pop()
            self._rewrite(copy)
            copy.graph.outputs += [copy.latest[name] for name in returned]

    def _touches_variables(self, kind: Kind) -> bool:
        return not self._stateful.isdisjoint(_called(kind))

    def _survey(self, index: int, runs: set[int]) -> None:
        """Find a subgraph's variables and their types, and pass its handles on. `runs` excludes set-up code."""
        graph, names = self._sources[index], self._names[index]
        given = {*graph.inputs, *(tensor for operation in graph.operations for tensor in operation.outputs)}
        for tensor in sorted(graph.variables - given):
            names[tensor] = name = f"{graph.tensors[tensor].name}#{index}.{tensor}"
            self._declared[name] = graph.tensors[tensor]
        for operation in graph.operations:
            kind = operation.kind
            with blaming(operation):
                if isinstance(kind, Handle):
                    names[operation.outputs[0]] = kind.variable
                elif isinstance(kind, Read):
                    self._declared[self._name(index, operation)] = graph.tensors[operation.outputs[0]]
                elif isinstance(kind, Assign):
                    value = evolve(graph.tensors[operation.inputs[1]], data=None)
                    self._declared.setdefault(self._name(index, operation), value)
                elif isinstance(kind, ControlFlow):
                    self._pass_handles(index, operation, kind)
                    runs.update(kind.subgraphs if index in runs else ())
                if isinstance(kind, Assign | Update) and index in runs and operation.inputs[0] in names:
                    self._assigned[names[operation.inputs[0]]] = None

    def _name(self, index: int, operation: Operation) -> str:
        handle = operation.inputs[0]
        require(handle in self._names[index], f"expected tensor {handle} to be a handle that comes from VAR_HANDLE")
        return self._names[index][handle]

    def _pass_handles(self, index: int, operation: Operation, kind: ControlFlow) -> None:
        names, variables = self._names[index], self._sources[index].variables
        for position, argument in enumerate(operation.inputs[isinstance(kind, If) :]):
            if argument not in names or argument in variables:
                continue
            for called in kind.subgraphs:
                for formal in self._sources[called].inputs[position : position + 1]:
                    known = self._names[called].setdefault(formal, names[argument])
                    require(known == names[argument], f"subgraph {called} is given {known!r} and {names[argument]!r}")
            if isinstance(kind, While):
                names[operation.outputs[position]] = names[argument]

    def _start(self, index: int) -> _Copy:
        source = self._sources[index]
        self._spend(len(source.tensors) + len(source.operations) + len(self._variables))
        lists = {name: list(getattr(source, name)) for name in ("tensors", "inputs", "outputs")}
        return _Copy(index, evolve(source, operations=[], state=[], **lists), {})

    def _spend(self, tensors: int) -> None:
        self._tensor_count += tensors
        within(self._tensor_count, 4 * MAX_TENSORS, "the number of tensors that carry the model's variables")

    def _entry(self, index: int) -> SubgraphDraft:
        copy = self._start(index)
        graph, source = copy.graph, self._sources[index]
        copy.latest.update((name, graph.add(value)) for name, value in self._starting.items())
        for operation in source.operations:
            if isinstance(operation.kind, CallOnce):
                call = evolve(operation, kind=Composite(operation.kind.subgraph), source_type=operation.type)
                graph.operations.append(self._threaded(copy, call, self._variables))
        calls = any(isinstance(op.kind, ControlFlow) and self._touches_variables(op.kind) for op in source.operations)
        own = set(self._names[index].values())
        initial = {name: copy.latest[name] for name in self._assigned if calls or name in own}
        for name in initial:
            copy.latest[name] = graph.add(evolve(self._declared[name], data=None, name=name))
        current = dict(copy.latest)
        self._rewrite(copy)
        graph.state = [State(current[name], copy.latest[name], tensor) for name, tensor in initial.items()]
        return graph

    def _rewrite(self, copy: _Copy) -> None:
        source, graph, names = self._sources[copy.index], copy.graph, self._names[copy.index]
        local: dict[int, int] = {}  # updates of a variable tensor that is given or computed last for this run only

        def value(tensor: int) -> int:
            return (
                copy.latest[names[tensor]]
                if tensor in source.variables and tensor in names
                else local.get(tensor, tensor)
            )

        for original in source.operations:
            kind = original.kind
            operation = evolve(original, inputs=tuple(map(value, original.inputs)))
            with blaming(original):
                if isinstance(kind, Update):
                    variable, following = original.inputs
                    if variable in names:
                        copy.latest[names[variable]] = following
                    elif variable in source.variables:
                        local[variable] = following
                elif isinstance(kind, CallOnce):
                    require(copy.index in self._entries, "it must be in the first subgraph or in a signature's")
                elif isinstance(kind, Handle | Read | Assign):
                    graph.operations.append(self._as_identity(copy, operation))
                elif self._touches_variables(kind):
                    graph.operations.append(self._threaded(copy, operation, tuple(self._assigned)))
                else:
                    graph.operations.append(operation)
        for position, output in enumerate(graph.outputs):
            if value(output) != output:
                graph.outputs[position] = shown = graph.add(unshaped(graph.tensors[output], graph.tensors[output].name))
                graph.operations.append(Operation(Identity(), (value(output),), (shown,), index=len(source.operations)))

    def _as_identity(self, copy: _Copy, operation: Operation) -> Operation:
        graph, outputs = copy.graph, operation.outputs
        if isinstance(operation.kind, Handle):
            value = graph.add(_NOTHING)
        elif isinstance(operation.kind, Read):
            value = copy.latest[self._name(copy.index, operation)]
        else:
            name = self._name(copy.index, operation)
            copy.latest[name] = value = operation.inputs[1]
            outputs = self._fresh(graph, [name])
        return Operation(Identity(), (value,), outputs, index=operation.index, source_type=operation.type)

    def _fresh(self, graph: SubgraphDraft, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(graph.add(unshaped(self._declared[name], name)) for name in names)

    def _threaded(self, copy: _Copy, operation: Operation, returned: tuple[str, ...]) -> Operation:
        """The call, with every variable passed in and those in `returned` passed back."""
        kind = operation.kind
        assert isinstance(kind, ControlFlow)
        self._spend(len(self._variables))
        results = [returned] * len(kind.subgraphs)
        if isinstance(kind, While):
            assigns = any(
                isinstance(op.kind, Assign | Update) for op in self._sources[kind.condition_subgraph].operations
            )
            require(not assigns, "a loop's condition cannot assign a variable")
            results[0] = ()
        callees = [self._callee(index, names) for index, names in zip(kind.subgraphs, results, strict=True)]
        inputs = operation.inputs + tuple(copy.latest[name] for name in self._variables)
        following = self._fresh(copy.graph, returned)
        copy.latest.update(zip(returned, following, strict=True))
        return evolve(
            operation, kind=kind.with_subgraphs(*callees), inputs=inputs, outputs=operation.outputs + following
        )

    def _callee(self, index: int, returned: tuple[str, ...]) -> int:
        if (index, returned) not in self._copies:
            copy = self._start(index)
            copy.latest.update(zip(self._variables, self._fresh(copy.graph, self._variables), strict=True))
            copy.graph.inputs += copy.latest.values()
            self._copies[index, returned] = len(self._draft.subgraphs)
            self._draft.subgraphs.append(copy.graph)
            self._pending.append((copy, returned))
        return self._copies[index, returned]
