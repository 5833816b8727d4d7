"""The cost models, against Vela's estimates, published latencies and the hardware's structure."""

import functools
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest

from nnloop.device.npu import BUILTIN_PROFILES
from nnloop.protocol import Model
from nnloop.protocol.operations.convolution import Conv2D
from nnloop.protocol.operations.movement import Pad
from nnloop.protocol.operations.unary import Relu
from nnloop.protocol.operations.window import Padding
from support.data import ZOO, needs_data, zoo_path
from support.planning import UNIT, Layers, plan_for

sys.path.insert(0, str(Path(__file__).parents[3] / "benchmarks"))

from npu_layers import FAMILIES, generate
from npu_published import IN_ZOO, REBUILT, rebuild

ETHOS = ("ethos-u55-128", "ethos-u65-256")


@functools.cache
def zoo_model(name):
    return Model.from_tflite(zoo_path(name).read_bytes())


def npu_ms(plan):
    return sum(step.modelled_us for step in plan.steps if step.device != "cpu") / 1000


def assert_accurate(ratios):
    assert statistics.median(abs(ratio - 1) for ratio in ratios.values()) <= 0.25, ratios
    assert all(0.5 <= ratio <= 2 for ratio in ratios.values()), ratios


def last_cost(builder, output, profile):
    return plan_for(builder.build(output), profile, "cpu", strategy="greedy").operations[-1].cost


@needs_data
@pytest.mark.parametrize("profile", ETHOS)
def test_ethos_agrees_with_vela_on_the_zoo(profile):
    agreed, ratios = [], {}
    for name, vela in ((name, entry["vela"][profile]) for name, entry in ZOO.items() if entry.get("vela")):
        plan = plan_for(zoo_model(name), profile, "cpu", strategy="greedy")
        agreed += [one.supported != (one.index in vela["cpu_operations"]) for one in plan.operations]
        if vela["npu_ms"]:
            ratios[name] = npu_ms(plan) / vela["npu_ms"]
    assert len(agreed) > 1500 and np.mean(agreed) >= 0.99
    assert_accurate(ratios)


@needs_data
@pytest.mark.parametrize("strategy", ["cost", "greedy"])
def test_vsi_npu_agrees_with_the_published_latencies(strategy):
    totals = {name: plan_for(zoo_model(name), strategy=strategy).modelled_us / 1000 for name in IN_ZOO}
    assert_accurate({name: total / IN_ZOO[name].vsi_npu for name, total in totals.items()})


@needs_data
def test_the_default_board_cpu_agrees_with_the_published_latencies():
    totals = {name: plan_for(zoo_model(name), "cpu").modelled_us / 1000 for name in IN_ZOO}
    assert_accurate({name: total / IN_ZOO[name].cortex_a53 for name, total in totals.items()})


def test_vsi_npu_agrees_with_the_latencies_of_larger_networks():
    totals = {build: npu_ms(plan_for(Model.from_tflite(rebuild(build)), strategy="greedy")) for build in REBUILT}
    assert_accurate({build.__name__: total / REBUILT[build].vsi_npu for build, total in totals.items()})


# Microseconds that Vela 5.2.0 gives the whole of `generate(family, 200)` on the U55 and on the U65.
VELA_US = {
    "convolution": (131.8, 121.6),
    "first_convolution": (136.6, 67.9),
    "large_feature_maps": (10453.3, 4055.7),
    "dilated_convolution": (229.7, 112.5),
    "depthwise": (7829.6, 4266.0),
    "padded_convolution": (9.0, 5.6),
    "residual_blocks": (501.9, 128.0),
    "transposed_convolution": (57.0, 26.4),
    "fully_connected": (5.2, 1.9),
    "batch_matmul": (105.1, 66.8),
    "pooling": (61.7, 30.9),
    "elementwise": (451.7, 257.2),
    "maximum": (59.6, 14.9),
    "squared_difference": (32.6, 15.5),
    "activation": (36.0, 22.6),
    "prelu": (628.6, 110.7),
    "softmax": (36.2, 15.8),
    "mean": (6.3, 2.5),
    "reduction": (252.7, 240.4),
    "arg_max": (18.4, 9.2),
    "resize": (2156.3, 1203.2),
    "transpose": (17.6, 12.7),
    "concatenation": (803.5, 327.3),
    "pad": (1602.0, 2280.9),
    "lstm": (107.4, 22.6),
}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_each_kind_of_operation_is_within_2x_of_vela(family):
    model = Model.from_tflite(generate(family, 200))
    for profile, expected in zip(ETHOS, VELA_US[family.__name__], strict=True):
        plan = plan_for(model, profile, "cpu", strategy="greedy")
        assert {one.device for one in plan.operations} == {profile}
        assert 0.5 <= sum(one.cost.microseconds for one in plan.operations) / expected <= 2


@pytest.mark.parametrize("profile", BUILTIN_PROFILES)
def test_a_seventeenth_channel_shows_as_padding_waste(profile):
    def cost(depth):
        builder = Layers()
        plan = plan_for(
            builder.build(builder.conv(builder.conv(builder.conv(builder.image(64, 16), depth), depth), 16)),
            profile,
            strategy="greedy",
        )
        return plan.operations[1].cost

    assert cost(16).padding_waste < 0.05 and cost(17).padding_waste > 0.4
    assert cost(17).microseconds > 1.5 * cost(16).microseconds  # the arithmetic alone is 1.13 times as much


@pytest.mark.parametrize("profile", BUILTIN_PROFILES)
def test_reused_weights_are_compute_bound_and_streamed_ones_memory_bound(profile):
    builder = Layers()
    assert last_cost(builder, builder.conv(builder.conv(builder.image(16, 16), 256), 64, 5), profile).bound == "compute"
    builder = Layers()
    assert last_cost(builder, builder.conv(builder.image(4, 2048), 1024, 1), profile).bound == "memory"


def test_ethos_fuses_pads_and_activations_into_a_convolution():
    builder = Layers()
    padded = builder.apply(Pad(paddings=(0, 0, 1, 1, 1, 1, 0, 0)), builder.image(32, 16))
    model = builder.build(builder.apply(Relu(), builder.conv(padded, 16, padding=Padding.VALID)))
    pad, convolution, relu = (one.cost.microseconds for one in plan_for(model, "ethos-u65-256").operations)
    assert pad == relu == 0 < convolution


def test_ethos_fetches_sparse_weights_sooner():
    def cost(share_kept):
        rng, builder = np.random.default_rng(0), Layers()
        values = rng.integers(-127, 128, (512, 1, 1, 512), np.int8) * (rng.random((512, 1, 1, 512)) < share_kept)
        output = builder.apply(Conv2D(), builder.image(2, 512), builder.constant(values, UNIT))
        return last_cost(builder, output, "ethos-u55-128").microseconds

    assert cost(0.2) < 0.5 * cost(1)
