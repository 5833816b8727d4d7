"""Checking a request against a model's inputs, before anything is queued."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import frozen

from ...device.contract import DEFAULT_LOOP_TIMEOUT, MAX_LOOP_TIMEOUT
from ...protocol.graph import UNKNOWN, Array
from ...protocol.results import Inputs, TensorInfo
from ...protocol.status import invalid

_NAMES_SHOWN = 16
_NUMBERS = (float, int, np.floating, np.integer)
_FOREVER = 1e9


def duration(value: Any, name: str) -> float:
    if isinstance(value, _NUMBERS) and not isinstance(value, bool) and value >= 0:
        return float(min(value, _FOREVER))
    raise invalid(f"{name}: expected seconds, 0 or more, got {value!r:.60}")


def loop_seconds(value: Any) -> float:
    """As in NNAPI, a loop timeout above the maximum is clamped."""
    return DEFAULT_LOOP_TIMEOUT if value is None else min(duration(value, "loop_timeout"), MAX_LOOP_TIMEOUT)


@frozen
class InputRules:
    expected: tuple[TensorInfo, ...]
    names: Mapping[str, int]
    omittable: frozenset[int]

    def check(self, inputs: Inputs) -> list[Array | None]:
        """The inputs as arrays in the model's order."""
        if not isinstance(inputs, list | tuple):
            inputs = self._in_order(inputs)
        if len(inputs) != len(self.expected):
            count = len(self.expected)
            raise invalid(f"expected {count} input{'s' * (count != 1)} ({self._listed()}), got {len(inputs)}")
        return [self._check_one(position, value) for position, value in enumerate(inputs)]

    def _in_order(self, inputs: Any) -> list[Any]:
        if not isinstance(inputs, Mapping):
            raise invalid(f"expected a list of inputs or a dict of them by name, got {type(inputs).__name__}")
        placed = {}
        for name, value in inputs.items():
            if name not in self.names:
                raise invalid(f"expected inputs named {self._listed()}, got {name!r:.80}")
            if self.names[name] in placed:
                raise invalid(f"{self._title(self.names[name])} is given twice, under two of its names")
            placed[self.names[name]] = value
        return [placed.get(position) for position in range(len(self.expected))]

    def _check_one(self, position: int, value: Any) -> Array | None:
        info = self.expected[position]
        if value is None:
            if position in self.omittable:
                return None
            raise self._mismatch(position, "nothing: it cannot be omitted")
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            raise self._mismatch(position, f"a {type(value).__name__} that is not an array") from None
        if array.dtype != info.dtype or not (array.shape == info.shape_signature or _fills(array.shape, info)):
            raise self._mismatch(position, f"{array.dtype} {list(array.shape)}")
        return array

    def _mismatch(self, position: int, actual: str) -> Exception:
        info = self.expected[position]
        shape = list(info.shape_signature) if info.ranked else "of any shape"
        return invalid(f"{self._title(position)}: expected {info.dtype} {shape}, got {actual}")

    def _title(self, position: int) -> str:
        return f"input {position} ({self.expected[position].name!r:.200})"

    def _listed(self) -> str:
        names = [f"{info.name!r:.200}" for info in self.expected[:_NAMES_SHOWN]]
        return ", ".join(names + ["..."] * (len(self.expected) > _NAMES_SHOWN))


def _fills(shape: tuple[int, ...], info: TensorInfo) -> bool:
    """Whether the shape differs only where the model leaves it open."""
    if not info.ranked:
        return True
    allowed = info.shape_signature
    return len(shape) == len(allowed) and all(b in (a, UNKNOWN) for a, b in zip(shape, allowed, strict=True))
