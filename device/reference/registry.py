"""The table from an operation's kind to its numpy reference."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...protocol.graph import Array, Kind, Node

Reference = TypeVar("Reference", bound=Callable[..., Any])

REFERENCES: dict[type[Kind], Callable[..., Any]] = {}


def reference(*kinds: type[Kind]) -> Callable[[Reference], Reference]:
    """Register `function(node, *arrays)`. It gets None for an omitted input and returns an array or a list of them."""

    def register(function: Reference) -> Reference:
        REFERENCES.update(dict.fromkeys(kinds, function))
        return function

    return register


def compute(node: Node[Any], inputs: Sequence[Array | None]) -> list[Array]:
    """Run one operation whose node has passed `Kind.shapes` and carries the shapes that it gave."""
    with np.errstate(all="ignore"):  # infinities and NaNs are results, as in any runtime
        results = REFERENCES[type(node.kind)](node, *inputs)
        results = results if isinstance(results, list | tuple) else [results]
        return [np.asarray(result, tensor.dtype) for result, tensor in zip(results, node.outputs, strict=True)]
