"""Operations that run other subgraphs or users' code. Their output shapes come from what they run."""

from collections.abc import Container, Sequence
from typing import Any, ClassVar

from attrs import evolve

from ..graph import Kind, Model, Node, Operation, Shape
from ..graph.kind import kind
from ..status import require


class Opaque(Kind):
    """An operation of which only the declaration is known."""

    required_inputs: ClassVar[int] = 0
    max_inputs: ClassVar[int | None] = None
    output_count: ClassVar[int | None] = None

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        return [output.shape for output in node.outputs]


class ControlFlow(Opaque):
    subgraph_fields: ClassVar[tuple[str, ...]]

    @property
    def subgraphs(self) -> tuple[int, ...]:
        """The subgraphs that it runs, as indexes in `Model.subgraphs`."""
        return tuple(getattr(self, name) for name in self.subgraph_fields)

    def with_subgraphs(self, *subgraphs: int) -> "ControlFlow":
        return evolve(self, **dict(zip(self.subgraph_fields, subgraphs, strict=True)))


@kind("IF")
class If(ControlFlow):
    """Inputs: the condition, then the arguments of whichever branch it picks."""

    required_inputs: ClassVar[int] = 1
    subgraph_fields: ClassVar[tuple[str, ...]] = ("then_subgraph", "else_subgraph")

    then_subgraph: int = 0
    else_subgraph: int = 0

    def check(self, node: Node[Any]) -> None:
        require(node.input.dtype == bool, f"the condition must be bool, not {node.input.describe()}")


@kind("WHILE")
class While(ControlFlow):
    """Both subgraphs take every input. The body's results replace the leading ones, of which the first are output."""

    subgraph_fields: ClassVar[tuple[str, ...]] = ("condition_subgraph", "body_subgraph")

    condition_subgraph: int = 0
    body_subgraph: int = 0


@kind("STABLEHLO_COMPOSITE")
class Composite(ControlFlow):
    """A named operation that comes with a subgraph to compute it."""

    subgraph_fields: ClassVar[tuple[str, ...]] = ("decomposition",)

    decomposition: int = 0


@kind("IDENTITY")
class Identity(Kind):
    """Gives a value a second tensor, where a result of a subgraph is one that already has its own."""

    def check(self, node: Node[Any]) -> None:
        require(node.input.dtype == node.output.dtype, f"expected {node.output.dtype}, got {node.input.dtype}")


@kind("CUSTOM")
class Custom(Opaque):
    """An operator that the user supplies as a function."""

    code: str = ""
    """The operator's name."""
    options: bytes = b""


def is_inlined(operation: Operation) -> bool:
    """Whether specialising took the operation out of a branch, loop or composite, whose index and type it bears."""
    return operation.source_type in (If.name, While.name, Composite.name) and operation.type != operation.kind.name


def reachable_subgraphs(model: Model) -> list[int]:
    """The entry and every subgraph that it can run."""
    found = [model.entry]
    seen = set(found)
    for index in found:
        for operation in model.subgraphs[index].operations:
            if isinstance(operation.kind, ControlFlow):
                fresh = [called for called in dict.fromkeys(operation.kind.subgraphs) if called not in seen]
                seen.update(fresh)
                found += fresh
    return found


def unregistered_custom_operators(model: Model, registered: Container[str]) -> list[str]:
    """Each use of a custom operator that has no function, by name and index."""
    return [
        f"{operation.kind.code} (operation {operation.index}{'' if index == model.entry else f' of subgraph {index}'})"
        for index in reachable_subgraphs(model)
        for operation in model.subgraphs[index].operations
        if isinstance(operation.kind, Custom) and operation.kind.code not in registered
    ]


def require_custom_operators(model: Model, registered: Container[str]) -> None:
    missing = unregistered_custom_operators(model, registered)
    require(not missing, f"no function is registered for these custom operators: {', '.join(missing)}")
