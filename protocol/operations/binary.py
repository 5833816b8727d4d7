"""Operations on corresponding elements of several tensors, which broadcast as in numpy."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from attrs import field, frozen

from ..graph import Activation, Node, Shape, Tensor
from ..graph.kind import flag, kind
from ..graph.quantized import activation as to_activation
from ..status import invalid, require
from .scaling import Multiplier
from .typed import BYTES, FLOATS, INDEXES, NARROW, Typed, is_scaled, require_scaled, require_type


def broadcast(tensors: Sequence[Tensor]) -> Shape:
    try:
        return np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        raise invalid(f"shapes {' and '.join(str(list(t.shape)) for t in tensors)} do not broadcast") from None


def require_equal_shapes(tensors: Sequence[Tensor]) -> None:
    for other in tensors[1:]:
        require(
            other.shape == tensors[0].shape, f"shapes {list(tensors[0].shape)} and {list(other.shape)} must be equal"
        )


class CommonScale(NamedTuple):
    """Two operands brought to one fine scale: each becomes `multiplier((stored - zero point) << left_shift)`."""

    left_shift: int
    first: Multiplier
    second: Multiplier
    output: Multiplier
    """From what the operation makes of the two to the output's scale."""


def _common_scale(node: Node[Any], left_shift: int, power: int) -> CommonScale:
    first, second = (tensor.scale for tensor in node.inputs)
    common = 2 * max(first, second)
    return CommonScale(
        left_shift,
        Multiplier.of(first / common),
        Multiplier.of(second / common),
        Multiplier.of(common**power / (2 ** (left_shift * power) * node.output.scale)),
    )


@frozen
class Binary(Typed):
    required_inputs = 2
    max_inputs = 2

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [broadcast(node.inputs)]


@frozen
class Arithmetic(Binary):
    """A quantised result gets the output's zero point, and is clamped to `activation.stored_limits(output)`."""

    types = (*FLOATS, *INDEXES, "int16")
    scaled_types = NARROW

    activation: Activation = field(default=Activation.NONE, converter=to_activation)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(self.activation <= Activation.RELU6, f"{self.activation.name} cannot be a fused activation")
        require(node.output.dtype.kind != "c" or not self.activation, "complex values cannot have an activation")
        return super().shapes(node)


@frozen
class Additive(Arithmetic):
    power_of_two: bool = field(default=False, converter=flag)
    """Whether int16 operands whose scales are all powers of two are shifted rather than rescaled."""

    def common_scale(self, node: Node[Any]) -> CommonScale:
        return _common_scale(node, 15 if node.output.dtype == np.int16 else 20, 1)

    def right_shifts(self, node: Node[Any]) -> tuple[int, int] | None:
        """For the power-of-two form, how far each operand is shifted; None where `common_scale` applies."""
        if not self.power_of_two or node.output.dtype != np.int16:
            return None
        logs = [math.log2(tensor.scale) for tensor in (*node.inputs, node.output)]
        if any(abs(log - round(log)) >= 1e-3 for log in logs):
            return None
        first, second = (round(logs[2]) - round(log) for log in logs[:2])
        return (first, second) if min(first, second) == 0 and max(first, second) < 16 else None


@kind("ADD")
class Add(Additive):
    pass


@kind("SUB")
class Sub(Additive):
    pass


@kind("MUL")
class Mul(Arithmetic):
    types = (*Arithmetic.types, "uint32", "complex64")

    def multiplier(self, node: Node[Any]) -> Multiplier:
        return Multiplier.of(node.inputs[0].scale * node.inputs[1].scale / node.output.scale)


@kind("DIV")
class Div(Arithmetic):
    types = (*FLOATS, "int32")

    floors: bool = field(default=False, converter=flag)
    """NNAPI's integer division: toward minus infinity, and 0 for a divisor of 0. TFLite's truncates, or fails."""

    def multiplier(self, node: Node[Any]) -> Multiplier:
        return Multiplier.of(node.inputs[0].scale / (node.inputs[1].scale * node.output.scale))


@kind("FLOOR_DIV")
class FloorDiv(Binary):
    types = (*FLOATS, "int8", "int16", *INDEXES)


@kind("FLOOR_MOD")
class FloorMod(Binary):
    types = FloorDiv.types


@kind("POW")
class Pow(Binary):
    types = (*FLOATS, "int32")


@kind("ATAN2")
class Atan2(Binary):
    types = (*FLOATS, "float64")


