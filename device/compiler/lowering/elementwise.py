"""Rules for element-wise operations."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ....protocol.graph import Activation, Kind, Node
from ....protocol.operations import binary, unary
from ....protocol.operations.typed import is_scaled
from .. import functions
from ..arithmetic import rescale, round_half_away
from ..expressions import UNLIMITED
from ..ir import F32, F64, I32, Value, element_type
from ..kernel import Kernel
from ..lanes import lane_type
from ..views import View, stored_offset, stored_zero, to_stored
from .context import BYTE_VALUES, Lowering, look_up
from .rules import is_float, lowers, stored_limits
from .tables import linear_form, tabulate, tabulate_pairs

_ARITHMETIC: dict[type[Kind], Callable[..., Value]] = {
    binary.Add: operator.add,
    binary.Sub: operator.sub,
    binary.Mul: operator.mul,
    binary.AddN: lambda *terms: functools.reduce(operator.add, terms),
    binary.Maximum: lambda a, b: b.differs(b).select(b, a.maximum(b)),
    binary.Minimum: lambda a, b: b.differs(b).select(b, a.minimum(b)),
    binary.SquaredDifference: lambda a, b: (a - b) * (a - b),
    unary.Abs: Value.__abs__,
    unary.Neg: Value.__neg__,
    unary.Square: lambda x: x * x,
}
"""The same for floats and for integers that are not quantised."""

_REAL: dict[type[Kind], Callable[..., Value]] = {
    binary.Div: lambda kind, a, b: a / b,
    binary.Prelu: lambda kind, x, alpha: (x >= 0).select(x, x * alpha),
    unary.Floor: lambda kind, x: x.intrinsic("floor"),
    unary.Ceil: lambda kind, x: x.intrinsic("ceil"),
    unary.Round: lambda kind, x: x.intrinsic("rint"),
    unary.Sqrt: lambda kind, x: x.intrinsic("sqrt"),
    unary.Rsqrt: lambda kind, x: 1 / x.intrinsic("sqrt"),
    unary.Exp: lambda kind, x: functions.exp(x),
    unary.Log: lambda kind, x: functions.log(x),
    unary.Logistic: lambda kind, x: functions.logistic(x),
    unary.Tanh: lambda kind, x: functions.tanh(x),
    unary.Elu: lambda kind, x: functions.elu(x, kind.alpha),
    unary.Gelu: lambda kind, x: functions.gelu(x, kind.approximate),
    unary.LeakyRelu: lambda kind, x: (x > 0).select(x, x * kind.alpha),
    unary.HardSwish: lambda kind, x: x * x.multiply_add(1 / 6, 0.5).clamp(0, 1),
    **dict.fromkeys((unary.Relu, unary.Relu6, unary.ReluN1To1, unary.Relu0To1), lambda kind, x: x.clamp(*kind.limits)),
}

_PREDICATES: dict[type[Kind], Callable[..., Value]] = {
    binary.Equal: Value.equals,
    binary.NotEqual: Value.differs,
    binary.Greater: operator.gt,
    binary.GreaterEqual: operator.ge,
    binary.Less: operator.lt,
    binary.LessEqual: operator.le,
    binary.LogicalAnd: lambda a, b: a.differs(0) & b.differs(0),
    binary.LogicalOr: lambda a, b: (a | b).differs(0),
    unary.LogicalNot: lambda x: x.equals(0),
}

_TOTAL = (binary.Additive, binary.Mul, binary.Maximum, binary.Minimum, binary.SquaredDifference, binary.Prelu)
"""Binary operations that have a result for every pair of bytes."""


def _apply(lowering: Lowering, node: Node[Any], function: Callable[..., Value], limits: Any = None) -> View:
    limits = limits or stored_limits(node.output, getattr(node.kind, "activation", Activation.NONE))
    return lowering.map(node.output.dtype, function, *map(lowering.view, node.inputs), limits=limits)


def _is_plain(node: Node[Any]) -> bool:
    return not any(is_scaled(tensor) for tensor in (*node.inputs, node.output))


def _on_bytes(node: Node[Any]) -> bool:
    return all(tensor.dtype in (np.uint8, np.int8) for tensor in node.inputs)


def _constant_of(node: Node[Any], position: int) -> Any:
    """The one value that an operand holds everywhere, if it is known and does not widen the other operand."""
    data = node.inputs[position].data
    if data is None or node.inputs[1 - position].shape != node.output.shape or (data != data.flat[0]).any():
        return None
    return data.flat[0]


@lowers(*_ARITHMETIC, when=lambda node: _is_plain(node) and node.output.dtype.itemsize >= 4)
def _arithmetic(lowering: Lowering, node: Node[Any]) -> View:
    return _apply(lowering, node, lambda kernel, *operands: _ARITHMETIC[type(node.kind)](*operands))


@lowers(*_REAL, when=is_float)
def _real(lowering: Lowering, node: Node[Any]) -> View:
    return _apply(lowering, node, lambda kernel, *operands: _REAL[type(node.kind)](node.kind, *operands))


@lowers(*_PREDICATES, when=_is_plain)
def _predicate(lowering: Lowering, node: Node[Any]) -> View:
    predicate = _PREDICATES[type(node.kind)]
    return _apply(lowering, node, lambda kernel, *operands: predicate(*operands).convert(I32, unsigned=True), UNLIMITED)


@lowers(
    binary.SelectV2,
    when=lambda node: (
        not (node.kind.requantize and is_scaled(node.output))
        and (type(node.kind) is binary.SelectV2 or all(tensor.shape == node.output.shape for tensor in node.inputs))
    ),
)
def _select(lowering: Lowering, node: Node[Any]) -> View:
    return _apply(lowering, node, lambda kernel, condition, a, b: condition.differs(0).select(a, b), UNLIMITED)


@lowers(binary.Pow, when=lambda node: is_float(node) and _constant_of(node, 1) in (1, 2, 3, 4))
def _small_power(lowering: Lowering, node: Node[binary.Pow]) -> View:
    count = int(_constant_of(node, 1))
    return lowering.map(
        np.float32, lambda kernel, x: functools.reduce(operator.mul, [x] * count), lowering.view(node.input)
    )


@lowers(
    binary.FloorDiv,
    binary.FloorMod,
    when=lambda node: node.output.dtype == np.int32 and (_constant_of(node, 1) or 0) > 0,
)
def _divide_by_constant(lowering: Lowering, node: Node[Any]) -> View:
    divisor = int(_constant_of(node, 1))

    def divide(kernel: Kernel, x: Value) -> Value:
        quotient = ((x ^ x >> 31) // divisor) ^ x >> 31
        return quotient if isinstance(node.kind, binary.FloorDiv) else x - quotient * divisor

    return lowering.map(np.int32, divide, lowering.view(node.input))


@lowers(unary.Dequantize, when=lambda node: node.kind.is_uniform(node) and not node.input.is_float)
def _dequantize(lowering: Lowering, node: Node[unary.Dequantize]) -> View:
    return _apply(lowering, node, lambda kernel, x: (x - stored_zero(node.input)).convert(F32) * node.input.scale)


@lowers(unary.Quantize, when=lambda n: n.kind.is_uniform(n) and n.input.is_float and n.output.dtype.itemsize <= 2)
def _quantize(lowering: Lowering, node: Node[unary.Quantize]) -> View:
    def quantize(kernel: Kernel, x: Value) -> Value:
        return round_half_away(x.differs(x).select(0, x / node.output.scale)) + stored_zero(node.output)

    return _apply(lowering, node, quantize)


@lowers(unary.Cast, when=lambda node: not (node.input.is_float and node.output.dtype == np.int64))
def _cast(lowering: Lowering, node: Node[unary.Cast]) -> View:
    source, target = node.input, node.output
    lanes = lane_type(target.dtype)

    def cast(kernel: Kernel, x: Value) -> Value:
        x -= stored_offset(source)
        if target.dtype == np.bool_ or source.dtype == np.bool_:
            x = x.differs(0).convert(I32, unsigned=True)
        elif not target.is_float and (source.is_float or node.kind.saturate):
            limits = np.iinfo(target.dtype)
            if source.is_float:
                x = x.differs(x).select(0, x).convert(F64).clamp(limits.min, limits.max)
            elif limits.bits < x.type.bits:
                x = x.clamp(limits.min, limits.max)
        elif not target.is_float:
            x = x.convert(element_type(target.dtype)).convert(lanes, unsigned=target.dtype.kind == "u")
        return x.convert(lanes) + stored_offset(target)

    return _apply(lowering, node, cast, UNLIMITED)


def _through_table(lowering: Lowering, view: View, table: Any) -> View:
    if view.dtype == table.dtype == np.uint8:
        return lowering.translate(view, table)
    entries = View.constant(table)
    return lowering.map(table.dtype, lambda kernel, x: look_up(kernel, entries, x), view)


@lowers(unary.Unary, when=lambda node: node.input.dtype.itemsize <= 2 and node.kind.is_uniform(node))
def _unary_table(lowering: Lowering, node: Node[unary.Unary]) -> View:
    view = lowering.view(node.input)
    return _through_table(lowering, view, tabulate(node, [np.arange(256**view.dtype.itemsize).astype(view.dtype)]))


def _as_unary_table(lowering: Lowering, node: Node[Any]) -> View | None:
    """If both operands are functions of the same bytes, or one is a constant."""
    roots, tables = set(), []
    for position, tensor in enumerate(node.inputs):
        if (constant := _constant_of(node, position)) is not None and not node.inputs[1 - position].is_constant:
            tables.append(to_stored(np.array([constant])))
        else:
            root, table = lowering.origin(lowering.view(tensor))
            roots.add(root)
            tables.append(table)
    return _through_table(lowering, roots.pop(), tabulate(node, tables)) if len(roots) == 1 else None


def _as_linear_form(lowering: Lowering, node: Node[Any]) -> View | None:
    first, second = (tensor.scale / node.output.scale for tensor in node.inputs)
    table = tabulate_pairs(node)
    form = linear_form(table, first, second if isinstance(node.kind, binary.Add) else -second)
    if form is None:
        return None
    p, q, c, shift = form
    return _apply(
        lowering, node, lambda kernel, a, b: (a * p + c + b * q) >> shift, (int(table.min()), int(table.max()))
    )


def _scaled(lowering: Lowering, node: Node[Any]) -> View:
    """The arithmetic of the reference, step by step."""
    kind, zero = node.kind, stored_zero(node.output)
    limits = stored_limits(node.output, getattr(kind, "activation", Activation.NONE))

    def compute(kernel: Kernel, a: Value, b: Value) -> Value:
        a, b = a - stored_zero(node.inputs[0]), b - stored_zero(node.inputs[1])
        if isinstance(kind, binary.Mul):
            return rescale(kernel, a * b, kind.multiplier(node), zero, limits)
        if isinstance(kind, binary.Prelu):
            positive, negative = kind.multipliers(node)
            return (a >= 0).select(
                rescale(kernel, a, positive, zero, (zero, limits[1])), rescale(kernel, a * b, negative, zero, limits)
            )
        scale = kind.common_scale(node)
        a, b = rescale(kernel, a << scale.left_shift, scale.first), rescale(kernel, b << scale.left_shift, scale.second)
        return rescale(kernel, _ARITHMETIC[type(kind)](a, b), scale.output, zero, limits)

    return _apply(lowering, node, compute)


def _has_scaled_form(node: Node[Any]) -> bool:
    if isinstance(node.kind, binary.Additive) and is_scaled(node.output) and node.kind.right_shifts(node):
        return False
    return is_scaled(node.output) and not isinstance(node.kind, binary.Choosing)


@lowers(*_TOTAL, binary.Comparison, when=_on_bytes)
def _on_two_bytes(lowering: Lowering, node: Node[Any]) -> View:
    if view := _as_unary_table(lowering, node):
        return view
    if isinstance(node.kind, binary.Additive) and is_scaled(node.output) and (view := _as_linear_form(lowering, node)):
        return view
    if _has_scaled_form(node):
        return _scaled(lowering, node)
    table = tabulate_pairs(node)
    if isinstance(node.kind, binary.Choosing):
        larger = isinstance(node.kind, binary.Maximum)
        if (table == (np.maximum if larger else np.minimum).outer(BYTE_VALUES, BYTE_VALUES)).all():
            return _apply(lowering, node, lambda kernel, a, b: a.maximum(b) if larger else a.minimum(b), UNLIMITED)
    entries = View.constant(table, np.int32)  # machines gather whole lanes, not bytes
    return _apply(lowering, node, lambda kernel, a, b: look_up(kernel, entries, (a << 8) + b), UNLIMITED)


lowers(*_TOTAL, when=lambda node: node.output.dtype == np.int16 and _has_scaled_form(node))(_scaled)
