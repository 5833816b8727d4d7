import random

import msgpack
import numpy as np
import pytest

from nnloop.protocol.results import Result
from nnloop.protocol.wire import Encoder, encode_tensor


@pytest.mark.parametrize("seed", range(5))
def test_a_result_is_packed_as_msgpack_would(seed):
    rng, encoder = random.Random(seed), Encoder()
    for _ in range(200):
        records = [
            (
                index,
                rng.choice(["cpu", "100%b npu"]),
                *(rng.getrandbits(30) for _ in range(3)),
                rng.choice([0.0, 10.5, rng.random()]),
                rng.choice([0, 0, 5]),
                rng.choice([None, None, "npu"]),
            )
            for index in range(rng.choice([0, 1, 1, 2]))
        ]
        outputs = [np.frombuffer(rng.randbytes(8), np.int16) for _ in range(rng.randrange(3))]
        result, id = Result(outputs, records, rng.getrandbits(30)), rng.getrandbits(rng.choice([4, 32]))
        plain = {"outputs": [*map(encode_tensor, outputs)], "timing": result.timing_map()}
        assert encoder.result(id, result) == msgpack.packb([1, id, None, plain])
