"""Fuzz the NNAPI reader, specialising and the reference, with the `fuzz` extra. It damages the conformance vectors.

python tests/fuzz/fuzz_nnapi.py -max_total_time=300 -timeout=20 -len_control=0 -max_len=64
"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["nnloop.protocol", "nnloop.device.lowering", "nnloop.device.reference"]):
    from support.nnapi_faults import check_damaged, seed_cases

CASES = seed_cases()


def check(data):
    provider = atheris.FuzzedDataProvider(data)

    def pick(choices):
        return choices[provider.ConsumeIntInRange(0, len(choices) - 1)]

    check_damaged(pick(CASES), pick)


atheris.Setup(sys.argv, check)
atheris.Fuzz()
