"""Long short-term memory. A bidirectional layer is two of these, one of them `backward`.

Inputs, where the gates' order is input, forget, cell, output:

    0      x                          12-15  gate biases            20-23  layer-norm weights
    1-4    weights                    16     projection weights     24     auxiliary x
    5-8    recurrent weights          17     projection bias        25-28  auxiliary weights
    9-11   peepholes (none for cell)  18-19  hidden and cell state

Outputs: y, the next hidden state, the next cell state and, for NNAPI's LSTM, a scratch buffer of zeros.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from attrs import field

from ..graph import UNKNOWN, Kind, Node, Shape, Tensor
from ..graph.kind import integer, kind, real, reals
from ..status import require
from .checks import require_shape
from .recurrent import Recurrent, float32_multiplier, optional_inputs, require_weights
from .scaling import Multiplier
from .typed import FLOATS, require_scaled, require_type

T = TypeVar("T")

GATES = ("input", "forget", "cell", "output")
GATE_SCALE = 2.0**-12
"""Integer gates enter their activation with three integer bits."""


class Gate(NamedTuple, Generic[T]):
    weights: T
    recurrent: T
    """A vector stands for a diagonal matrix."""
    bias: T
    peephole: T | None
    norm: T | None
    aux_weights: T | None


class LstmOperands(NamedTuple, Generic[T]):
    """An LSTM's inputs by name: tensors or arrays."""

    x: T
    aux: T | None
    gates: dict[str, Gate[T]]
    """Without "input" if that gate is one minus the forget gate."""
    projection: T | None
    projection_bias: T | None
    hidden: T
    cell: T


class GateScaling(NamedTuple):
    """What brings each term of an integer gate to the gate's scale."""

    input: Multiplier
    recurrent: Multiplier
    peephole: Multiplier | None
    norm: Multiplier | None
    least_variance: int
    """Stands for a variance of zero in the layer norm."""


class LstmScaling(NamedTuple):
    """The constants of the form with 8-bit weights and activations and a 16-bit cell."""

    gates: dict[str, GateScaling]
    cell_exponent: int
    """The cell's scale is two to this power."""
    cell_clip: int
    """As stored; 0 for none."""
    hidden: Multiplier
    hidden_zero_point: int
    """Added after `hidden`, and taken off again by a projection."""
    projection: Multiplier | None
    projection_clip: int


