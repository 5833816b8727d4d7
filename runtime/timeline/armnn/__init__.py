"""Arm NN's binary timeline stream."""

from .reader import read_armnn
from .writer import write_armnn

__all__ = ["read_armnn", "write_armnn"]
