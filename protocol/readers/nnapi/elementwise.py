"""Arithmetic, comparisons, functions of one element, activations and conversions."""

import numpy as np

from ...operations import binary, unary
from ...operations.typed import require_signed_unit_range, require_unit_range
from ...status import require
from .call import Call, reads
from .operands import BOOL8, FLOAT, I32, INT, PER_CHANNEL, QS8, QU8, QUANT8, REAL, S8, S16, SAME, U16

_ARITHMETIC = {"ADD": binary.Add, "SUB": binary.Sub, "MUL": binary.Mul, "DIV": binary.Div}
_EXTREMA = {"MAXIMUM": binary.Maximum, "MINIMUM": binary.Minimum}
_COMPARISONS = {
    kind.name: kind
    for kind in (binary.Equal, binary.NotEqual, binary.Greater, binary.GreaterEqual, binary.Less, binary.LessEqual)
}
_BINARY = {
    "POW": (binary.Pow, FLOAT),
    "PRELU": (binary.Prelu, FLOAT | QUANT8),
    "LOGICAL_AND": (binary.LogicalAnd, BOOL8),
    "LOGICAL_OR": (binary.LogicalOr, BOOL8),
}
_UNARY = {
    "ABS": (unary.Abs, FLOAT | I32, None),
    "NEG": (unary.Neg, FLOAT | I32, None),
    "FLOOR": (unary.Floor, FLOAT, 4),
    "EXP": (unary.Exp, FLOAT, None),
    "LOG": (unary.Log, FLOAT, None),
    "SIN": (unary.Sin, FLOAT, None),
    "SQRT": (unary.Sqrt, FLOAT, None),
    "RSQRT": (unary.Rsqrt, FLOAT | QUANT8, None),
    "HARD_SWISH": (unary.HardSwish, FLOAT | QUANT8, None),
    "LOGICAL_NOT": (unary.LogicalNot, BOOL8, None),
}
_CLAMPS = {"RELU": unary.Relu, "RELU1": unary.ReluN1To1, "RELU6": unary.Relu6}
_SIGMOIDS = {"LOGISTIC": (unary.Logistic, require_unit_range), "TANH": (unary.Tanh, require_signed_unit_range)}


@reads(*_ARITHMETIC)
def _arithmetic(op: Call) -> None:
    divides = op.name == "DIV"
    op.expect(FLOAT | I32 if divides else FLOAT | I32 | QUANT8, SAME, INT, max_rank=4)
    require(op[1].tensor.rank <= 4, f"input 1 must have rank 4 or less, got {op[1].tensor.rank}")
    if op[0].type is I32 and op[2].tensor.is_constant:
        require(op[2].tensor.value == 0, f"TENSOR_INT32 needs activation 0, got {op[2].tensor.value}")
    if op.name == "MUL" and op[0].type in QUANT8:
        product, scale = np.float32(op[0].tensor.scale * op[1].tensor.scale), op.outputs[0].tensor.scale
        require(scale > product, f"the output's scale must exceed the product of the inputs', {product}; got {scale}")
    op.emit(_ARITHMETIC[op.name], op[0], op[1], activation=op[2], floors=divides or None)


@reads(*_EXTREMA)
def _extremum(op: Call) -> None:
    op.expect(FLOAT | I32 | QUANT8, SAME)
    op.emit(_EXTREMA[op.name], op[0], op[1], requantize=True)


@reads(*_COMPARISONS)
def _comparison(op: Call) -> None:
    op.expect(FLOAT | I32 | QUANT8 | BOOL8, SAME, outputs=(BOOL8,))
    op.emit(_COMPARISONS[op.name], op[0], op[1], real_values=True)


@reads(*_BINARY)
def _binary(op: Call) -> None:
    kind, types = _BINARY[op.name]
    op.expect(types, SAME)
    op.emit(kind, op[0], op[1])


@reads("SELECT")
def _select(op: Call) -> None:
    op.expect(BOOL8, FLOAT | I32 | QUANT8, SAME, main=1)
    op.emit(binary.Select, op[0], op[1], op[2], requantize=True, equal_shapes=True)


@reads(*_UNARY)
def _unary(op: Call) -> None:
    kind, types, max_rank = _UNARY[op.name]
    op.expect(types, max_rank=max_rank)
    op.emit(kind, op[0])


@reads(*_CLAMPS)
def _clamp(op: Call) -> None:
    op.expect(FLOAT | QUANT8, max_rank=4)
    op.keeps_quantization()
    op.emit(_CLAMPS[op.name], op[0])


@reads(*_SIGMOIDS)
def _sigmoid(op: Call) -> None:
    kind, require_range = _SIGMOIDS[op.name]
    op.expect(FLOAT | QUANT8, max_rank=4)
    require_range(op.outputs[0].tensor)
    op.emit(kind, op[0])


@reads("ELU")
def _elu(op: Call) -> None:
    op.expect(FLOAT, REAL)
    op.emit(unary.Elu, op[0], alpha=op[1])


@reads("QUANTIZE")
def _quantize(op: Call) -> None:
    op.expect(FLOAT, outputs=(QUANT8,))
    op.emit(unary.Quantize, op[0])


@reads("DEQUANTIZE")
def _dequantize(op: Call) -> None:
    op.expect(QUANT8 | S8 | PER_CHANNEL, outputs=(FLOAT,), max_rank=4)
    op.emit(unary.Dequantize, op[0])


@reads("CAST")
def _cast(op: Call) -> None:
    convertible, only_copied = FLOAT | I32 | QU8, BOOL8 | U16 | S16 | QS8 | S8
    op.expect(convertible | only_copied, outputs=(convertible if op[0].type in convertible else SAME,))
    op.emit(unary.Cast, op[0], saturate=True)