@kind("LSTM")
class Lstm(Recurrent):
    """Float, float with 8-bit weights (hybrid), or integer. x has rank 2 for one step, or 3 for a sequence."""

    max_inputs: ClassVar[int | None] = 29
    output_count: ClassVar[int | None] = None

    cell_clip: float = field(default=0.0, converter=real)
    projection_clip: float = field(default=0.0, converter=real)
    gate_scales: tuple[float, ...] = field(default=(), converter=reals)
    """Integer form with layer norm: the scale of each gate before it is normalised."""
    hidden_scale: float = field(default=0.0, converter=real)
    """Integer form: the quantisation of the hidden state before any projection."""
    hidden_zero_point: int = field(default=0, converter=integer)

    def operands(self, inputs: Sequence[T | None]) -> LstmOperands[T]:
        given: list[Any] = [*inputs, *[None] * (29 - len(inputs))]
        peepholes = (given[9], given[10], None, given[11])
        gates = {
            name: Gate(given[1 + at], given[5 + at], given[12 + at], peepholes[at], given[20 + at], given[25 + at])
            for at, name in enumerate(GATES)
            if name != "input" or given[1] is not None
        }
        x, aux = self.sources(given[0], given[24], given[26])
        return LstmOperands(x, aux, gates, given[16], given[17], given[18], given[19])

    def tensors(self, node: Node[Any]) -> LstmOperands[Tensor]:
        return self.operands(optional_inputs(node))

    def check(self, node: Node[Any]) -> None:
        # Which optional inputs go together is left to `shapes`: a request may still omit some.
        for position in (2, 3, 4, 6, 7, 8, 13, 14, 15, 18, 19):
            require(node.optional(position), f"input {position} is required, but was omitted")
        require(len(node.outputs) in (3, 4), f"expected 3 or 4 outputs, got {len(node.outputs)}")
        lstm = self.tensors(node)
        require_type(node.input, (*FLOATS, "int8"), "input")
        own = (node.input.dtype.name,)
        wide, bias = (own, own) if node.input.is_float else (("int16",), ("int32",))
        for role, tensor, types in (
            ("auxiliary input", node.optional(24), own),
            ("hidden state", lstm.hidden, own),
            ("cell state", lstm.cell, wide),
            ("projection bias", lstm.projection_bias, bias),
            *((f"{name} gate's bias", gate.bias, bias) for name, gate in lstm.gates.items()),
            *((f"{name} gate's layer-norm weights", gate.norm, wide) for name, gate in lstm.gates.items()),
            *zip(("output", "next hidden state", "next cell state"), node.outputs, (own, own, wide), strict=False),
        ):
            if tensor is not None:
                require_type(tensor, types, role)
                if types[0] in ("int8", "int16"):
                    require_scaled(tensor, role)
        require_weights(lstm.projection, node.input, "projection weights")
        for name, gate in lstm.gates.items():
            require_weights(gate.weights, node.input, f"{name} gate's weights")
            require_weights(gate.recurrent, node.input, f"{name} gate's recurrent weights")
            require_weights(gate.aux_weights, node.input, f"{name} gate's auxiliary weights")
            require_weights(gate.peephole, node.input, f"{name} gate's peephole", integer_type="int16")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        _check_groups(optional_inputs(node))
        require(
            self.cell_clip >= 0 and self.projection_clip >= 0,
            f"clips cannot be negative, but are {self.cell_clip} and {self.projection_clip}",
        )
        lstm = self.tensors(node)
        batch = self.batch(lstm.x, lstm.aux)
        require_shape(lstm.gates["forget"].bias, (UNKNOWN,), "forget gate's bias")
        units = lstm.gates["forget"].bias.size
        require_shape(lstm.projection, (UNKNOWN, units), "projection weights")
        width = lstm.projection.shape[0] if lstm.projection else units
        require_shape(lstm.projection_bias, (width,), "projection bias")
        require_shape(lstm.hidden, (batch, width), "hidden state", flat=True)
        require_shape(lstm.cell, (batch, units), "cell state", flat=True)
        for name, gate in lstm.gates.items():
            require_shape(gate.weights, (units, lstm.x.shape[-1]), f"{name} gate's weights")
            diagonal = gate.recurrent.rank == 1 and gate.recurrent.is_float and width == units
            require_shape(gate.recurrent, (units,) if diagonal else (units, width), f"{name} gate's recurrent weights")
            if lstm.aux:
                require_shape(gate.aux_weights, (units, lstm.aux.shape[-1]), f"{name} gate's auxiliary weights")
            for role, vector in (("bias", gate.bias), ("peephole", gate.peephole), ("layer-norm weights", gate.norm)):
                require_shape(vector, (units,), f"{name} gate's {role}")
        if not node.input.is_float:
            require(lstm.aux is None, "an integer LSTM takes no auxiliary input")
            self.scaling(node)
        shapes = [(*lstm.x.shape[:-1], width), lstm.hidden.shape, lstm.cell.shape, (batch, len(lstm.gates) * units)]
        return shapes[: len(node.outputs)]

    def scaling(self, node: Node[Any]) -> LstmScaling:
        """The integer form's constants. LiteRT works them out in float32, and the results depend on that."""
        lstm = self.tensors(node)
        exponent = round(math.log2(lstm.cell.scale))
        require(
            -15 <= exponent <= -9 and abs(math.log2(lstm.cell.scale) - exponent) < 1e-3,
            f"the cell state's scale must be a power of two from 2**-15 to 2**-9, not {lstm.cell.scale}",
        )
        scales = self.gate_scales if lstm.gates["forget"].norm else (GATE_SCALE,) * 4
        require(len(scales) == 4, f"layer norm needs 4 gate scales, not {len(scales)}")
        require(self.hidden_scale > 0, f"the hidden scale must be positive, not {self.hidden_scale}")
        require(
            abs(self.hidden_zero_point) <= 128, f"the hidden zero point must fit int8, not {self.hidden_zero_point}"
        )
        gates = {}
        for name, gate in lstm.gates.items():
            scale = scales[GATES.index(name)]
            require(scale > 0, f"the {name} gate's scale must be positive, not {scale}")
            gates[name] = GateScaling(
                float32_multiplier(gate.weights.scale, lstm.x.scale, scale),
                float32_multiplier(gate.recurrent.scale, lstm.hidden.scale, scale),
                gate.peephole and float32_multiplier(gate.peephole.scale, 2.0**exponent, scale),
                gate.norm and Multiplier.of(gate.norm.scale / GATE_SCALE),
                max(1, int(np.float32(10000) * np.float32(gate.norm.scale))) if gate.norm else 1,
            )
        return LstmScaling(
            gates,
            exponent,
            _stored_clip(self.cell_clip, lstm.cell),
            float32_multiplier(2.0**-15, 2.0**-15, self.hidden_scale),
            -self.hidden_zero_point if lstm.projection else self.hidden_zero_point,
            lstm.projection and float32_multiplier(lstm.projection.scale, self.hidden_scale, lstm.hidden.scale),
            _stored_clip(self.projection_clip, node.output),
        )


