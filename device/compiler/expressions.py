"""Element-wise expressions. Every task ends in one, so fusing an operation into a kernel is substitution."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from attrs import evolve, frozen

from .ir import Value
from .lanes import Lanes
from .views import View

Limits = tuple[Any, Any]
UNLIMITED: Limits = (-np.inf, np.inf)


@frozen
class Load:
    """The element of a view that has the shape of the task's output."""

    view: View


@frozen(eq=False)
class Produced:
    """What the task's own kernel computes, clamped to `limits`."""

    limits: Limits = UNLIMITED


@frozen(eq=False)
class Apply:
    function: Callable[..., Lanes]
    operands: tuple[Expression, ...]


Expression = Load | Produced | Apply


def lanewise(function: Callable[..., Value], *operands: Expression, limits: Limits = UNLIMITED) -> Apply:
    """Apply `function(kernel, *vectors)` to each vector of the operands, and clamp."""

    def apply(*lanes: Lanes) -> Lanes:
        kernel = lanes[0].kernel
        vectors = zip(*(operand.parts for operand in lanes), strict=True)
        return Lanes.of(kernel, [function(kernel, *each) for each in vectors], limits)

    return Apply(apply, operands)


def walk(expression: Expression) -> Iterator[Expression]:
    """Each distinct term once, operands first."""
    seen: set[Expression] = set()

    def visit(term: Expression) -> Iterator[Expression]:
        if term not in seen:
            seen.add(term)
            for operand in term.operands if isinstance(term, Apply) else ():
                yield from visit(operand)
            yield term

    return visit(expression)


def substitute(expression: Expression, replace: Callable[[Load], Expression]) -> Expression:
    terms: dict[Expression, Expression] = {}
    for term in walk(expression):
        if isinstance(term, Apply):
            terms[term] = evolve(term, operands=tuple(terms[operand] for operand in term.operands))
        else:
            terms[term] = replace(term) if isinstance(term, Load) else term
    return terms[expression]
