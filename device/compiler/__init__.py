"""The kernel compiler: from a statically shaped graph to one native call.

lowering/   operations -> tasks on views of buffers; data movement becomes strides where it can
passes/     fusion, placement of buffers inside others, and running chains of layers in bands of rows
kernels/    each task's generator, written against vector/ (the instruction sets) and ir (the LLVM text)
assembly    equal kernels merged, weights packed, the arena planned, and the object file made
"""

from typing import Any

from ...protocol.graph import Node, Subgraph
from ..native import NativeProgram, resolve_isa
from .assembly import build_program
from .lowering import find_rule, lower
from .passes import optimize
from .vector import VECTORS

__all__ = ["can_compile", "compile_graph"]


def can_compile(node: Node[Any]) -> bool:
    return find_rule(node) is not None


def compile_graph(graph: Subgraph, isa: str | None) -> NativeProgram:
    """Every operation must be one that `can_compile` accepts."""
    vectors = VECTORS[resolve_isa(isa)]
    return build_program(graph, optimize(lower(graph, vectors)), vectors)
