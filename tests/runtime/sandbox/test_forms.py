"""Shapes, parameters and omissions that arrive with the request."""

import numpy as np
import pytest
from attrs import evolve

from nnloop.device.cpu import CpuDevice
from nnloop.protocol import Model, ModelBuilder
from nnloop.protocol.graph import UNKNOWN, Operation, Subgraph, Tensor
from nnloop.protocol.operations.matrix import FullyConnected
from nnloop.protocol.operations.movement import Transpose
from nnloop.runtime import Limits, open_sandbox
from support.sandbox import Answers, fails, first, full, scaling


class CountingCpu(CpuDevice):
    compiled = 0

    def compile(self, step, options):
        self.compiled += 1
        return super().compile(step, options)


@pytest.fixture
def cpu():
    return CountingCpu()


async def test_each_shape_is_compiled_once_and_the_cache_is_bounded(cpu):
    async with open_sandbox([cpu], limits=Limits(forms=2)) as sandbox:
        model, answers = await sandbox.prepare(scaling(3, (UNKNOWN, 4))), Answers()
        assert model.inputs[0].shape == (UNKNOWN, 4)
        for number in range(20):
            model.submit([full(number, (1 + number % 2, 4))], answers, number)
        await answers.wait_for(20)
        for number, result in answers.items():
            np.testing.assert_array_equal(result.outputs[0], full(3 * number, (1 + number % 2, 4)), strict=True)
        counts = []
        for rows in (1, 3, 1, 2, 0):
            assert (await model.execute([full(1, (rows, 4))])).outputs[0].shape == (rows, 4)
            counts.append(cpu.compiled)
        assert counts[:4] == [2, 3, 3, 4]
        with fails("INVALID_ARGUMENT", "expected float32 [-1, 4]", "got float32 [2, 5]"):
            await model.execute([full(1, (2, 5))])


async def test_a_parameter_picks_its_form_and_a_bad_one_fails_only_its_request(cpu):
    tensors = (Tensor(np.float32, (2, 3, 4)), Tensor(np.int32, (3,)), Tensor(np.float32, (UNKNOWN,) * 3))
    graph = Subgraph(tensors, (Operation(Transpose(), (0,), (2,), {"permutation": (1,)}),), (0, 1), (2,))
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    async with open_sandbox([cpu]) as sandbox:
        model = await sandbox.prepare(Model((graph,)))
        for axes in ([2, 0, 1], [1, 2, 0]) * 3:
            np.testing.assert_array_equal((await model.execute([x, np.int32(axes)])).outputs[0], x.transpose(axes))
            with fails("INVALID_ARGUMENT", "operation 0 (TRANSPOSE)"):
                await model.execute([x, np.int32([0, 0, 7])])
    assert cpu.compiled == 2


async def test_an_optional_input_may_be_omitted(sandbox):
    builder = ModelBuilder()
    x, bias = builder.input(np.float32, (1, 4), name="x"), builder.input(np.float32, (2,))
    model = await sandbox.prepare(
        builder.build(builder.apply(FullyConnected(), x, builder.constant(full(1, (2, 4))), bias))
    )
    for _ in range(3):
        assert first(await model.execute([full(1), full(10, (2,))])) == 14
        assert first(await model.execute([full(1), None])) == first(await model.execute({"x": full(1)})) == 4


async def test_a_suggested_shape_that_cannot_run_does_not_refuse_the_model(sandbox):
    builder = ModelBuilder()
    x = builder.input(np.float32, (1, UNKNOWN))
    builder.tensors[x] = evolve(builder.tensors[x], default_shape=(1, 1))
    model = await sandbox.prepare(builder.build(builder.apply(FullyConnected(), x, builder.constant(full(1, (2, 4))))))
    assert first(await model.execute([full(2)])) == 8


async def test_a_request_may_leave_while_its_form_is_compiled(sandbox):
    model, answers = await sandbox.prepare(scaling(2, (UNKNOWN,))), Answers()
    model.submit([full(1, (5,))], answers, "alone").cancel()
    leaver = model.submit([full(1, (5,))], answers, "leaver")
    model.submit([full(1, (5,))], answers, "stayer")
    leaver.cancel()
    await answers.wait_for(3)
    assert answers.statuses() == {"alone": "CANCELLED", "leaver": "CANCELLED", "stayer": "OK"}
