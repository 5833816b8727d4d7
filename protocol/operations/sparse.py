"""Sparse constants."""

from typing import Any

from ..graph import Kind, Node
from ..graph.kind import kind
from ..status import require


@kind("DENSIFY")
class Densify(Kind):
    """A copy: the reader has already filled in the sparse constant's zeros."""

    def check(self, node: Node[Any]) -> None:
        source, output = node.input.dtype, node.output.dtype
        require(source == output, f"the output must be {source} like the input, got {output}")
