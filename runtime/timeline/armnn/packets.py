"""The stream's bytes: packets, and the five kinds of record inside them. Little-endian and unaligned."""

import enum
import functools
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ....protocol.status import invalid, require

STREAM_METADATA = 0x00000000
COUNTER_DIRECTORY = 0x00020000
MESSAGE_DIRECTORY = 0x04000000
MESSAGES = 0x04010000

MAGIC = 0x45495434
VERSION = 1 << 22
MAX_PACKET_BYTES = 4096

_HEADER = struct.Struct("<II")
_WORD = struct.Struct("<I")


class Link(enum.IntEnum):
    RETENTION = 0
    EXECUTION = 1
    DATA = 2
    LABEL = 3


class Label(NamedTuple):
    guid: int
    text: str


class Entity(NamedTuple):
    guid: int


class EventClass(NamedTuple):
    guid: int
    name: int


class Relationship(NamedTuple):
    link: int
    guid: int
    head: int
    tail: int
    attribute: int


class Event(NamedTuple):
    time_ns: int
    thread_id: int
    guid: int


Record = Label | Entity | EventClass | Relationship | Event

# In the order of their ids: class, layout, then what the message directory says of each.
_DECLARATIONS = (
    (Label, "<Q", "declareLabel", "declare label", "ps", "guid,value"),
    (Entity, "<Q", "declareEntity", "declare entity", "p", "guid"),
    (EventClass, "<QQ", "declareEventClass", "declare event class", "pp", "guid,nameGuid"),
    (
        Relationship,
        "<IQQQQ",
        "declareRelationship",
        "declare relationship",
        "Ipppp",
        "relationshipType,relationshipGuid,headGuid,tailGuid,attributeGuid",
    ),
    (Event, "<QIQ", "declareEvent", "declare event", "@tp", "timestamp,threadId,eventGuid"),
)
_ENCODINGS = {cls: (_WORD.pack(id), struct.Struct(layout)) for id, (cls, layout, *_) in enumerate(_DECLARATIONS)}


@functools.lru_cache(maxsize=1024)
def static_guid(text: str) -> int:
    """Arm NN names a label by libstdc++'s string hash, which is MurmurHash64A, with the top bit set."""
    mask, multiplier = 2**64 - 1, 0xC6A4A7935BD1E995

    def scramble(value: int) -> int:
        value = value * multiplier & mask
        return value ^ value >> 47

    data = text.encode()
    state = 0xC70F6907 ^ (len(data) * multiplier & mask)
    for start in range(0, len(data), 8):
        word = int.from_bytes(data[start : start + 8], "little")
        state = (state ^ (scramble(word) * multiplier if start + 8 <= len(data) else word)) * multiplier & mask
    return scramble(state ^ state >> 47) | 1 << 63


def _string(text: str) -> bytes:
    return _WORD.pack(len(text) + 1) + text.encode("ascii") + bytes(4 - len(text) % 4)


def _packet(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(kind, len(body)) + body


def preamble(process_id: int) -> bytes:
    """The stream's metadata, a counter directory with no counters, and the message directory."""
    strings = [text.encode() + b"\0" for text in ("ArmNN", "", "Armnn 22.0", "nnloop")]
    offsets = [40 + sum(map(len, strings[:count])) for count in range(len(strings) + 1)]
    kinds = [*(id << 16 for id in range(8)), 0x0C000000, 0x0C080000, 0x0C090000, MESSAGE_DIRECTORY, MESSAGES]
    metadata = struct.pack("<10I", MAGIC, VERSION, MAX_PACKET_BYTES, process_id, *offsets, 0) + b"".join(strings)
    metadata += _WORD.pack(len(kinds) << 16) + b"".join(_HEADER.pack(kind, VERSION) for kind in kinds)

    directory = struct.pack("<BBBI", 4, 8, 4, len(_DECLARATIONS))
    for id, (_, _, *texts) in enumerate(_DECLARATIONS):
        directory += _WORD.pack(id) + b"".join(map(_string, texts))
    return (
        _packet(STREAM_METADATA, metadata)
        + _packet(COUNTER_DIRECTORY, _HEADER.pack(0, 24) * 3)  # (count, offset) of devices, counter sets, categories
        + _packet(MESSAGE_DIRECTORY, directory[:-4])  # Arm NN sends it four bytes short
    )


def message_packets(records: Iterable[Record]) -> Iterator[bytes]:
    """One packet, or as many as it takes: a record never straddles two."""
    body = b""
    for record in records:
        id, layout = _ENCODINGS[type(record)]
        if isinstance(record, Label):
            encoded = id + layout.pack(record.guid) + _string(record.text)
        else:
            encoded = id + layout.pack(*record)
        if _HEADER.size + len(body) + len(encoded) > MAX_PACKET_BYTES:
            yield _packet(MESSAGES, body)
            body = b""
        body += encoded
    yield _packet(MESSAGES, body)


def split_packets(stream: bytes) -> Iterator[tuple[int, bytes]]:
    """Each packet's kind and body."""
    starts_well = stream[:4] == _WORD.pack(STREAM_METADATA) and stream[8:12] == _WORD.pack(MAGIC)
    require(starts_well, "not an Arm NN timeline: it does not begin with a little-endian stream metadata packet")
    offset = 0
    while offset < len(stream):
        kind, length = _HEADER.unpack(stream[offset : offset + _HEADER.size].ljust(_HEADER.size, b"\0"))
        if kind >> 26 == MESSAGES >> 26:
            kind, length = kind & ~7, length & 0xFFFFFF  # without the stream id and the sequence flag
        end = offset + _HEADER.size + length
        require(end <= len(stream), f"the Arm NN timeline is cut short in the packet at byte {offset:,}")
        yield kind, stream[offset + _HEADER.size : end]
        offset = end


def read_records(stream: bytes) -> Iterator[Record]:
    """Every timeline record, in order. Counter packets are passed over."""
    layouts = [(cls, layout) for cls, (_, layout) in _ENCODINGS.items()]
    for kind, body in split_packets(stream):
        if kind == MESSAGE_DIRECTORY and body[2:3] == b"\x08":
            layouts[-1] = (Event, struct.Struct("<QQQ"))  # thread ids of eight bytes
        offset = 0
        while kind == MESSAGES and offset < len(body):
            try:
                cls, layout = layouts[_WORD.unpack_from(body, offset)[0]]
                fields = layout.unpack_from(body, offset + _WORD.size)
                offset += _WORD.size + layout.size
                if cls is Label:
                    (length,) = _WORD.unpack_from(body, offset)
                    (text,) = struct.unpack_from(f"{length}s", body, offset + _WORD.size)
                    fields += (text.rstrip(b"\0").decode("ascii", "replace"),)
                    offset += _WORD.size + (length + 3) // 4 * 4
            except (IndexError, struct.error):
                raise invalid("the Arm NN timeline has a record that is cut short or of an unknown kind") from None
            yield cls._make(fields)
