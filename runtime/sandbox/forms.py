"""Prepared models as they are held while serving.

Nothing here is freed by hand. A handle or a request holds its network, a network its forms, and a form its
executables, with no cycle: so releasing a model in use is safe, and its memory goes when its last request ends.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from ...device.lowering import input_specs
from ...protocol.graph import UNKNOWN, Array
from ...protocol.results import Priority
from ...protocol.status import invalid
from ..actors import LoadedStep
from ..planning import CPU, Step
from ..preparation import InputSpecs, Prepared, Recipe, Variable
from ..scheduling import FairQueue
from ..timeline import Network as Structure
from .validation import InputRules

Values = dict[int, Any]
"""A request's arrays by tensor index."""
State = dict[str, Array]
"""A session's variables by key. One that no step has set has its initial value."""


@frozen
class Stage:
    """A step and its place among the others."""

    step: LoadedStep
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    followers: tuple[int, ...]


class Gate:
    """Bounds the requests that are between steps, each of which holds tensors that admission does not count."""

    def __init__(self) -> None:
        self.inside = 0
        self.waiting: FairQueue[Any] = FairQueue()


class Form:
    """A model compiled for one set of input shapes and parameters."""

    def __init__(self, name: str, prepared: Prepared, steps: Sequence[LoadedStep]) -> None:
        planned = prepared.plan.steps
        self.stages = _stages(planned, steps)
        self.waits = [len(step.after) for step in planned]
        self.is_chain = all(at - 1 in step.after for at, step in enumerate(planned) if at)
        self.gates = [Gate() for _ in Priority] if len(steps) > 1 else None
        self.structure = Structure(name, prepared.layers)
        self.initial_state = [variable.initial for variable in prepared.variables]
        self.outputs = prepared.results[: len(prepared.outputs)]
        self._variables = prepared.variables
        self._next_state = prepared.results[len(prepared.outputs) :]
        self._sources = prepared.sources
        self._constants: Mapping[int, Array] = prepared.constants

        # An output can be handed over as it is only if a step made it for nobody else.
        fresh = {tensor for step in planned for tensor in step.outputs}.difference(self._next_state)
        self._copies: list[bool] = []
        for tensor in self.outputs:
            self._copies.append(tensor not in fresh)
            fresh.discard(tensor)

        self.expected = [
            (np.dtype(info.dtype.str), spec.shape if spec and spec.value is None else (UNKNOWN,))
            for info, spec in zip(prepared.inputs, prepared.specs or (), strict=True)
        ]
        """Each input's type and shape. No array fits an omitted input or a parameter."""
        self.whole: LoadedStep | None = None
        """The one step, if it is on the CPU and goes straight from the model's sources to its results."""
        if [(step.device, step.inputs, step.outputs) for step in planned] == [(CPU, self._sources, prepared.results)]:
            self.whole = steps[0]

    def fits(self, inputs: Any) -> bool:
        """Whether these are valid inputs for this form, as quickly as that can be told. False proves nothing."""
        if type(inputs) is not list or len(inputs) != len(self.expected):
            return False
        for array, (dtype, shape) in zip(inputs, self.expected):  # noqa: B905 (the keyword costs more than the loop)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return False
        return True

    def bind(self, inputs: list[Array | None], state: State | None) -> Values:
        current = [_current(variable, state) for variable in self._variables] if state else self.initial_state
        values: Values = dict(zip(self._sources, inputs + current, strict=True))
        values.update(self._constants)
        return values

    def next_state(self, values: Values) -> State:
        pairs = zip(self._variables, self._next_state, strict=True)
        return {variable.key: values[tensor] for variable, tensor in pairs}

    def collect(self, values: Values) -> list[Array]:
        return [
            np.array(values[tensor], order="C") if copy else values[tensor]
            for tensor, copy in zip(self.outputs, self._copies, strict=True)
        ]


def _current(variable: Variable, state: State) -> Array:
    """Another form or signature may have left a shape that this one was not compiled for."""
    value = state.get(variable.key, variable.initial)
    if value.shape != variable.initial.shape and not variable.may_resize:
        expected, actual = list(variable.initial.shape), list(value.shape)
        raise invalid(f"the session's variable {variable.key!r:.200}: expected the shape {expected}, got {actual}")
    return value


def _stages(planned: Sequence[Step], steps: Sequence[LoadedStep]) -> list[Stage]:
    followers: list[list[int]] = [[] for _ in planned]
    for index, step in enumerate(planned):
        for earlier in step.after:
            followers[earlier].append(index)
    return [
        Stage(loaded, step.inputs, step.outputs, tuple(after))
        for step, loaded, after in zip(planned, steps, followers, strict=True)
    ]


class Network:
    """What every handle to the same model and options shares."""

    def __init__(self, name: str, recipe: Recipe, prepared: Prepared, form: Form | None, max_forms: int) -> None:
        self.name = name
        self.inputs = prepared.inputs
        self.outputs = prepared.outputs
        self.plan = prepared.plan
        self.rules = InputRules(prepared.inputs, prepared.input_names, prepared.omittable)
        self.digest = recipe.source.digest
        self.nbytes = len(recipe.source.content)
        self.usual = form
        """The form that was last used, which the next request probably fits."""
        self.forms: OrderedDict[InputSpecs, Form] = OrderedDict()
        self._max_forms = max_forms
        self._parameters = prepared.parameters
        is_open = any(not info.ranked or UNKNOWN in info.shape_signature for info in self.inputs)
        self.recipe = recipe if form is None or prepared.omittable or is_open else None
        """Holds the source, so it is kept only if a request can need another form."""
        if form is not None and prepared.specs is not None:
            self.forms[prepared.specs] = form

    def specs(self, inputs: Sequence[Array | None]) -> InputSpecs:
        return input_specs(inputs, self._parameters)

    def form_for(self, specs: InputSpecs) -> Form | None:
        if form := self.forms.get(specs):
            self.forms.move_to_end(specs)
            self.usual = form
        return form

    def remember(self, specs: InputSpecs, form: Form) -> None:
        self.forms[specs] = self.usual = form
        if len(self.forms) > self._max_forms:
            self.forms.popitem(last=False)
