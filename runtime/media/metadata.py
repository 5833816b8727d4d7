"""What a .tflite file says about using it: the TFLITE_METADATA flatbuffer, and the zip archive appended to the file.

No light library reads this schema, and few of its fields matter here, so they are fetched by their slot numbers.
"""

import io
import struct
import zipfile
import zlib

import flatbuffers
import tflite
from attrs import frozen
from flatbuffers.number_types import Float32Flags, Uint8Flags, Uint32Flags

from ...protocol.limits import within
from ...protocol.status import invalid
from .labels import MAX_LABEL_BYTES, Labels, parse_labels

_NORMALIZATION = 1  # in the union ProcessUnitOptions
_AUDIO = 4  # in the union ContentProperties
_LABEL_FILES = (2, 3)  # TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS


@frozen
class Normalization:
    """real = (pixel - mean) / std, with one pair or one for each channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @staticmethod
    def to_range(low: float, high: float) -> "Normalization":
        std = 255 / (high - low)
        return Normalization((-low * std,), (std,))

    def __str__(self) -> str:
        if len(self.mean) == len(self.std) == 1:
            low, high = ((pixel - self.mean[0]) / self.std[0] + 0.0 for pixel in (0, 255))
            return f"to {low:.3g}..{high:.3g}"
        mean, std = (",".join(f"{value:g}" for value in values) for values in (self.mean, self.std))
        return f"with mean {mean} and std {std}"


@frozen
class TensorNotes:
    normalization: Normalization | None = None
    sample_rate: int | None = None
    label_file: str | None = None


@frozen
class Metadata:
    name: str = ""
    description: str = ""
    inputs: tuple[TensorNotes, ...] = ()
    labels: Labels | None = None

    def input(self, position: int) -> TensorNotes:
        return self.inputs[position] if position < len(self.inputs) else TensorNotes()


class _Table:
    def __init__(self, buffer: bytes, reference: int) -> None:
        self._buffer = buffer
        self._table = flatbuffers.Table(buffer, reference + struct.unpack_from("<I", buffer, reference)[0])

    def _offset(self, slot: int) -> int:
        return self._table.Offset(4 + 2 * slot)

    def number(self, slot: int, flags: type = Uint8Flags) -> int:
        return self._table.GetSlot(4 + 2 * slot, 0, flags)

    def text(self, slot: int) -> str:
        offset = self._offset(slot)
        return self._table.String(self._table.Pos + offset).decode(errors="replace") if offset else ""

    def floats(self, slot: int) -> tuple[float, ...]:
        offset = self._offset(slot)
        return tuple(self._table.GetVectorAsNumpy(Float32Flags, offset).tolist()) if offset else ()

    def table(self, slot: int) -> "_Table | None":
        offset = self._offset(slot)
        return _Table(self._buffer, self._table.Pos + offset) if offset else None

    def union(self, slot: int, member: int) -> "_Table | None":
        return self.table(slot + 1) if self.number(slot) == member else None

    def tables(self, slot: int) -> list["_Table"]:
        offset = self._offset(slot)
        count = self._table.VectorLen(offset) if offset else 0
        within(count, 1024, "the length of a list in the model's metadata")
        return [_Table(self._buffer, self._table.Vector(offset) + 4 * index) for index in range(count)]


def _tensor_notes(tensor: _Table) -> TensorNotes:
    normalization = None
    for unit in tensor.tables(4):
        if (options := unit.union(0, _NORMALIZATION)) and options.floats(0) and options.floats(1):
            normalization = Normalization(options.floats(0), options.floats(1))
    content = tensor.table(3)
    audio = content and content.union(0, _AUDIO)
    return TensorNotes(
        normalization if normalization and all(normalization.std) else None,
        (audio.number(0, Uint32Flags) or None) if audio else None,
        next((file.text(0) for file in tensor.tables(6) if file.number(2) in _LABEL_FILES), None),
    )


def _packed_labels(content: bytes, name: str | None) -> Labels | None:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return None
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if name is None or name not in archive.namelist():
            return None
        within(archive.getinfo(name).file_size, MAX_LABEL_BYTES, "the size in bytes of the model's label file")
        return parse_labels(archive.read(name), f"the model's own {name}")


def _metadata_buffer(content: bytes) -> bytes | None:
    model = tflite.Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry and entry.Name() == b"TFLITE_METADATA" and (buffer := model.Buffers(entry.Buffer())):
            if buffer.DataIsNone():  # large models keep their buffers after the flatbuffer
                return content[buffer.Offset() : buffer.Offset() + buffer.Size()]
            return bytes(buffer.DataAsNumpy())
    return None


def read_metadata(content: bytes) -> Metadata:
    """The metadata of a .tflite file; an empty one if it has none."""
    try:
        if not (buffer := _metadata_buffer(content)):
            return Metadata()
        root = _Table(buffer, 0)
        inputs, outputs = (
            tuple(_tensor_notes(tensor) for subgraph in root.tables(3)[:1] for tensor in subgraph.tables(slot))
            for slot in (2, 3)
        )
        label_file = next((notes.label_file for notes in outputs if notes.label_file), None)
        return Metadata(root.text(0), root.text(1), inputs, _packed_labels(content, label_file))
    except (struct.error, TypeError, ValueError, IndexError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise invalid("the model's metadata is damaged") from None
