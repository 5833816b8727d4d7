"""Fuzz the .tflite reader, specialising and the reference, with the `fuzz` extra.

The differential tests make the best corpus, since they cover every operator:

    NNLOOP_FUZZ_CORPUS=corpus pytest tests/device
    python tests/fuzz/fuzz_tflite.py corpus -max_total_time=300
"""

import sys
from pathlib import Path

import atheris
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["nnloop.protocol", "nnloop.device.lowering"]):
    import nnloop.protocol.readers.tflite  # noqa: F401
    from nnloop.device.lowering import specializer
    from support.tflite_faults import check_any_file, with_damaged_fields

# Instrumented, unrolling an endless loop up to the usual limit would take most of the time.
specializer.MAX_UNROLLED_OPERATIONS = 200


def mutate(data, max_size, seed):
    if seed % 2 and len(data) < 2**16:
        try:
            return with_damaged_fields(np.random.default_rng(seed), data)[:max_size]
        except Exception:  # it is too damaged for the schema's own reader
            pass
    return atheris.Mutate(data, max_size)


def check(data):
    check_any_file(data)  # libFuzzer would take its result for a status


atheris.Setup(sys.argv, check, custom_mutator=mutate)
atheris.Fuzz()