@kind("UNIDIRECTIONAL_SEQUENCE_LSTM")
class UnidirectionalSequenceLstm(Lstm):
    pass


def _stored_clip(clip: float, tensor: Tensor) -> int:
    with np.errstate(over="ignore"):
        return int(min(np.float32(clip) / np.float32(tensor.scale), np.iinfo(tensor.dtype).max))


def _check_groups(inputs: Sequence[Tensor | None]) -> None:
    present = {position for position, tensor in enumerate(inputs) if tensor is not None}
    coupled = 1 not in present
    for what, of_input_gate, others in (
        ("the input gate's weights and bias", (), (1, 5, 12)),
        ("the peepholes", (9,), (10, 11)),
        ("the layer-norm weights", (20,), (21, 22, 23)),
        ("the auxiliary weights", (25,), (26, 27, 28)),
    ):
        group = others if coupled else of_input_gate + others
        count = len(present.intersection(group))
        require(count in (0, len(group)), f"{what} go together, but only {count} of {len(group)} are given")
    require(16 in present or 17 not in present, "a projection bias needs projection weights")


@kind("QUANTIZED_16BIT_LSTM")
class BasicLstm(Kind):
    """One step with one matrix, in float or with uint8 activations and a 16-bit cell of four integer bits.

    Inputs: x, hidden state, weights, bias, cell state. The matrix multiplies x and the hidden state joined, and its
    rows are the input, cell, forget and output gates. Outputs: the next hidden state, the next cell state and,
    optionally, the joined input and the gates.
    """

    required_inputs: ClassVar[int] = 5
    max_inputs: ClassVar[int | None] = 5
    output_count: ClassVar[int | None] = None

    ties_up: bool = True
    """LiteRT has only an optimised kernel for this, whose last rounding of the gates takes ties up, not outwards."""

    def check(self, node: Node[Any]) -> None:
        require(len(node.outputs) in (2, 4), f"expected 2 or 4 outputs, got {len(node.outputs)}")
        require_type(node.input, ("float32", "uint8"), "input")
        roles = ("input", "hidden state", "weights", "bias", "cell state")
        roles += ("output", "next cell state", "joined input", "gates")
        types = ("uint8", "uint8", "uint8", "int32", "int16", "uint8", "int16", "uint8", "int16")
        for role, tensor, name in zip(roles, node.inputs + node.outputs, types, strict=False):
            require_type(tensor, ("float32" if node.input.is_float else name,), role)
        if node.input.is_float:
            return
        for role, tensor, expected in (
            ("input", node.input, (2.0**-7, 128)),
            ("hidden state", node.inputs[1], (2.0**-7, 128)),
            ("output", node.output, (2.0**-7, 128)),
            ("cell state", node.inputs[4], (2.0**-11, 0)),
            ("next cell state", node.outputs[1], (2.0**-11, 0)),
        ):
            require(
                math.isclose(tensor.scale, expected[0], rel_tol=1e-3) and tensor.zero_point == expected[1],
                f"the {role}'s scale and zero point must be {expected}, not {(tensor.scale, tensor.zero_point)}",
            )
        self.multiplier(node)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        x, hidden, weights, bias, cell = node.inputs
        require_shape(x, (UNKNOWN, UNKNOWN), "input")
        require_shape(hidden, (x.shape[0], UNKNOWN), "hidden state")
        (batch, depth), units = x.shape, hidden.shape[1]
        require_shape(weights, (4 * units, depth + units), "weights")
        require_shape(bias, (4 * units,), "bias")
        require_shape(cell, hidden.shape, "cell state")
        return [hidden.shape, cell.shape, (batch, depth + units), (batch, 4 * units)][: len(node.outputs)]

    def multiplier(self, node: Node[Any]) -> Multiplier:
        return Multiplier.of(node.inputs[3].scale / GATE_SCALE)
