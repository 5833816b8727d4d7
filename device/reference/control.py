"""Branches, loops and custom operators need more than arrays, so the CPU's interpreter runs them itself."""

from ...protocol.graph import Array, Node
from ...protocol.operations.control import Identity
from .registry import reference


@reference(Identity)
def identity(node: Node[Identity], x: Array) -> Array:
    return x
