"""Careful access to a flatbuffer that nobody has verified.

The generated accessors follow offsets blindly, but Python checks every read, so a bad offset is an exception and
`decoding` turns it into a refusal. What Python does not stop is sharing: a small file can point at one long vector a
million times. So everything that is copied out is charged against a budget proportional to the file's size.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tflite

from ...graph import Array
from ...limits import MAX_MODEL_BYTES, within
from ...status import invalid, require

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3

_TABLE_BYTES = 8
"""The least that a table costs its file: an offset to it, and its own to its vtable."""
_SHARING = 16
"""How many times over a file may be read. Converters share only short strings and shapes."""


@contextmanager
def decoding(what: str) -> Iterator[None]:
    try:
        yield
    except (struct.error, IndexError, KeyError, ValueError, TypeError, OverflowError) as error:
        raise invalid(f"expected a whole .tflite model, got a truncated or corrupt one: {what}: {error}") from None


def indexes(values: Sequence[int], count: int, what: str, lowest: int = 0) -> tuple[int, ...]:
    for value in values:
        if not lowest <= value < count:
            raise invalid(f"expected a {what} index below {count}, got {value}")
    return tuple(values)


class File:
    def __init__(self, content: bytes) -> None:
        within(len(content), MAX_MODEL_BYTES, "the model's size in bytes")
        # Constants are views of the content, so it must not change under them.
        self._content = content = bytes(content)
        require(
            content[4:8] == IDENTIFIER,
            f"expected a .tflite model, with {IDENTIFIER!r} at byte 4; "
            f"got {len(content):,} bytes that start with {content[:12]!r}",
        )
        self._budget = _SHARING * len(content) + 2**20
        self.root = tflite.Model.GetRootAs(content, 0)
        version = self.root.Version()
        require(version == SCHEMA_VERSION, f"expected a .tflite model of schema {SCHEMA_VERSION}, got schema {version}")

    def charge(self, nbytes: int) -> None:
        self._budget -= nbytes
        require(self._budget >= 0, "expected a .tflite model, got a corrupt one: it lists more than it could hold")

    def tables(self, accessor: Any, count: int) -> list[Any]:
        self.charge(count * _TABLE_BYTES * _SHARING)
        return [accessor(index) for index in range(count)]

    def numbers(self, vector: Array | int) -> list[Any]:
        """The result of an `AsNumpy` accessor, which gives 0 for a vector that is absent."""
        if isinstance(vector, int):
            return []
        self.charge(vector.nbytes)
        return vector.tolist()

    def text(self, stored: bytes | None) -> str:
        self.charge(len(stored or b""))
        return (stored or b"").decode(errors="replace")

    def region(self, offset: int, size: int) -> Array:
        """Bytes that are stored after the flatbuffer."""
        require(
            offset + size <= len(self._content),
            f"expected a .tflite model of at least {offset + size:,} bytes, got {len(self._content):,}: truncated",
        )
        return np.frombuffer(self._content, np.uint8, size, offset)

    def buffer(self, index: int) -> Array | None:
        """A buffer's bytes, or None if it is empty."""
        if index == 0:
            return None
        indexes([index], self.root.BuffersLength(), "buffer")
        table: Any = self.root.Buffers(index)
        stored = self.region(table.Offset(), table.Size()) if table.Offset() > 1 else table.DataAsNumpy()
        return None if isinstance(stored, int) or not stored.size else stored
