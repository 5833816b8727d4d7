"""Sparse constants."""

from ...protocol.graph import Array, Node
from ...protocol.operations.sparse import Densify
from .registry import reference


@reference(Densify)
def _densify(node: Node[Densify], dense: Array) -> Array:
    return dense
