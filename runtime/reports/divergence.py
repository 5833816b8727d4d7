"""Finding the layer at which a dump parts from the reference.

A layer's accumulated error compares the dump with a clean run. Its own error compares the dump with that layer run
on the dump's values for its inputs, so an error that it only inherits does not count against it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import asdict, frozen

from ...device import CompileOptions, RunControl
from ...device.cpu import CpuDevice
from ...device.lowering import specialize
from ...protocol.graph import Array, Model, Tensor
from ...protocol.graph.quantized import round_half_away
from ...protocol.operations.recurrent import Recurrent, Svdf
from ...protocol.status import invalid, require
from ..planning import CPU, Step, step_model
from ..planning.workload import Task, Workload


@frozen
class LayerError:
    """The largest differences in one output: in steps for integers, and as a share of the largest value for floats."""

    index: int
    type: str
    tensor: str
    is_float: bool
    own: float
    accumulated: float
    differing: float
    """The share of its elements that differ from the clean run."""
    diverges: bool
    """Whether its own error is over the tolerance."""


@frozen
class Divergence:
    layers: Sequence[LayerError]
    missing: Sequence[int]
    """Operations with no output in the dump. Their errors show in the next layer that has one."""
    different_inputs: Sequence[str]

    @property
    def first(self) -> LayerError | None:
        return next((layer for layer in self.layers if layer.diverges), None)

    def to_json(self) -> dict[str, Any]:
        return {"first": self.first and self.first.index, **asdict(self)}


def compare(
    model: Model,
    inputs: Sequence[Array],
    dump: Mapping[int, Array],
    tolerance: float = 0,
    float_tolerance: float = 1e-3,
) -> Divergence:
    specialised = specialize(model, inputs)
    graph = specialised.main
    clean = dict(zip(graph.inputs, inputs, strict=True))
    clean |= {state.current: graph.tensors[state.initial].value for state in graph.state}
    theirs = clean | {
        index: dumped_value(dump[index], clean[index].shape, graph.tensors[index])
        for index in graph.inputs
        if index in dump
    }
    different_inputs = [graph.tensors[index].name for index in graph.inputs if _error(theirs[index], clean[index])]

    layers, missing = [], []
    for task in Workload(graph, [CpuDevice()]).tasks:
        expected, forced = _run_on_both(specialised, task, clean, theirs)
        clean |= expected
        theirs |= forced
        dumped = [index for index in _visible_outputs(task, model) if index in dump]
        if not dumped:
            missing.append(task.index)
        for index in dumped:
            tensor = graph.tensors[index]
            theirs[index] = actual = dumped_value(dump[index], forced[index].shape, tensor)
            own, is_float = _error(actual, forced[index]), tensor.dtype.kind in "fc"
            differing = (
                float(np.mean(actual != clean[index])) if actual.size and actual.shape == clean[index].shape else 0
            )
            diverges = own > (float_tolerance if is_float else tolerance)
            errors = own, _error(actual, clean[index]), differing
            layers.append(LayerError(task.index, task.type, tensor.name, is_float, *errors, diverges))
    require(layers, "the dump has none of the tensors that the model computes")
    return Divergence(layers, missing, different_inputs)


def dumped_value(array: Array, shape: tuple[int, ...], tensor: Tensor) -> Array:
    """The array as the tensor's type. It may be flat, or hold a quantised tensor's real values."""
    squeezed = [size for size in array.shape if size != 1]
    fits = array.size == math.prod(shape) and (len(squeezed) <= 1 or squeezed == [size for size in shape if size != 1])
    if fits and array.dtype.kind == "f" and tensor.is_quantized:
        limits = np.iinfo(tensor.dtype)
        stored = round_half_away(np.nan_to_num(array / tensor.scale)) + tensor.zero_point
        return stored.clip(limits.min, limits.max).astype(tensor.dtype).reshape(shape)
    if fits and (array.dtype.newbyteorder("=") == tensor.dtype or (array.dtype.kind == "f" and tensor.is_float)):
        return np.asarray(array.reshape(shape), tensor.dtype, order="C")
    raise invalid(
        f"tensor {tensor.name!r} is {tensor.dtype}{list(shape)} in the model, but {array.dtype}{list(array.shape)} "
        "in the dump; is the dump of this model and this input shape?"
    )


def _visible_outputs(task: Task, model: Model) -> Sequence[int]:
    """Without the tensors that the reader or an unrolled loop added, whose indexes mean nothing to another runtime."""
    last = task.nodes[-1]
    if isinstance(last.kind, Recurrent | Svdf):
        return last.operation.outputs[:1]
    return [index for index in task.writes if index < len(model.main.tensors)]


def _run_on_both(
    specialised: Model, task: Task, clean: Mapping[int, Array], theirs: Mapping[int, Array]
) -> tuple[dict[int, Array], dict[int, Array]]:
    cpu = CpuDevice()
    layer = step_model(specialised, Step(CPU, task.positions, (task.index,), task.reads, task.writes, (), 0.0))
    executable = cpu.load(cpu.compile(layer, CompileOptions(compile="never")), {})

    def run(values: Mapping[int, Array]) -> dict[int, Array]:
        outputs, _ = executable.run([values[index] for index in task.reads], RunControl())
        return dict(zip(task.writes, outputs, strict=True))

    expected = run(clean)
    same = all(np.array_equal(clean[index], theirs[index]) for index in task.reads)
    return expected, expected if same else run(theirs)


def _error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return math.inf
    is_float = expected.dtype.kind in "fc"
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected) if is_float else np.False_)
    wide = np.result_type(expected, np.float64)
    with np.errstate(invalid="ignore"):
        gaps = np.abs(actual[differs].astype(wide) - expected[differs].astype(wide))
    largest = float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
    return largest / (float(np.abs(expected[np.isfinite(expected)]).max(initial=0)) or 1) if is_float else largest
