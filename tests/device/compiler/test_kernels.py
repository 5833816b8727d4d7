"""The kernels against the reference, on every instruction set that this host runs."""

import os

import pytest

from nnloop.device.native import host_isa, host_isas
from support.networks import FORMS, LAYERS, check_layer, check_random_network

ROUNDS = int(os.environ.get("NNLOOP_TEST_ROUNDS", 1))


def seeds(isa, count):
    """Each instruction set gets cases of its own, and the host's best gets the most."""
    first = 100_000 * host_isas().index(isa)
    return range(first, first + ROUNDS * count * (4 if isa == host_isa() else 1))


@pytest.mark.parametrize("isa", host_isas())
@pytest.mark.parametrize("layer", LAYERS)
def test_layer(layer, isa):
    for seed in seeds(isa, 12 if layer in ("convolution", "depthwise") else 4):
        check_layer(layer, seed, FORMS[seed % len(FORMS)], isa)


@pytest.mark.parametrize("isa", host_isas())
@pytest.mark.parametrize("form", FORMS)
def test_random_network(form, isa):
    for seed in seeds(isa, 4):
        check_random_network(seed, form, isa)
