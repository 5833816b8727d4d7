"""The table from an operation's kind to the rules that lower it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ....protocol.graph import ABSENT, Activation, Kind, Node, Tensor
from ..expressions import UNLIMITED
from ..views import View, stored_offset
from .arrangements import Arrangement, Padded
from .context import Lowering

Lowered = View | Arrangement | Padded
Rule = Callable[[Lowering, Node[Any]], Lowered | Sequence[Lowered]]
Condition = Callable[[Node[Any]], object]
AnyRule = TypeVar("AnyRule", bound=Rule)

_DTYPES = frozenset(map(np.dtype, ("float32", "uint8", "int8", "int16", "uint16", "int32", "int64", "bool")))
_RULES: list[tuple[tuple[type[Kind], ...], Condition, Rule, bool]] = []


def lowers(
    *kinds: type[Kind], when: Condition = lambda node: True, takes_empty: bool = False
) -> Callable[[AnyRule], AnyRule]:
    """Register a rule, which gives the value of each output. The first one that applies to a node is used."""

    def register(rule: AnyRule) -> AnyRule:
        _RULES.append((kinds, when, rule, takes_empty))
        return rule

    return register


def find_rule(node: Node[Any]) -> Rule | None:
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor is not ABSENT]
    if not all(tensor.dtype in _DTYPES for tensor in tensors) or not all(output.size for output in node.outputs):
        return None
    filled = all(tensor.size for tensor in tensors)
    for kinds, applies, rule, takes_empty in _RULES:
        if isinstance(node.kind, kinds) and (filled or takes_empty) and applies(node):
            return rule
    return None


def is_float(node: Node[Any]) -> bool:
    return node.input.is_float and node.output.is_float


def stored_limits(output: Tensor, activation: Activation = Activation.NONE) -> tuple[Any, Any]:
    """The clamp on what a buffer holds for `output`."""
    if output.dtype.itemsize >= 4 and activation is Activation.NONE:
        return UNLIMITED
    low, high = activation.stored_limits(output)
    return low + stored_offset(output), high + stored_offset(output)
