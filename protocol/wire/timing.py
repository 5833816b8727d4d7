"""Packing a result's timing.

Building and packing its fifteen keys is the largest part of answering a tiny model. For a result of one ordinary step
only four numbers differ from one request to the next, so they are dropped into bytes that were packed once.
"""

import functools
import struct
from collections.abc import Callable
from typing import Any

import msgpack

from ..results import Result

_double = struct.Struct(">d").pack
_MARK_NS = 0x5EED_5EED_5EED  # stands in for each number that varies


def pack_timing(result: Result, pack: Callable[[Any], bytes]) -> bytes:
    """The same bytes as packing `result.timing_map()`."""
    records = result.measured
    if len(records) == 1 and not isinstance(records, dict):
        index, device, on_device, in_driver, queued, modelled_us, paced, fallback_from = records[0]
        if not paced and fallback_from is None:
            a, b, c = _double(on_device / 1000), _double(in_driver / 1000), _double(queued / 1000)
            return _template(index, device, modelled_us) % (a, b, c, _double(result.total_ns / 1000), a, b, c)
    return pack(result.timing_map())


@functools.lru_cache(4096)
def _template(index: int, device: str, modelled_us: float) -> bytes:
    marked = Result([], [(index, device, _MARK_NS, _MARK_NS, _MARK_NS, modelled_us, 0, None)], _MARK_NS)
    pieces = msgpack.Packer().pack(marked.timing_map()).split(_double(_MARK_NS / 1000))
    return b"%b".join(piece.replace(b"%", b"%%") for piece in pieces)
