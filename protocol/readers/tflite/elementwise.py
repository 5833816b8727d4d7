"""Arithmetic, comparisons, functions of one element, activations and conversions."""

import tflite

from ...graph import KINDS, Operation
from ...operations import binary, unary
from .registry import builtin
from .source import SourceOperator, fused_activation

_WITHOUT_OPTIONS = (
    *(binary.FloorDiv, binary.FloorMod, binary.Pow, binary.Atan2, binary.SquaredDifference, binary.Prelu, binary.AddN),
    *(binary.Maximum, binary.Minimum, binary.Select, binary.SelectV2),
    *(binary.Equal, binary.NotEqual, binary.Greater, binary.GreaterEqual, binary.Less, binary.LessEqual),
    *(binary.LogicalAnd, binary.LogicalOr, binary.BitwiseXor, binary.RightShift, unary.LogicalNot),
    *(unary.Abs, unary.Neg, unary.Sign, unary.Floor, unary.Ceil, unary.Round, unary.Square, unary.Sqrt, unary.Rsqrt),
    *(unary.Exp, unary.Log, unary.Sin, unary.Cos, unary.Logistic, unary.Tanh, unary.Elu, unary.HardSwish),
    *(unary.Relu, unary.Relu6, unary.ReluN1To1, unary.Relu0To1, unary.Quantize, unary.Dequantize, unary.Cast),
)


@builtin(*(kind.name for kind in _WITHOUT_OPTIONS))
def without_options(source: SourceOperator) -> Operation:
    return source.operation(KINDS[source.name]())


@builtin("ADD", "SUB")
def _additive(source: SourceOperator) -> Operation:
    if source.name == "ADD":
        kind, options = binary.Add, source.options(tflite.AddOptions)
    else:
        kind, options = binary.Sub, source.options(tflite.SubOptions)
    return source.operation(kind(fused_activation(options.FusedActivationFunction()), options.PotScaleInt16()))


@builtin("MUL")
def _mul(source: SourceOperator) -> Operation:
    return source.operation(binary.Mul(fused_activation(source.options(tflite.MulOptions).FusedActivationFunction())))


@builtin("DIV")
def _div(source: SourceOperator) -> Operation:
    return source.operation(binary.Div(fused_activation(source.options(tflite.DivOptions).FusedActivationFunction())))


@builtin("LEAKY_RELU")
def _leaky_relu(source: SourceOperator) -> Operation:
    return source.operation(unary.LeakyRelu(source.options(tflite.LeakyReluOptions).Alpha()))


@builtin("GELU")
def _gelu(source: SourceOperator) -> Operation:
    return source.operation(unary.Gelu(source.options(tflite.GeluOptions).Approximate()))


@builtin("FAKE_QUANT")
def _fake_quant(source: SourceOperator) -> Operation:
    options = source.options(tflite.FakeQuantOptions)
    return source.operation(unary.FakeQuant(options.Min(), options.Max(), options.NumBits(), options.NarrowRange()))
