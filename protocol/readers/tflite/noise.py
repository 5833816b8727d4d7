"""Tensors of random numbers."""

import tflite

from ...graph import Operation
from ...operations.noise import RandomStandardNormal, RandomUniform
from .registry import builtin
from .source import SourceOperator


@builtin("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def _noise(source: SourceOperator) -> Operation:
    options = source.options(tflite.RandomOptions)
    kind = RandomUniform if source.name == RandomUniform.name else RandomStandardNormal
    return source.operation(kind(seeds=(options.Seed(), options.Seed2())), shape=0)
