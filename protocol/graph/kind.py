"""What an operation is: typed attributes, and the rules for its operands and shapes.

A `Kind` holds an operation's attributes. A `Node` is a kind together with its tensors, which is all that the
reference, the kernels, the support rules and the cost model ever look at.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, dataclass_transform

import attrs
import numpy as np

from ..status import NNLoopError
from .tensor import ABSENT, Shape, Tensor

if TYPE_CHECKING:
    from .model import Operation


@attrs.frozen
class Kind:
    """Base of every operation. Attributes have defaults, so that one whose value arrives late can be left unset."""

    name: ClassVar[str]
    required_inputs: ClassVar[int] = 1
    """This many leading inputs must be present."""
    max_inputs: ClassVar[int | None] = 1
    output_count: ClassVar[int | None] = 1
    """None: `shapes` decides."""

    def check(self, node: Node[Any]) -> None:
        """Refuse wrong types and quantisation. Shapes and deferred attributes may still be unknown."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        """Refuse wrong shapes and attributes, and give each output's shape, with UNKNOWN where the data decides.

        Every input's shape and every attribute is known by now. Generated code trusts what passes.
        """
        return [node.input.shape]


K = TypeVar("K", bound=Kind, covariant=True)
KindClass = TypeVar("KindClass", bound=type[Kind])

KINDS: dict[str, type[Kind]] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(attrs.field,))
def kind(name: str) -> Callable[[KindClass], KindClass]:
    """Define an operation, under TFLite's name for it or else NNAPI's."""

    def define(cls: KindClass) -> KindClass:
        cls.name = name
        # Most kinds add no attribute, and making their methods anew would slow every start.
        adds = any(
            not str(hint).startswith(("ClassVar", "typing.ClassVar")) for hint in inspect.get_annotations(cls).values()
        )
        KINDS[name] = defined = attrs.frozen(cls) if adds else cls
        return defined

    return define


@attrs.frozen(eq=False)
class Node(Generic[K]):
    kind: K
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operation: Operation

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def optional(self, position: int) -> Tensor | None:
        present = position < len(self.inputs) and self.inputs[position] is not ABSENT
        return self.inputs[position] if present else None


@contextmanager
def blaming(operation: Operation) -> Iterator[None]:
    """Name the operation in any error raised inside."""
    try:
        yield
    except NNLoopError as error:
        raise NNLoopError(error.status, f"operation {operation.index} ({operation.type}): {error.message}") from None


# Converters for attributes, which may be given as Python values or as the arrays that arrive at run time.

Pairs = tuple[tuple[int, int], ...]


def integer(value: Any) -> int:
    return int(np.asarray(value).item())


def real(value: Any) -> float:
    return float(np.asarray(value).item())


def flag(value: Any) -> bool:
    return bool(np.asarray(value).item())


def integers(value: Any) -> tuple[int, ...]:
    return tuple(int(element) for element in np.asarray(value).ravel())


def pairs(value: Any) -> Pairs:
    """Converts an amount before and an amount after, for each axis."""
    flat = integers(value)
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def reals(value: Any) -> tuple[float, ...]:
    return tuple(np.asarray(value, np.float64).ravel().tolist())


def number(value: Any) -> float:
    """Converts one element of any type, keeping an integer exact."""
    return np.asarray(value).item()
