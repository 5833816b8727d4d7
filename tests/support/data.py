"""The outside test data: the model zoo, the NNAPI vectors and the Arm NN capture."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

DATA = Path(os.environ.get("NNLOOP_TEST_DATA", Path(__file__).resolve().parents[3] / "shared"))
ZOO = json.loads((DATA / "zoo/zoo.json").read_text())["models"] if DATA.is_dir() else {}

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"no test data at {DATA}; set NNLOOP_TEST_DATA")


def zoo_path(name):
    return DATA / "zoo/models" / f"{name}.tflite"


def zoo_input(file_name):
    return DATA / "zoo/inputs" / file_name


def zoo_expected(name, sequence=False):
    """LiteRT's reference inputs and outputs. A sequence holds consecutive steps along axis 0."""
    with np.load(DATA / "zoo/expected" / f"{name}{'.sequence' if sequence else ''}.npz") as arrays:
        return tuple(
            [arrays[f"{side}_{i}"] for i in range(sum(key.startswith(side) for key in arrays))]
            for side in ("input", "output")
        )
