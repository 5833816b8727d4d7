"""How the rules for number formats ask the rules for geometry for sums of products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....protocol.graph import Array
from ..arithmetic import Finish
from ..expressions import UNLIMITED, Produced
from ..views import View
from .arrangements import Pairs
from .context import Lowering


class Sums(NamedTuple):
    """What a kernel is to make of the products of its input with the weights. Arrays have a value for each channel."""

    dtype: Any
    bias: Array
    padding: View
    """What lies outside the input. If it is no constant, it is each batch's zero point, and `zero` is 0."""
    zero: int = 0
    finish: Callable[[Any], Finish] | None = None
    """For a selection of the channels."""
    limits: tuple[Any, Any] = UNLIMITED


Contract = Callable[[View, Sums], View]
"""Adds the tasks that multiply an input by an operation's weights. The result's last axis is the channels."""


def exact_sums(channels: int, zero: int) -> Sums:
    return Sums(np.int32, np.zeros(channels, np.int64), View.constant(zero, np.uint8), zero)


def less_late_zero(lowering: Lowering, products: View, weights: Array, sums: Sums) -> View:
    """Take off the share of a zero point that is known only at run time. `weights` has its output channels first."""
    if sums.padding.value is not None:
        return products
    totals = View.constant(weights.reshape(len(weights), -1).sum(axis=1), np.int32)
    return lowering.map(
        np.int32, lambda kernel, product, total, zero: product - total * zero, products, totals, sums.padding
    )


def as_operand(lowering: Lowering, view: View, pairs: Pairs = (), padding: View | None = None) -> View:
    dtype = view.dtype if view.dtype.kind == "f" else lowering.vectors.dot_activations
    if padding is not None and any(map(any, pairs)):
        return lowering.pad(view, pairs, padding, dtype)
    return lowering.rows(view) if view.dtype == dtype else lowering.copy(view, dtype)


def task_fields(sums: Sums, part: slice = slice(None)) -> dict[str, Any]:
    finish = sums.finish(part) if sums.finish else None
    return {"bias": sums.bias[part], "zero": sums.zero, "finish": finish, "expression": Produced(sums.limits)}
