"""Fourier transforms and the parts of complex numbers."""

from ...graph import Operation
from ...operations import signal
from .elementwise import without_options
from .registry import builtin
from .source import SourceOperator

builtin(signal.ComplexAbs.name, signal.Real.name, signal.Imag.name)(without_options)


@builtin("RFFT2D")
def _rfft2d(source: SourceOperator) -> Operation:
    return source.operation(signal.Rfft2D(), lengths=1)
