"""Softmax and the normalisations."""

import tflite

from ...graph import Operation
from ...operations import normalization
from ...status import require
from .elementwise import without_options
from .registry import builtin
from .source import SourceOperator

builtin(normalization.LogSoftmax.name)(without_options)


@builtin("SOFTMAX")
def _softmax(source: SourceOperator) -> Operation:
    return source.operation(normalization.Softmax(source.options(tflite.SoftmaxOptions).Beta()))


@builtin("L2_NORMALIZATION")
def _l2_normalization(source: SourceOperator) -> Operation:
    code = source.options(tflite.L2NormOptions).FusedActivationFunction()
    require(code == tflite.ActivationFunctionType.NONE, f"the fused activation must be NONE, got code {code}")
    return source.operation(normalization.L2Normalization())


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(source: SourceOperator) -> Operation:
    options = source.options(tflite.LocalResponseNormalizationOptions)
    kind = normalization.LocalResponseNormalization(options.Radius(), options.Bias(), options.Alpha(), options.Beta())
    return source.operation(kind)
