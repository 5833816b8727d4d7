"""The one graph that both readers produce and everything else consumes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from .kind import Kind, Node
from .tensor import ABSENT, Tensor

OMITTED = -1
"""In `Operation.inputs`, an optional input that was left out."""


@frozen(eq=False)
class Operation:
    kind: Kind
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    deferred: Mapping[str, tuple[int, ...]] = field(factory=dict)
    """Attributes whose value arrives at run time: the tensor that holds each, or one scalar tensor for each element."""
    index: int = 0
    """Position in the source's subgraph. A reader may turn one source operation into several that share it."""
    source_type: str = ""
    """What the source calls the operation, where that differs from the kind's name."""

    @property
    def type(self) -> str:
        return self.source_type or self.kind.name

    @property
    def reads(self) -> tuple[int, ...]:
        """Every tensor that must exist before the operation can run."""
        parameters = (tensor for tensors in self.deferred.values() for tensor in tensors)
        return (*(tensor for tensor in self.inputs if tensor != OMITTED), *parameters)


@frozen
class State:
    """A value carried from one step of a session to the next, as three tensors of the subgraph."""

    current: int
    next: int
    initial: int
    """Depends on constants alone."""


@frozen(eq=False)
class Subgraph:
    """Operations in executable order. Each tensor is written once; a .tflite file's tensors keep their indexes."""

    tensors: tuple[Tensor, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    state: tuple[State, ...] = ()
    name: str = ""

    @property
    def sources(self) -> tuple[int, ...]:
        """What a run is given: the inputs, then the state."""
        return self.inputs + tuple(state.current for state in self.state)

    @property
    def results(self) -> tuple[int, ...]:
        """What a run yields: the outputs, then the next state."""
        return self.outputs + tuple(state.next for state in self.state)

    def node(self, operation: Operation) -> Node[Any]:
        return Node(
            operation.kind,
            tuple(ABSENT if tensor == OMITTED else self.tensors[tensor] for tensor in operation.inputs),
            tuple(self.tensors[tensor] for tensor in operation.outputs),
            operation,
        )


@frozen
class Signature:
    """A named way into a model: a subgraph, and names for its input and output tensors."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@frozen(eq=False)
class Model:
    subgraphs: tuple[Subgraph, ...]
    entry: int = 0
    """The subgraph that an execution runs."""
    signatures: Mapping[str, Signature] = field(factory=dict)
    relaxed: bool = False
    """Whether float32 may be computed with the range and precision of float16."""
    format: str = "python"
    """Where the model came from: "tflite", "nnapi" or "python"."""

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[self.entry]

    @staticmethod
    def from_tflite(content: bytes, signature: str | None = None) -> Model:
        from ..readers.tflite import read_tflite  # the readers import this module

        return read_tflite(content, signature)

    @staticmethod
    def from_nnapi(mapping: Mapping[str, Any]) -> Model:
        from ..readers.nnapi import read_nnapi

        return read_nnapi(mapping)
