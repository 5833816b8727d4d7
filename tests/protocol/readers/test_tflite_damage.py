"""No damage to a file may end in anything but a refusal or a result: the fuzzer's check, on seeded mutations."""

import numpy as np
import pytest

from support.data import needs_data, zoo_path
from support.layers import FORMS, weighted_operands
from support.litert import Graph, Output, schema, tflite_file
from support.tflite_faults import check_any_file, with_damaged_bytes, with_damaged_fields


def small_network(form):
    graph = Graph()
    *operands, like = weighted_operands(np.random.default_rng(0), FORMS[form], (1, 5, 5, 2), (2, 3, 3, 2), 0, 18)
    image = graph.apply("CONV_2D", operands, like, schema.Conv2DOptionsT(strideH=1, strideW=1))
    image = graph.apply("PAD", [image, np.int32([[0, 0], [1, 1], [0, 2], [0, 0]])], like)
    image = graph.apply("AVERAGE_POOL_2D", [image], like, schema.Pool2DOptionsT(0, 2, 2, 3, 3))
    image = graph.apply("RESIZE_BILINEAR", [image, np.int32([5, 5])], like, schema.ResizeBilinearOptionsT())
    image = graph.apply("ADD", [image, image], like, schema.AddOptionsT())
    shape = graph.apply("SHAPE", [image], Output("int32"), schema.ShapeOptionsT(schema.TensorType.INT32))
    image = graph.apply("TRANSPOSE_CONV", [shape, 1, image], like, schema.TransposeConvOptionsT(0, 1, 1))
    rows = graph.apply("RESHAPE", [image, np.int32([-1, 10])], like)
    product = graph.apply("MEAN", [rows, np.int32([0])], like, schema.ReducerOptionsT())
    graph.outputs = [product, image]
    return tflite_file(graph, signatures={"main": (0, {"image": 0}, {"mean": product})})


def assert_survives(content, damage, count):
    assert check_any_file(content)
    ran = sum(check_any_file(damage(np.random.default_rng(seed), content)) for seed in range(count))
    assert 0 < ran < count


@pytest.mark.parametrize("damage", [with_damaged_bytes, with_damaged_fields])
@pytest.mark.parametrize("form", ["float32", "uint8", "int8-per-channel", "hybrid-per-channel"])
def test_a_damaged_generated_model(form, damage):
    assert_survives(small_network(form), damage, 100)


@needs_data
@pytest.mark.parametrize("name", ["micro_speech_quantized", "trained_lstm", "okay_nabu"])
def test_a_damaged_public_model(name):
    assert_survives(zoo_path(name).read_bytes(), with_damaged_fields, 25)
