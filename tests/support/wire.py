"""Properties of the wire decoder, which seeded tests and the fuzzer both check."""

import contextlib

import msgpack

from nnloop.protocol import ErrorStatus, NNLoopError
from nnloop.protocol.wire import Decoder, decode_graph, decode_inputs


class Collector:
    def __init__(self, room=2**40):
        self.room = room
        self.events = []
        self.stored = 0

    def on_message(self, message, size):
        self.events.append(("message", message, size))

    def on_refusal(self, head, error):
        self.events.append(("refused", head, error))

    def reserve(self, announced, stored):
        if announced > self.room:
            raise NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, "no room")
        self.stored = max(self.stored, stored)


def decode_stream(data, piece_bytes, max_bytes=2**29, collector=None):
    collector = collector or Collector()
    decoder, view = Decoder(collector, max_bytes), memoryview(data)
    try:
        for start in range(0, len(data), piece_bytes):
            decoder.feed(view[start : start + piece_bytes])
    except NNLoopError as error:
        collector.events.append(("broken", decoder.head, error))
    return collector.events


def check_any_bytes(data, piece_bytes):
    """However bytes are cut, they give the same messages, which msgpack agrees with, and no fault but NNLoopError."""

    def messages(events):
        return [(msgpack.packb(message), size) for kind, message, size in events if kind == "message"]

    events = decode_stream(data, len(data) or 1)
    assert messages(events) == messages(decode_stream(data, piece_bytes))
    position = 0
    for kind, message, size in events:
        if kind != "message":
            break
        assert msgpack.packb(msgpack.unpackb(data[position : position + size])) == msgpack.packb(message)
        position += size
        for decode in (decode_inputs, decode_graph):
            with contextlib.suppress(NNLoopError):
                decode(message)
