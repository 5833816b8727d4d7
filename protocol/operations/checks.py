"""Checks on shapes and attributes that every family shares. Those on types are in `typed`."""

import math
from collections.abc import Sequence
from typing import Any

from ..graph import UNKNOWN, Shape, Tensor
from ..status import require


def require_length(values: Sequence[Any], length: int, name: str) -> None:
    require(len(values) == length, f"{name} must have {length} entries, got {len(values)}")


def require_at_least(values: Sequence[int], least: int, name: str) -> None:
    require(all(value >= least for value in values), f"{name} must be at least {least}, got {list(values)}")


def require_rank(tensor: Tensor, rank: int, role: str = "input") -> None:
    require(tensor.rank == rank, f"the {role} must have rank {rank}, got shape {list(tensor.shape)}")


def require_least_rank(tensor: Tensor, least: int, role: str = "input") -> None:
    require(tensor.rank >= least, f"the {role} must have rank {least} or more, got shape {list(tensor.shape)}")


def require_shape(tensor: Tensor | None, shape: Shape, role: str, flat: bool = False) -> None:
    """UNKNOWN, on either side, agrees with any size. If `flat`, the right number of elements will do."""
    if tensor is None or (flat and tensor.size == math.prod(shape)):
        return
    sizes = ", ".join("any" if size == UNKNOWN else str(size) for size in shape)
    require(tensor.admits(shape), f"the {role} must have shape [{sizes}], got {list(tensor.shape)}")
