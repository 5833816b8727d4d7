"""Distinct inputs for a model, and the right answer to each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from attrs import define, frozen

from ...device.lowering import evaluate, specialize
from ...protocol.graph import Array, Model
from ...protocol.results import TensorInfo
from ..media.values import random_input

FLOAT_TOLERANCE = 1e-3
"""Of an output's largest value. Integers must be exact."""

_REFERENCE_BUDGET = 40_000_000
"""Tensor elements that the reference computes for one model, unless the number of inputs is given."""


def _agrees(actual: Array, expected: Array) -> bool:
    if actual.dtype != expected.dtype or actual.shape != expected.shape:
        return False
    if actual.tobytes() == expected.tobytes():
        return True
    if expected.dtype.kind not in "fc":
        return False
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=FLOAT_TOLERANCE * largest, equal_nan=True)


@frozen(eq=False)
class Case:
    inputs: list[Array]
    expected: list[Array]

    def is_answered_by(self, outputs: Sequence[Array]) -> bool:
        return len(outputs) == len(self.expected) and all(map(_agrees, outputs, self.expected))


@define(eq=False)
class Subject:
    """A model under stress."""

    name: str
    source: bytes | Model
    cases: list[Case]
    oracle: Literal["reference", "idle"] = "reference"
    """With "idle", the expected outputs are the SandBox's own, which a run collects before its load begins."""

    @property
    def distinct_answers(self) -> int:
        """If this is small, an answer given to the wrong request may pass."""
        return len({tuple(output.tobytes() for output in case.expected) for case in self.cases})


def _varied_input(tensor: TensorInfo, generator: np.random.Generator) -> Array:
    """Noise over part of the range. To a classifier, all noise over the whole range looks the same."""
    noise = random_input(tensor, generator)
    if noise.size < 2 or not (tensor.scale or tensor.dtype.kind == "f"):
        return noise
    level = float(generator.choice(noise.ravel()))
    return (level + (noise.astype(np.float64) - level) * generator.uniform(0.05, 1)).astype(tensor.dtype)


def _rounds_computed_floats(model: Model) -> bool:
    """Dynamic-range layers do. A last bit then moves a whole step, and two correct runtimes can end far apart."""
    for graph in model.subgraphs:
        for operation in graph.operations:
            node = graph.node(operation)
            if node.inputs and node.input.is_float and not node.input.is_constant:
                has_integer_weights = any(each.is_quantized and each.is_constant for each in node.inputs[1:])
                if has_integer_weights or (
                    any(each.is_quantized for each in node.outputs) and operation.inputs[0] not in graph.inputs
                ):
                    return True
    return False


def make_subject(model: str | Path | Model, count: int | None = None, seed: int = 0) -> Subject:
    """`count` distinct inputs: by default from 8 for a large model to 256 for a small one."""
    if isinstance(model, Model):
        name, source = model.main.name or "model", model
    else:
        name, source = Path(model).stem, Path(model).read_bytes()
        model = Model.from_tflite(source)
    if count is None:
        elements = sum(abs(tensor.size) for tensor in specialize(model).main.tensors)
        count = min(max(_REFERENCE_BUDGET // max(elements, 1), 8), 256)
    tensors = [TensorInfo.of(model.main.tensors[index]) for index in model.main.inputs]
    generator = np.random.default_rng(seed)
    inputs = ([_varied_input(tensor, generator) for tensor in tensors] for _ in range(count))
    if _rounds_computed_floats(model):
        return Subject(name, source, [Case(arrays, []) for arrays in inputs], "idle")
    return Subject(name, source, [Case(arrays, evaluate(model, arrays)) for arrays in inputs])
