"""What a .tflite file promises about its inputs and outputs, through the public interface."""

import numpy as np
import pytest

from nnloop.protocol import ErrorStatus, NNLoopError
from nnloop.runtime import open_sandbox
from support.litert import (
    Constant,
    Graph,
    Input,
    Output,
    Quantization,
    assert_close,
    random_array,
    run_litert,
    schema,
    tflite_file,
)

STEPS = Quantization(0.05, 3)


def convolve(graph, rng, image):
    weights = Constant(random_array(rng, "int8", (8, 3, 3, 8)), Quantization(1 / 512))
    bias = Constant(random_array(rng, "int32", 8), Quantization(0.05 / 512))
    options = schema.Conv2DOptionsT(strideH=1, strideW=1)
    return graph.apply("CONV_2D", [image, weights, bias], Output("int8", STEPS), options)


def assert_all_equal(outputs, expected):
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        assert_close(actual, wanted, label=f"output {index}")


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("devices", [["cpu"], ["vsi-npu", "cpu"]])
async def test_outputs_may_also_feed_later_operations(devices, mode):
    """Each output is read again: in its own step, in the next one, or both. One would otherwise be fused away."""
    rng, graph = np.random.default_rng(0), Graph()
    first = convolve(graph, rng, Input(random_array(rng, "int8", (1, 6, 6, 8)), STEPS))
    rectified = graph.apply("RELU", [first], Output("int8", STEPS))
    second = convolve(graph, rng, rectified)
    refused = graph.apply("PADV2", [second, np.int32([[0, 0]] * 4), Constant(np.int8(0), STEPS)], Output("int8", STEPS))
    total = graph.apply("ADD", [convolve(graph, rng, refused), first], Output("int8", STEPS), schema.AddOptionsT())
    graph.outputs = [total, first, second, refused]
    content = tflite_file(graph)
    async with open_sandbox(devices) as sandbox:
        model = await sandbox.prepare(content, partition="greedy", compile=mode)
        result = await model.execute(graph.values)
    assert [step.device for step in result.timing.steps] == [*devices, *devices[:-1]]
    assert_all_equal(result.outputs, run_litert(content, graph.values))


@pytest.mark.parametrize("devices", [["cpu"], ["vsi-npu", "cpu"]])
async def test_open_dimensions_follow_the_input(devices):
    rng, graph = np.random.default_rng(1), Graph()
    image = convolve(graph, rng, Input(np.zeros((1, 1, 1, 8), np.int8), STEPS, signature=(-1, -1, -1, 8)))
    sizes = graph.apply("SHAPE", [image], Output("int32"), schema.ShapeOptionsT(schema.TensorType.INT32))
    batch = graph.apply("SLICE", [sizes, np.int32([0]), np.int32([1])], Output("int32"))
    shape = graph.apply(
        "CONCATENATION", [batch, np.int32([-1])], Output("int32", shape=(2,)), schema.ConcatenationOptionsT()
    )
    graph.outputs = [graph.apply("RESHAPE", [image, shape], Output("int8", STEPS))]
    content = tflite_file(graph)
    async with open_sandbox(devices) as sandbox:
        model = await sandbox.prepare(content, partition="greedy")
        for size in [(1, 1, 1), (3, 5, 4), (2, 9, 7), (3, 5, 4)]:
            inputs = [random_array(rng, "int8", (*size, 8))]
            assert_all_equal((await model.execute(inputs)).outputs, run_litert(content, inputs))
        with pytest.raises(NNLoopError, match=r"\[-1, -1, -1, 8\].*\[1, 2, 2, 7\]") as caught:
            await model.execute([np.zeros((1, 2, 2, 7), np.int8)])
        assert caught.value.status is ErrorStatus.INVALID_ARGUMENT


async def test_each_signature_runs_by_its_own_input_names():
    rng, graphs = np.random.default_rng(2), {"SUB": Graph(), "DIV": Graph()}
    inputs = {"left": random_array(rng, "float32", 4), "right": random_array(rng, "float32", 4)}
    for name, graph in graphs.items():
        operands = [Input(inputs["left"], name="first:0"), Input(inputs["right"], name="second:0")]
        graph.outputs = [graph.apply(name, operands, Output("float32"))]
    signatures = {name: (index, {"right": 1, "left": 0}, {"result": 2}) for index, name in enumerate(graphs)}
    content = tflite_file(*graphs.values(), signatures=signatures)
    async with open_sandbox(["cpu"]) as sandbox:
        for signature, combine in [(None, np.subtract), ("SUB", np.subtract), ("DIV", np.divide)]:
            model = await sandbox.prepare(content, signature=signature)
            for given in (inputs, {"second:0": inputs["right"], "first:0": inputs["left"]}):
                assert_all_equal((await model.execute(given)).outputs, [combine(*inputs.values())])