@frozen
class Choosing(Binary):
    """Each output element is one of the inputs' elements."""

    types = (*FLOATS, *NARROW, *INDEXES)

    requantize: bool = field(default=False, converter=flag)
    """Whether values are brought to the output's scale, as in NNAPI. TFLite takes the stored values as they are."""

    def check_types(self, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        super().check_types(inputs, output)
        if self.requantize and is_scaled(output):
            for tensor in inputs:
                require_scaled(tensor, "input")


@kind("MAXIMUM")
class Maximum(Choosing):
    pass


@kind("MINIMUM")
class Minimum(Choosing):
    pass


@kind("SELECT_V2")
class SelectV2(Choosing):
    """Inputs: a condition, the values where it is true, and those where it is false."""

    required_inputs = 3
    max_inputs = 3
    types = (*Choosing.types, "float64", "uint16", "uint32", "complex64", "bool")

    def check(self, node: Node[Any]) -> None:
        require_type(node.input, ("bool",), "condition")
        self.check_types(node.inputs[1:], node.output)


@kind("SELECT")
class Select(SelectV2):
    """Does not broadcast, except that the condition may be a scalar, or a vector that picks along the first axis."""

    equal_shapes: bool = field(default=False, converter=flag)
    """Whether even those exceptions are refused, as in NNAPI."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        condition, chosen, _ = node.inputs
        if self.equal_shapes:
            require_equal_shapes(node.inputs)
        elif all(tensor.size == 1 for tensor in node.inputs):
            return [node.output.shape if node.output.is_static and node.output.size == 1 else chosen.shape]
        require_equal_shapes(node.inputs[1:])
        if condition.shape not in ((), chosen.shape[:1]):
            require_equal_shapes(node.inputs)
        return [chosen.shape]


@kind("SQUARED_DIFFERENCE")
class SquaredDifference(Binary):
    types = (*FLOATS, "int32")
    scaled_types = ("int8",)

    def common_scale(self, node: Node[Any]) -> CommonScale:
        return _common_scale(node, 7, 2)


@kind("PRELU")
class Prelu(Binary):
    scaled_types = NARROW

    def check(self, node: Node[Any]) -> None:
        x, alpha = node.inputs
        if (x.dtype, alpha.dtype) == (np.int16, np.int8):  # as in any int16x8 model, the weights are int8
            self.check_types((x,), node.output)
            require_scaled(alpha, "alpha")
        else:
            super().check(node)

    def multipliers(self, node: Node[Any]) -> tuple[Multiplier, Multiplier]:
        """For x where it is not negative, and for x * alpha where it is."""
        x, alpha, output = (tensor.scale for tensor in (*node.inputs, node.output))
        return Multiplier.of(x / output), Multiplier.of(x * alpha / output)


@frozen
class Comparison(Binary):
    types = (*FLOATS, *NARROW, *INDEXES, "bool")
    output_types = ("bool",)
    LEFT_SHIFT: ClassVar[int] = 8

    real_values: bool = field(default=False, converter=flag)
    """Whether quantised operands are compared in float32, as in NNAPI. TFLite rounds them to 2**-LEFT_SHIFT."""

    def compares_stored(self, node: Node[Any]) -> bool:
        """Whether scales play no part. LiteRT ignores those of int16 operands, except to test for equality."""
        orders_int16 = node.input.dtype == np.int16 and not isinstance(self, Equal | NotEqual)
        return orders_int16 or not all(map(is_scaled, node.inputs))


@kind("EQUAL")
class Equal(Comparison):
    pass


@kind("NOT_EQUAL")
class NotEqual(Comparison):
    pass


@kind("GREATER")
class Greater(Comparison):
    pass


@kind("GREATER_EQUAL")
class GreaterEqual(Comparison):
    pass


@kind("LESS")
class Less(Comparison):
    pass


@kind("LESS_EQUAL")
class LessEqual(Comparison):
    pass


@kind("LOGICAL_AND")
class LogicalAnd(Binary):
    types = ("bool",)


@kind("LOGICAL_OR")
class LogicalOr(Binary):
    types = ("bool",)


@kind("BITWISE_XOR")
class BitwiseXor(Binary):
    types = (*BYTES, "int16", "uint16", "int32", "uint32")


@kind("RIGHT_SHIFT")
class RightShift(Binary):
    types = BitwiseXor.types


@kind("ADD_N")
class AddN(Typed):
    max_inputs = None
    types = (*FLOATS, "int32")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require(all(node.optional(i) for i in range(len(node.inputs))), "no input may be omitted")
        require_equal_shapes(node.inputs)
        return [node.input.shape]
