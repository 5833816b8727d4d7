"""Pools and resizes."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from nnloop.device.lowering import evaluate
from nnloop.protocol import Model
from support.layers import AWKWARD_CHANNELS
from support.litert import (
    Graph,
    Input,
    Output,
    assert_matches_litert,
    assert_operator_matches,
    random_array,
    random_quantization,
    schema,
    tflite_file,
)

SEEDS = range(5)
TYPES = ("float32", "uint8", "int8", "int16")


def image(rng, dtype, size):
    quantization = random_quantization(rng, dtype)
    shape = (rng.integers(1, 3), *size, rng.choice(AWKWARD_CHANNELS))
    return Input(random_array(rng, dtype, shape), quantization), Output(dtype, quantization)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("L2_POOL_2D", "float32"), *((name, dtype) for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D") for dtype in TYPES)],
)
def test_pool(name, dtype, seed):
    rng = np.random.default_rng([seed, *(name + dtype).encode()])
    kernel, stride, padding = rng.choice([1, 2, 2, 3, 7], 2), rng.integers(1, 4, 2), rng.integers(2)
    data, output = image(rng, dtype, rng.integers(1, 10, 2) + (padding == schema.Padding.VALID) * (kernel - 1))
    options = schema.Pool2DOptionsT(padding, *stride[::-1], *kernel[::-1], rng.choice([0, 0, 1, 2, 3]))
    assert_operator_matches(name, [data], output, options)


@pytest.mark.parametrize("name", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_a_window_far_larger_than_the_image_costs_no_more_than_the_image(name):
    data, output = image(np.random.default_rng(0), "int8", (3, 4))
    assert_operator_matches(name, [data], output, schema.Pool2DOptionsT(schema.Padding.SAME, 1, 1, 30_000, 30_000))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(("RESIZE_BILINEAR", dtype) for dtype in TYPES),
        *(("RESIZE_NEAREST_NEIGHBOR", dtype) for dtype in (*TYPES, "float16", "bool")),
    ],
)
def test_resize(name, dtype, seed):
    rng = np.random.default_rng([seed, *(name + dtype).encode()])
    data, output = image(rng, dtype, rng.integers(1, 12, 2))
    size = np.int32(np.multiply(data.value.shape[1:3], 2) if seed % 5 == 4 else rng.integers(1, 30, 2))
    bilinear = name == "RESIZE_BILINEAR"
    corners, centres = [(False, False), (True, False), (False, True), (not bilinear, True)][seed % 4]
    table = schema.ResizeBilinearOptionsT if bilinear else schema.ResizeNearestNeighborOptionsT
    options = table(alignCorners=corners, halfPixelCenters=centres)
    assert_operator_matches(name, [data, Input(size) if seed % 5 == 3 else size], output, options)


def pool_and_unpool(data, kernel):
    """A graph of MediaPipe's two operators, and the pool's outputs."""
    stored = struct.pack("<10i", 2, *kernel[::-1], *kernel[::-1], *[0] * 5)
    graph = Graph()
    pooled = Output("float32", shape=np.floor_divide(data.shape, (1, *kernel, 1)))
    results = graph.apply("MaxPoolingWithArgmax2D", [Input(data)], [pooled, pooled], stored)
    graph.outputs = [graph.apply("MaxUnpooling2D", results, Output("float32", shape=data.shape), stored)]
    return graph, results


@pytest.mark.parametrize("kernel", [(2, 2), (3, 2)])
def test_mediapipe_pool_and_unpool(kernel):
    """Of LiteRT's kernels only XNNPACK's know these two, and they keep the positions in a form of their own."""
    data = random_array(np.random.default_rng(0), "float32", (1, 6, 8, 3))
    content = tflite_file(pool_and_unpool(data, kernel)[0])
    assert_matches_litert(content, [data], tolerance=0, oracle=Interpreter(model_content=content))


def test_mediapipe_positions_name_each_windows_first_maximum():
    data = np.float32([[1, 5, -3, -3], [5, 0, -2, -2]]).reshape(1, 2, 4, 1)
    graph, graph.outputs = pool_and_unpool(data, (2, 2))
    maxima, positions = evaluate(Model.from_tflite(tflite_file(graph)), [data])
    np.testing.assert_array_equal(maxima.ravel(), [5, -2])
    np.testing.assert_array_equal(positions.ravel(), np.float32([1.1, 2.1]))
