"""Whatever a user gives as a model, as bytes that can be hashed, sent to a helper and read there."""

import hashlib
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from attrs import field, frozen

from ...protocol.graph import Model
from ...protocol.graph.validation import validate
from ...protocol.limits import MAX_MODEL_BYTES, within
from ...protocol.status import invalid, require


@runtime_checkable
class UnreadModel(Protocol):
    """A picklable value that is costly to turn into a model, such as a part of a message."""

    def read(self) -> Model: ...


ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Model | Mapping[str, Any] | UnreadModel


@frozen(eq=False)
class Source:
    content: bytes = field(repr=False)
    is_tflite: bool
    """If not, the content is a pickle that `of` made."""
    digest: bytes

    @staticmethod
    def of(given: ModelSource) -> "Source":
        """Blocks. Later changes to `given` do not reach the source."""
        if isinstance(given, str | os.PathLike):
            given = _read_file(Path(given))
        if isinstance(given, bytes | bytearray | memoryview):
            content, is_tflite = bytes(given), True
        else:
            content, is_tflite = _pickled(given), False
        within(len(content), MAX_MODEL_BYTES, "the model's size in bytes")
        return Source(content, is_tflite, hashlib.sha256(content).digest() + bytes([is_tflite]))

    def read(self, signature: str | None) -> Model:
        if self.is_tflite:
            return Model.from_tflite(self.content, signature)
        require(signature is None, f"signature {signature!r}: only a .tflite file has signatures to choose from")
        given = pickle.loads(self.content)
        if isinstance(given, Mapping):
            return Model.from_nnapi(given)
        return validate(given if isinstance(given, Model) else given.read())


def _read_file(path: Path) -> bytes:
    try:
        within(path.stat().st_size, MAX_MODEL_BYTES, f"the size in bytes of {str(path)!r}")
        require(path.is_file() or path.is_fifo(), f"expected a .tflite file, but {str(path)!r} is not a file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise invalid(f"cannot read the model {str(path)!r:.300}: {getattr(error, 'strerror', error)}") from None


def _pickled(given: object) -> bytes:
    expected = f"expected a path, .tflite bytes or a Model, got {type(given).__name__}"
    require(isinstance(given, Model | Mapping | UnreadModel) and not hasattr(given, "seek"), expected)
    try:
        return pickle.dumps(given, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise invalid(f"the model holds something other than plain values: {error}") from None
