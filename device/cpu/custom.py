"""Calling a user's operator, and holding it to what the model declares."""

from collections.abc import Sequence

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations.control import Custom
from ...protocol.status import ErrorStatus, NNLoopError
from ..contract import CustomFunction


def call_custom(function: CustomFunction, node: Node[Custom], inputs: Sequence[Array | None]) -> list[Array]:
    def failure(what: str) -> NNLoopError:
        return NNLoopError(ErrorStatus.GENERAL_FAILURE, f"custom operator {node.kind.code!r} {what}")

    try:
        returned = function(*map(_read_only, inputs), options=node.kind.options)
    except (Exception, SystemExit) as error:
        raise failure(f"raised {type(error).__name__}: {error}") from error
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(results) != len(node.outputs):
        raise failure(f"must return {len(node.outputs)} arrays, not {len(results)}")
    for position, (tensor, result) in enumerate(zip(node.outputs, results, strict=True)):
        if not isinstance(result, np.ndarray | np.generic):
            raise failure(f"must return a numpy array as output {position}, not {type(result).__name__}")
        if result.dtype != tensor.dtype or not tensor.admits(result.shape):
            actual = f"{result.dtype}{list(result.shape)}"
            raise failure(f"must return {tensor.describe()} as output {position}, not {actual}")
    return [np.array(result) for result in results]  # the function may reuse its buffers


def _read_only(array: Array | None) -> Array | None:
    """An input may be a weight, a session's state or the caller's own array."""
    if array is None:
        return None
    view = array.view()
    view.flags.writeable = False
    return view
