import numpy as np
import pytest

from nnloop.device import Refusal
from nnloop.device.npu import BUILTIN_PROFILES, NpuDevice, load_profile
from nnloop.device.npu.facts import FACTS
from nnloop.protocol import Quantization
from nnloop.protocol.graph import KINDS
from nnloop.protocol.operations.movement import BatchToSpaceNd, SpaceToBatchNd
from nnloop.protocol.operations.unary import Relu
from nnloop.protocol.operations.window import Padding
from support.planning import UNIT, Layers, plan_for

VSI, ANDROID, U65, U55 = BUILTIN_PROFILES
IMAGE = (1, 8, 8, 4)


def ones(*shape, dtype=np.int8, quantization=UNIT):
    return np.ones(shape, dtype), quantization


def node(name, shape=IMAGE, *constants, dtype="int8", output=None, **attributes):
    load_profile(VSI).support.check()  # which defines every kind
    builder = Layers()
    quantization = UNIT if dtype in ("int8", "uint8", "int16") else None
    inputs = [builder.input(dtype, shape, quantization), *(builder.constant(*constant) for constant in constants)]
    graph = builder.subgraph(builder.apply(KINDS[name](**attributes), *inputs, **(output or {})))
    return graph.node(graph.operations[0])


PER_CHANNEL = Quantization([0.1, 0.2], [0, 0], axis=0)
SLICE = {"begin": (0, 0, 0, 0), "end": IMAGE}

# Each row: profile, the refusal or None, and the operation.
CASES = [
    (VSI, None, lambda: node("CONV_2D", IMAGE, ones(2, 1, 1, 4, quantization=PER_CHANNEL))),
    (VSI, None, lambda: node("TANH", dtype="float32")),
    (VSI, ("operator", "TILE"), lambda: node("TILE", multiples=(1, 1, 1, 2))),
    (VSI, ("output type", "int16"), lambda: node("RELU", dtype="int16")),
    (VSI, ("input type", "int64"), lambda: node("NEG", dtype="int64")),
    (VSI, ("rank", "7", "at most 6"), lambda: node("RELU", (1,) * 7)),
    (VSI, ("dimension", "0", "at least 1"), lambda: node("RELU", (0, 4))),
    (VSI, ("inner dimension", "65536", "at most 65535"), lambda: node("RELU", (1, 65536))),
    (VSI, None, lambda: node("RELU", (65536, 1))),
    (VSI, ("float data with quantised weights",), lambda: node("CONV_2D", IMAGE, ones(2, 1, 1, 4), dtype="float32")),
    (VSI, ("batch when grouped is true", "2"), lambda: node("CONV_2D", (2, 8, 8, 4), ones(2, 1, 1, 2))),
    (VSI, None, lambda: node("CONV_2D", (2, 8, 8, 4), ones(2, 1, 1, 4))),
    (VSI, ("cuts batch",), lambda: node("SLICE", (2, 4), begin=(0, 0), size=(1, 4))),
    (VSI, ("ellipsis or new axis",), lambda: node("STRIDED_SLICE", **SLICE, strides=(1,) * 4, ellipsis_mask=1)),
    (
        VSI,
        ("both operands transposed",),
        lambda: node("BATCH_MATMUL", (4, 4), ones(4, 4), transpose_left=True, transpose_right=True),
    ),
    (ANDROID, ("per channel weights",), lambda: node("FULLY_CONNECTED", (1, 4), ones(2, 4, quantization=PER_CHANNEL))),
    (ANDROID, ("input type", "int8", "float32"), lambda: node("TANH", output={"quantization": Quantization(1 / 128)})),
    (ANDROID, ("kernel area", "6561", "at most 6400"), lambda: node("CONV_2D", (1, 81, 81, 1), ones(1, 81, 81, 1))),
    (ANDROID, ("batch or channel padding", "3"), lambda: node("PAD", paddings=(0, 0, 0, 0, 0, 0, 1, 2))),
    (ANDROID, None, lambda: node("PAD", paddings=(0, 0, 1, 1, 1, 1, 0, 0))),
    (ANDROID, ("moves batch",), lambda: node("TRANSPOSE", permutation=(1, 0, 2, 3))),
    (ANDROID, ("second input rank", "3", "1"), lambda: node("PRELU", IMAGE, ones(1, 1, 4))),
    (ANDROID, ("reduces every axis",), lambda: node("REDUCE_MAX", axes=(0, 1, 2, 3), keep_dims=True)),
    (ANDROID, ("operator", "RESIZE_NEAREST_NEIGHBOR"), lambda: node("RESIZE_NEAREST_NEIGHBOR", size=(16, 16))),
    (U55, ("data type", "float32", "int8, uint8 or int16"), lambda: node("RELU", dtype="float32")),
    (U55, None, lambda: node("NEG", dtype="int32")),
    (U55, ("stride", "4", "at most 3"), lambda: node("DEPTHWISE_CONV_2D", IMAGE, ones(1, 1, 1, 4), stride=(4, 4))),
    (U65, None, lambda: node("CONV_2D", IMAGE, ones(2, 4, 4, 4), stride=(4, 4))),
    (
        U65,
        ("stride when padded is true", "4"),
        lambda: node("CONV_2D", IMAGE, ones(2, 5, 5, 4), stride=(4, 4), padding=1),
    ),
    (U65, ("kernel side when padded is true", "9"), lambda: node("AVERAGE_POOL_2D", kernel=(9, 9), padding=1)),
    (
        U65,
        ("weight sum", "8890000"),
        lambda: node("FULLY_CONNECTED", (1, 70000), (np.full((1, 70000), 127, np.int8), UNIT)),
    ),
    (U65, ("scale factor", "3", "1, 2, 4 or 8"), lambda: node("RESIZE_BILINEAR", size=(24, 24))),
    (U65, None, lambda: node("RESIZE_BILINEAR", size=(15, 15), align_corners=True)),
    (U65, None, lambda: node("RESIZE_BILINEAR", (1, 1, 1, 4), size=(33, 33), half_pixel_centers=True)),
    (
        U65,
        ("scale factor when half pixel centers is true", "4"),
        lambda: node("RESIZE_BILINEAR", size=(32, 32), half_pixel_centers=True),
    ),
    (U65, ("equal scale factors",), lambda: node("RESIZE_NEAREST_NEIGHBOR", size=(16, 32))),
    (U65, ("reduces channels of an image",), lambda: node("MEAN", axes=(3,))),
    (
        U65,
        ("input channels", "128", "at most 127"),
        lambda: node("ARG_MAX", (1, 128), axis=1, output={"dtype": "int32"}),
    ),
    (U65, ("batch or channel stride", "2"), lambda: node("STRIDED_SLICE", **SLICE, strides=(1, 1, 1, 2))),
    (U65, None, lambda: node("STRIDED_SLICE", **SLICE, strides=(1, 2, 2, 1))),
    (U65, ("stride", "3", "at most 2"), lambda: node("TRANSPOSE_CONV", IMAGE, ones(2, 3, 3, 4), stride=(3, 3))),
]


