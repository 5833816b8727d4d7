"""Fuzz the wire decoder: `python tests/fuzz/fuzz_wire.py -max_total_time=120`, with the `fuzz` extra."""

import sys
import tempfile
from pathlib import Path

import atheris
import msgpack

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["nnloop.protocol.wire"]):
    from nnloop.protocol.wire import encode_graph
    from support.serving import scaled_sum
    from support.wire import check_any_bytes

TENSOR = {"dtype": "int16", "shape": [1, 2], "data": b"abcd"}
SEEDS = [
    [0, 1, "execute", [{"model": 1, "inputs": [TENSOR]}]],
    [TENSOR, None],
    {"x": TENSOR},
    encode_graph(scaled_sum()),
]


def check(data):
    if data:
        check_any_bytes(data[1:], piece_bytes=data[0] + 1)


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(SEEDS):
        Path(corpus, str(number)).write_bytes(b"\x10" + msgpack.packb(seed))
    atheris.Setup([*sys.argv, corpus], check)
    atheris.Fuzz()
