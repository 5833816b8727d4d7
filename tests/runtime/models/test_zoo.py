"""Public models against LiteRT's reference kernels, through the public interface."""

import numpy as np
import pytest
from attrs import evolve

from nnloop.device import CompileOptions
from nnloop.device.lowering import evaluate
from nnloop.protocol import Model, connect
from nnloop.protocol.graph import OMITTED, Subgraph
from nnloop.runtime import open_sandbox
from nnloop.runtime.servers import open_server
from support.data import ZOO, needs_data, zoo_expected, zoo_path
from support.litert import assert_close, litert, run_litert

pytestmark = needs_data

TOLERANCE = 1e-4
DEVICES = [pytest.param(["cpu"], id="cpu"), pytest.param(["vsi-npu", "cpu"], id="npu")]
SERVED = (
    "mobilenet_v2_1.0_224_quant",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "mobilenet_v1_0.25_128_quant",
    "kws_ref_model",
    "vww_96_int8",
    "pretrainedResnet_quant",
    "ad01_int8",
)
STATEFUL = [name for name, facts in ZOO.items() if facts["stateful"]]
SENSITIVE = [name for name, facts in ZOO.items() if "dynamic-range" in facts["quantisation"] or "yamnet" in name]
"""These round floats to integers on the way, so the last bit of one layer can move the outputs far."""


def assert_outputs_match(name, outputs, expected):
    for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
        tolerance = TOLERANCE
        if name in SENSITIVE:
            tolerance = max(tolerance, 2 * ZOO[name]["xnnpack_max_abs_difference"] / np.abs(wanted).max())
        assert_close(actual, wanted, tolerance, f"output {index} of {name}")


async def assert_runs(name, model):
    inputs, expected = zoo_expected(name)
    assert_outputs_match(name, (await model.execute(inputs)).outputs, expected)
    if name in STATEFUL:
        steps, answers = zoo_expected(name, sequence=True)
        async with model.session() as session:
            for step in range(len(steps[0])):
                result = await session.execute([array[step] for array in steps])
                assert_outputs_match(name, result.outputs, [array[step] for array in answers])
        assert_outputs_match(name, (await model.execute(inputs)).outputs, expected)


def test_the_zoo_is_whole():
    assert (len(ZOO), len(STATEFUL), len(SENSITIVE)) == (27, 3, 4)


@pytest.mark.parametrize("devices", DEVICES)
@pytest.mark.parametrize("name", ZOO)
async def test_embedded(name, devices):
    async with open_sandbox(devices) as sandbox:
        await assert_runs(name, await sandbox.prepare(zoo_path(name), partition="greedy"))


@pytest.mark.parametrize("devices", DEVICES)
async def test_over_the_socket(devices):
    async with (
        open_sandbox(devices) as sandbox,
        open_server(sandbox, "tcp://127.0.0.1:0") as server,
        connect(server.address) as client,
    ):
        for name in (*SERVED, *STATEFUL):
            await assert_runs(name, await client.prepare(zoo_path(name)))
        assert sandbox.stats()["devices"][0]["executed"] > 0


def cut_apart(model, value_of):
    """The model with every operation reading inputs of its own and writing outputs; and those inputs' values.

    Index tensors become constants, so that each operation has the static shape that a kernel needs.
    """
    main = model.main
    tensors, given = list(main.tensors), {}

    def fresh(index):
        if index == OMITTED or tensors[index].is_constant:
            return index
        value = value_of(index)
        is_index = value.dtype in (np.int32, np.int64)
        if not is_index:
            given[len(tensors)] = value
        tensors.append(evolve(tensors[index], shape=value.shape, ranked=True, data=value if is_index else None))
        return len(tensors) - 1

    operations = tuple(
        evolve(
            operation,
            inputs=tuple(map(fresh, operation.inputs)),
            deferred={name: tuple(map(fresh, held)) for name, held in operation.deferred.items()},
        )
        for operation in main.operations
    )
    outputs = tuple(index for operation in operations for index in operation.outputs)
    cut = Subgraph(tuple(tensors), operations, tuple(given), outputs)
    return evolve(model, subgraphs=(cut, *model.subgraphs[1:]), signatures={}), list(given.values())


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("name", SENSITIVE)
def test_each_layer_on_the_inputs_that_it_has_in_litert(name, mode):
    content = zoo_path(name).read_bytes()
    oracle = litert(content, experimental_preserve_all_tensors=True)
    run_litert(oracle, zoo_expected(name)[0])
    whole = Model.from_tflite(content)
    # LiteRT does not write a loop's results that nothing reads.
    needed = {index for operation in whole.main.operations for index in operation.reads}.union(whole.main.outputs)
    model, inputs = cut_apart(whole, oracle.get_tensor)
    outputs = dict(zip(model.main.outputs, evaluate(model, inputs, CompileOptions(compile=mode)), strict=True))
    for operation in model.main.operations:
        for index in needed.intersection(operation.outputs):
            label = f"operation {operation.index} ({operation.type})"
            assert_close(outputs[index], oracle.get_tensor(index), TOLERANCE, label)
