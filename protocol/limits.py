"""Limits on a model. Past one, it is refused at once with RESOURCE_EXHAUSTED_PERSISTENT."""

from .status import ErrorStatus, NNLoopError

MAX_MODEL_BYTES = 2**31
MAX_TENSOR_BYTES = 2**31
MAX_ARENA_BYTES = 2**32
MAX_OPERATIONS = 200_000
MAX_TENSORS = 1_000_000
MAX_SUBGRAPHS = 4096
MAX_RANK = 16


def within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT, f"{what} is {amount:,}; the limit is {limit:,}")