@pytest.mark.parametrize(("profile", "expected", "make"), CASES)
def test_a_refusal_gives_the_rule_and_the_actual_and_allowed_values(profile, expected, make):
    refusal = NpuDevice(profile).refusal(make())
    if expected is None:
        assert refusal is None
    else:
        assert isinstance(refusal, Refusal) and refusal.actual and refusal.allowed
        assert (refusal.rule, refusal.actual, refusal.allowed)[: len(expected)] == expected


@pytest.mark.parametrize("profile", BUILTIN_PROFILES)
def test_built_in_profiles_pass_the_checks_made_of_a_users_own(profile):
    support = load_profile(profile).support
    support.check()
    assert "CONV_2D" in support.by_operation()


def test_every_fact_is_documented(pytestconfig):
    page = (pytestconfig.rootpath / "docs/npu-profiles.md").read_text()
    assert [name for name in FACTS if f"`{name}`" not in page] == []


def dilated(dtype="int8", between=None):
    """A dilated convolution as TensorFlow writes it."""
    builder = Layers()
    x = builder.input(dtype, (1, 32, 32, 16), UNIT if dtype == "int8" else None)
    x = builder.apply(SpaceToBatchNd(block=(4, 4), paddings=((4, 4), (4, 4))), x)
    x = builder.conv(x, 16, padding=Padding.VALID)
    x = builder.apply(between, x) if between else x
    return builder.build(builder.apply(BatchToSpaceNd(block=(4, 4), crops=((0, 0), (0, 0))), x))


@pytest.mark.parametrize("profile", [U65, U55])
def test_ethos_takes_a_convolution_between_space_and_batch_as_one_dilated_convolution(profile):
    builder = Layers()
    plain = builder.build(builder.conv(builder.image(32, 16), 16, dilation=(4, 4)))
    plan = plan_for(dilated(), profile, "cpu")
    assert [one.device for one in plan.operations] == [profile] * 3
    assert plan.modelled_us == pytest.approx(plan_for(plain, profile, "cpu").modelled_us, rel=0.02)


def test_ethos_refuses_space_and_batch_around_anything_else():
    assert [one.supported for one in plan_for(dilated(between=Relu()), U65, "cpu").operations] == [
        False,
        True,
        True,
        False,
    ]
    assert [one.supported for one in plan_for(dilated("float32"), U65, "cpu").operations] == [False] * 3
