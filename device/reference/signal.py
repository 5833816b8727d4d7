"""Fourier transforms and the parts of complex numbers."""

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations import signal as kinds
from .registry import reference

_PARTS = {kinds.ComplexAbs: np.abs, kinds.Real: np.real, kinds.Imag: np.imag}


@reference(kinds.Rfft2D)
def rfft2d(node: Node[kinds.Rfft2D], x: Array) -> Array:
    return np.fft.rfft2(x.astype(np.float64), node.kind.lengths)


@reference(*_PARTS)
def complex_part(node: Node[kinds.ComplexPart], x: Array) -> Array:
    return _PARTS[type(node.kind)](x)
