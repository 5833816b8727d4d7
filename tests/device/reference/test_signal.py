"""The Fourier transform and complex parts against LiteRT."""

import numpy as np
import pytest

from support.elementwise import cases, compare, random_input
from support.litert import Input, Output


@pytest.mark.parametrize("lengths", [(4, 8), (2, 4), (8, 16), (1, 8)])
@pytest.mark.parametrize("operand", [np.int32, lambda lengths: Input(np.int32(lengths))], ids=["constant", "input"])
def test_rfft2d_cuts_or_pads(lengths, operand):
    x = random_input(np.random.default_rng(1), "float32", (3, 4, 7))
    compare("RFFT2D", [x, operand(lengths)], Output("complex64"))


@pytest.mark.parametrize(("name", "dtype"), cases({"COMPLEX_ABS REAL IMAG": "float32 float64"}))
def test_complex_parts(name, dtype):
    pairs = random_input(np.random.default_rng(2), dtype, (3, 10)).value
    compare(name, [Input(pairs.view(f"complex{16 * pairs.itemsize}"))], Output(dtype))
