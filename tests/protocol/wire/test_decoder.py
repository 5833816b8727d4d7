import random
import struct
import tracemalloc

import msgpack
import pytest

from nnloop.protocol.wire import MAX_NESTING, MAX_OBJECTS
from support.wire import Collector, check_any_bytes, decode_stream

PING = msgpack.packb([0, 2, "stats", [{}]])


def random_value(rng, depth=0):
    length = rng.choice([0, 1, 3, 15, 16, 31, 32, 255, 256, 300])
    match rng.randrange(8 if depth < 2 else 6):
        case 0:
            return rng.choice([None, True, False, rng.random()])
        case 1 | 2:
            return rng.choice([1, -1]) * rng.getrandbits(rng.choice([4, 7, 8, 15, 16, 31, 32, 63]))
        case 3:
            return "é" * (length // 2)
        case 4 | 5:
            return rng.randbytes(length if depth or rng.random() < 0.7 else 70_000)
        case 6:
            return [random_value(rng, depth + 1 + (length > 16)) for _ in range(length)]
    return {str(key): random_value(rng, depth + 1 + (length > 16)) for key in range(length)}


@pytest.mark.parametrize("seed", range(20))
def test_messages_survive_any_cut(seed):
    rng = random.Random(seed)
    values = [random_value(rng) for _ in range(12)]
    packed = [msgpack.packb(value) for value in values]
    expected = [("message", value, len(data)) for value, data in zip(values, packed, strict=True)]
    for piece_bytes in (rng.randrange(5, 40), 1000, 2**16, 2**20):
        assert decode_stream(b"".join(packed), piece_bytes) == expected


def test_every_format_byte_by_byte():
    data = bytes.fromhex(
        "dd00000009 ca3f800000 d0ff d1ffff c500017a c6000000017a da00017a db000000017a df00000000 dc0000"
    )
    assert decode_stream(data, 1) == [("message", [1.0, -1, -1, b"z", b"z", "z", "z", {}, []], len(data))]


@pytest.mark.parametrize("seed", range(10))
def test_damaged_streams_raise_nothing_else(seed):
    rng = random.Random(seed)
    tensor = {"dtype": "uint8", "shape": [2, 2], "data": b"abcd"}
    for _ in range(100):
        data = bytearray(msgpack.packb([tensor, None]) + msgpack.packb({"x": tensor}) + PING)
        for _ in range(rng.randrange(1, 4)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        check_any_bytes(bytes(data), rng.randrange(1, 30))


@pytest.mark.parametrize(
    ("max_bytes", "room", "status"),
    [(2**29, 2**20, "RESOURCE_EXHAUSTED_TRANSIENT"), (2**20, 2**40, "RESOURCE_EXHAUSTED_PERSISTENT")],
)
def test_a_refused_message_is_skipped_without_being_stored(max_bytes, room, status):
    data = msgpack.packb([0, 77, "execute", [{"data": bytes(2**24), "after": [1, 2]}]]) + PING
    tracemalloc.start()
    (kind, head, error), following = decode_stream(data, 2**16, max_bytes, Collector(room))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (kind, head, error.status.name) == ("refused", (0, 77), status)
    assert following[1] == [0, 2, "stats", [{}]]
    assert peak < 2**19


def test_a_size_is_refused_as_soon_as_it_is_announced():
    [(kind, head, error)] = decode_stream(b"\x94\x00\x05\xa7prepare\x91\x81\xa6tflite\xc6\xff\xff\xff\xff", 100)
    assert (kind, head) == ("refused", (0, 5))
    assert "size of a message" in error.message


@pytest.mark.parametrize("piece_bytes", [7, 2**16])
@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b"\xdd\xff\xff\xff\xff", "count of objects"),
        (b"\xdf" + struct.pack(">I", MAX_OBJECTS // 2), "count of objects"),
        (b"\xdc\xff\xff" * 100, "count of objects"),
        (b"\x91" * MAX_NESTING + b"\x00", "nesting"),
        (b"\xc1", "not MessagePack"),
    ],
    ids=["array", "map", "nested arrays", "nesting", "0xc1"],
)
def test_bombs_are_refused_by_name(body, named, piece_bytes):
    [(kind, head, error)] = decode_stream(b"\x94\x00\x09\xa1m" + body, piece_bytes)
    assert (kind, head) == ("broken", (0, 9))
    assert named in error.message


@pytest.mark.parametrize("piece_bytes", [7, 2**16])
def test_nesting_up_to_the_limit_is_read(piece_bytes):
    assert [kind for kind, _, _ in decode_stream(b"\x91" * MAX_NESTING + b"\x00", piece_bytes)] == ["message"]


@pytest.mark.parametrize("body", [b"\xa1\xff", b"\x81\x01\x02", b"\x81\x90\x02", b"\xd4\x01\x00", b"\xd6\xff\0\0\0\0"])
def test_an_unusable_value_costs_only_its_message(body):
    refused, following = decode_stream(b"\x94\x00\x09\xa1m" + body + PING, 2**16)
    assert (refused[:2], refused[2].status.name, following[0]) == (("refused", (0, 9)), "INVALID_ARGUMENT", "message")
