"""Recurrent layers other than the LSTM, and what all of them share. State is passed in and out like any tensor."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from attrs import field, frozen

from ..graph import UNKNOWN, Activation, Kind, Node, Shape, Tensor
from ..graph.kind import flag, integer, kind
from ..graph.quantized import activation
from ..status import require
from .checks import require_shape
from .scaling import Multiplier
from .typed import FLOATS, require_scaled, require_type

T = TypeVar("T")


def optional_inputs(node: Node[Any]) -> list[Tensor | None]:
    return [node.optional(position) for position in range(node.kind.max_inputs)]


def float32_multiplier(first: float, second: float, divisor: float) -> Multiplier:
    with np.errstate(all="ignore"):
        return Multiplier.of(float(np.float32(first) * np.float32(second) / np.float32(divisor)))


def require_weights(weights: Tensor | None, x: Tensor, role: str, integer_type: str = "int8") -> None:
    """Weights for float32 may have 8 bits. Old converters call those uint8, though the bytes are signed."""
    if weights is None:
        return
    hybrid = ("int8", "uint8") if x.dtype == np.float32 else ()
    require_type(weights, (x.dtype.name, *hybrid) if x.is_float else (integer_type,), role)
    if not weights.is_float:
        require_scaled(weights, role)


@frozen
class Recurrent(Kind):
    """A layer whose x is [batch, features] for one step, or has a time axis before or after the batch."""

    activation: Activation = field(default=Activation.TANH, converter=activation)
    time_major: bool = field(default=True, converter=flag)
    backward: bool = False
    """Run from the last step to the first, storing each result at its own time."""
    asymmetric_inputs: bool = field(default=False, converter=flag)
    """With 8-bit weights, whether a float row is quantised with a zero point."""

    def sources(self, x: T, aux: T | None, aux_weights: T | None) -> tuple[T, T | None]:
        """The main and the auxiliary sequence. One with no weights of its own is the backward layer's main one."""
        if aux is None or aux_weights is not None:
            return x, aux
        return aux if self.backward else x, None

    def batch(self, x: Tensor, aux: Tensor | None) -> int:
        require(x.rank in (2, 3), f"the input must have rank 2 or 3, not {x.rank}")
        require_shape(aux, (*x.shape[:-1], UNKNOWN), "auxiliary input")
        return x.shape[1] if x.rank == 3 and self.time_major else x.shape[0]


@kind("RNN")
class Rnn(Recurrent):
    """Inputs: x, weights, recurrent weights, bias, state, [auxiliary x, its weights]. Outputs: y, the next state."""

    required_inputs: ClassVar[int] = 5
    max_inputs: ClassVar[int | None] = 7
    output_count: ClassVar[int | None] = 2

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, FLOATS, "input")
        for role, position in (("weights", 1), ("recurrent weights", 2), ("auxiliary weights", 6)):
            require_weights(node.optional(position), node.input, role)
        others = {"bias": node.inputs[3], "state": node.inputs[4], "auxiliary input": node.optional(5)}
        for role, tensor in (others | {"output": node.output, "next state": node.outputs[1]}).items():
            require_type(tensor or node.input, (node.input.dtype.name,), role)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        _, weights, recurrent, bias, state = node.inputs[:5]
        x, aux = self.sources(node.input, node.optional(5), node.optional(6))
        batch = self.batch(x, aux)
        require_shape(weights, (UNKNOWN, x.shape[-1]), "weights")
        units = weights.shape[0]
        require_shape(recurrent, (units, units), "recurrent weights")
        require_shape(bias, (units,), "bias")
        require_shape(state, (batch, units), "state")
        if aux:
            require_shape(node.inputs[6], (units, aux.shape[-1]), "auxiliary weights")
        return [(*x.shape[:-1], units), state.shape]


@kind("UNIDIRECTIONAL_SEQUENCE_RNN")
class UnidirectionalSequenceRnn(Rnn):
    pass


@kind("SVDF")
class Svdf(Kind):
    """Inputs: x, feature weights, time weights, bias or none, state. Outputs: y, the next state."""

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 5
    output_count: ClassVar[int | None] = 2

    rank: int = field(default=1, converter=integer)
    activation: Activation = field(default=Activation.NONE, converter=activation)
    """The integer form only clamps to the output's range, as LiteRT's does."""
    asymmetric_inputs: bool = field(default=False, converter=flag)
    stores_shifted: bool = False
    """NNAPI shifts the memory after a step, leaving a free last slot; TFLite shifts it before."""

    def check(self, node: Node[Any]) -> None:
        require(node.optional(4), "input 4 is required, but was omitted")
        x, features, times, _, state = node.inputs
        require_type(x, (*FLOATS, "int8"), "input")
        require_weights(features, x, "feature weights")
        require_weights(times, x, "time weights", integer_type="int16")
        own = x.dtype.name
        if bias := node.optional(3):
            require_type(bias, (own if x.is_float else "int32",), "bias")
        for role, tensor in (("input", x), ("output", node.output), ("state", state), ("next state", node.outputs[1])):
            require_type(tensor, (own if x.is_float or "state" not in role else "int16",), role)
            if not x.is_float:
                require_scaled(tensor, role)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        x, features, times, _, state = node.inputs
        require_shape(x, (UNKNOWN, UNKNOWN), "input")
        require_shape(features, (UNKNOWN, x.shape[1]), "feature weights")
        filters = features.shape[0]
        require(self.rank > 0 and filters % self.rank == 0, f"rank {self.rank} must divide the {filters} filters")
        require_shape(times, (filters, UNKNOWN), "time weights")
        require(times.shape[1] > 0, "the memory must have at least one slot")
        require_shape(node.optional(3), (filters // self.rank,), "bias")
        require_shape(state, (x.shape[0], times.size), "state")
        if not x.is_float:
            self.multipliers(node)
        return [(x.shape[0], filters // self.rank), state.shape]

    def multipliers(self, node: Node[Any]) -> tuple[Multiplier, Multiplier]:
        """The integer form's rescaling of features to the state, and of the filtered state to the output."""
        x, features, times, _, state = node.inputs
        return (
            float32_multiplier(x.scale, features.scale, state.scale),
            float32_multiplier(state.scale, times.scale, node.output.scale),
        )
