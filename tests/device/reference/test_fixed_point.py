"""The fixed-point functions against real arithmetic. The operators that use them hold their bits to LiteRT's."""

import numpy as np
import pytest

from nnloop.device.reference import fixed_point

INT16 = np.arange(-32768, 32768)
POSITIVE = np.unique(np.geomspace(2, 2**31 - 1, 5000).astype(np.int64))


@pytest.mark.parametrize("integer_bits", range(7))
@pytest.mark.parametrize(("width", "tolerance"), [(16, 5e-4), (32, 1e-6)])
def test_sigmoids(integer_bits, width, tolerance):
    raw, real, one = INT16 << width - 16, INT16 / 2 ** (15 - integer_bits), 2 ** (width - 1)
    logistic, tanh = fixed_point.logistic(raw, integer_bits, width), fixed_point.tanh(raw, integer_bits, width)
    np.testing.assert_allclose(logistic / one, 1 / (1 + np.exp(-real)), rtol=0, atol=tolerance)
    np.testing.assert_allclose(tanh / one, np.tanh(real), rtol=0, atol=tolerance)


def test_reciprocal():
    values = np.concatenate([[1], POSITIVE, POSITIVE << 9])
    inverse, bits = fixed_point.reciprocal(values)
    np.testing.assert_allclose(inverse / 2.0 ** (31 + bits), 1 / values, rtol=1e-8)


def test_inverse_sqrt():
    mantissa, exponent = fixed_point.inverse_sqrt(POSITIVE)
    np.testing.assert_allclose(mantissa * 2.0 ** (exponent - 31), POSITIVE**-0.5, rtol=1e-5)


def test_log():
    values = POSITIVE[POSITIVE >= 2**19]
    np.testing.assert_allclose(fixed_point.log(values, 12, 5) / 2**26, np.log(values / 2**19), rtol=0, atol=1e-6)
