"""The kernels against the reference, on every instruction set that this host runs."""

import os

import numpy as np
import pytest

from nnloop.device.native import host_isa, host_isas
from nnloop.protocol import Quantization
from nnloop.protocol.graph import Activation
from nnloop.protocol.operations.convolution import Conv2D
from nnloop.protocol.operations.window import Padding
from support.networks import FORMS, LAYERS, Network, check_layer, check_random_network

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


@pytest.mark.parametrize("isa", host_isas())
@pytest.mark.parametrize("activation", [Activation.NONE, Activation.RELU])
@pytest.mark.parametrize("exponents", [(-14, 1), (-23, 3)])
def test_requantisation_steps_exactly_where_the_reference_does(exponents, activation, isa):
    """Each channel's bias puts the sums 0..255 across one step of the output, where a wrong rounding would show."""
    network, channels = Network(0, "int8"), 4000
    rng, builder = network.rng, network.builder
    fractions = np.where(rng.random(channels) < 0.2, 0.5, rng.uniform(0.5, 1, channels))
    multipliers = (fractions * 2.0 ** rng.integers(*exponents, channels)).astype(np.float32)
    bias = np.round((rng.integers(-100, 150, channels) + 0.5) / multipliers).clip(-(2**30), 2**30).astype(np.int32)
    network.inputs = [np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 256, 1)]
    x = builder.input("int8", (1, 1, 256, 1), Quantization(1))
    weights = builder.constant(np.ones((channels, 1, 1, 1), np.int8), Quantization(multipliers, 0, 0))
    kind = Conv2D(activation=activation)
    network.check([builder.apply(kind, x, weights, builder.constant(bias), quantization=Quantization(1, -25))], isa)


@pytest.mark.parametrize("isa", host_isas())
@pytest.mark.parametrize(("shape", "units"), [((1, 9, 11, 17), 40), ((3, 6, 5, 48), 16), ((1, 2, 40, 130), 12)])
def test_3x3_float_convolutions_that_go_by_winograd(shape, units, isa):
    network = Network(0, "float32")
    kind = Conv2D(padding=Padding.SAME, activation=Activation.RELU6)
    y = network.weighted(kind, network.function(network.input(shape)), (units, 3, 3, shape[3]))
    network.check([network.arithmetic(y)], isa, threads=2)
