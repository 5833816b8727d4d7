import logging
import re
import time

import numpy as np
import pytest
import trio
from attrs import evolve

from nnloop.protocol import Model, ModelBuilder
from nnloop.protocol.graph import Signature
from nnloop.protocol.operations.binary import Sub
from nnloop.runtime import Output, Result, StepDone, open_sandbox
from nnloop.runtime.timeline import Recorder
from support.sandbox import SHAPE, Answers, alternating, braking, device, fails, first, forked, full, scaling, until


def difference():
    builder = ModelBuilder()
    a, b = (builder.input(np.float32, SHAPE, name=name) for name in "ab")
    model = builder.build(builder.apply(Sub(), a, b))
    return evolve(model, signatures={"serve": Signature(0, {"left": a, "right": b}, {})})


async def test_500_concurrent_requests_each_get_their_own_answer(brake):
    answers = {}

    async def ask(number):
        answers[number] = first(await model.execute([full(number)], priority=("low", "medium", "high")[number % 3]))

    async with open_sandbox(**brake.options) as sandbox:
        model = await sandbox.prepare(alternating(2), partition="greedy")
        async with trio.open_nursery() as nursery:
            for number in range(500):
                nursery.start_soon(ask, number)
        assert [entry["executed"] for entry in sandbox.stats()["devices"]] == [1500, 1000]
        assert sandbox.stats()["requests"] == {"active": 0, "waiting": 0, "bytes": 0, "answered": {"OK": 500}}
    assert answers == {number: 8 * number for number in range(500)}


async def test_branches_overlap_and_an_output_streams_as_soon_as_it_exists(brake):
    async with open_sandbox(**brake.options) as sandbox:
        model = await sandbox.prepare(forked(), partition="greedy")
        brake.hold()
        async with model.stream([full(3)]) as events:
            await brake.reached()
            step, output = await anext(events), await anext(events)
            assert (step.device, output.index, output.name, output.tensor[0, 0]) == ("vsi-npu", 1, "doubled", 6)
            assert device(sandbox, "cpu")["running"] == 1
            output.tensor[...] = 0
            brake.let_go()
            rest = [event async for event in events]
    assert [type(event) for event in rest] == [StepDone, Output, Result]
    assert [array[0, 0] for array in rest[-1].outputs] == [3, 6]
    assert {step.index: step, rest[0].index: rest[0]} == dict(enumerate(rest[-1].timing.steps))


async def test_times_are_sums_over_steps_and_the_log_shows_the_pipeline(brake, caplog):
    caplog.set_level(logging.DEBUG, "nnloop")
    async with open_sandbox(**brake.options) as sandbox:
        model = await sandbox.prepare(alternating(), partition="greedy")
        timing = (await model.execute([full(1)])).timing
    assert [(step.index, step.device) for step in timing.steps] == [(0, "vsi-npu"), (1, "cpu"), (2, "vsi-npu")]
    assert all(0 < step.time_on_device_us <= step.time_in_driver_us and step.queued_us >= 0 for step in timing.steps)
    for name in ("time_on_device_us", "time_in_driver_us", "queued_us", "modelled_us"):
        assert getattr(timing, name) == pytest.approx(sum(getattr(step, name) for step in timing.steps))
    assert timing.time_in_driver_us + timing.queued_us <= timing.total_us
    assert (timing.modelled_us, timing.paced_us) == (pytest.approx(model.plan.modelled_us), 0)
    step = "start compute.*finished compute.*timeOnDevice.*timeInDriver.*loop->proc done.*"
    assert re.search(f"supported operations.*2 of 3.*prepare.*{step * 3}", caplog.text, re.DOTALL)


async def test_a_paced_device_takes_its_modelled_time():
    async with open_sandbox(["ethos-u55-128", "cpu"], threads=1, paced=True) as sandbox:
        shape = (1, 20_000)
        model, answers = await sandbox.prepare(scaling(2, shape), compile="never"), Answers()
        received_ns = time.monotonic_ns()
        for number in range(5):
            model.submit([full(1, shape)], answers, number, received_ns=received_ns)
        await answers.wait_for(5)
    timings = [result.timing for result in answers.values()]
    assert all(timing.time_in_driver_us + timing.paced_us >= timing.modelled_us - 1 for timing in timings)
    assert sum(timing.paced_us for timing in timings) > 0
    assert timings[-1].queued_us > 3.9 * model.plan.modelled_us


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([full(1)], ["expected 2 inputs", "'a', 'b'", "got 1"]),
        ([full(1), full(1).astype(np.int8)], ["input 1 ('b')", "expected float32 [1, 4]", "got int8 [1, 4]"]),
        ([full(1), full(1).astype(">f4")], ["expected float32", "got >f4"]),
        ([full(1, (4,)), full(1)], ["input 0", "expected float32 [1, 4]", "got float32 [4]"]),
        ([None, full(1)], ["input 0", "cannot be omitted"]),
        ([[[1], [2, 3]], full(1)], ["input 0", "not an array"]),
        ({"a": full(1)}, ["input 1 ('b')", "cannot be omitted"]),
        ({"a": full(1), "c": full(1)}, ["'a', 'b'", "got 'c'"]),
        ({"a": full(1), "left": full(1)}, ["given twice"]),
        (full(1), ["a list", "got ndarray"]),
    ],
)
async def test_wrong_inputs_are_refused_by_name(sandbox, inputs, words):
    model = await sandbox.prepare(difference())
    for _ in range(5):  # a quick step takes another way from its second run on
        with fails("INVALID_ARGUMENT", *words):
            await model.execute(inputs)
        assert first(await model.execute({"b": full(1), "left": full(5)})) == 4


@pytest.mark.parametrize(
    "options",
    [{"priority": "urgent"}, {"priority": []}, {"timeout": -1}, {"timeout": float("nan")}, {"timeout": "1"},
     {"timeout": True}, {"loop_timeout": -1}],
)  # fmt: skip
async def test_wrong_options_are_refused_by_name(sandbox, options):
    model = await sandbox.prepare(scaling())
    for _ in range(5):
        await model.execute([full(1)], timeout=float("inf"))
        with fails("INVALID_ARGUMENT", *options):
            await model.execute([full(1)], **options)


async def test_bad_requests_fail_no_good_ones(sandbox):
    model, answers = await sandbox.prepare(braking()), Answers()
    for number in range(150):
        model.submit([{3: full(-1), 7: full(1, (2,))}.get(number % 30, full(number))], answers, number)
    await answers.wait_for(150)
    bad = {3: "GENERAL_FAILURE", 7: "INVALID_ARGUMENT"}
    assert answers.statuses() == {number: bad.get(number % 30, "OK") for number in range(150)}
    assert all(first(answer) == number for number, answer in answers.items() if number % 30 not in bad)


async def test_a_failing_callback_harms_no_other_request(sandbox, caplog):
    model = await sandbox.prepare(braking())
    model.submit([full(1)], lambda *_: 1 / 0)
    assert first(await model.execute([full(2)])) == 2
    assert "ZeroDivisionError" in caplog.text


async def test_outputs_that_are_inputs_constants_or_repeats_belong_to_the_caller(sandbox):
    builder = ModelBuilder()
    x, constant = builder.input(np.float32, SHAPE), builder.constant(full(7))
    y = builder.apply(Sub(), x, constant)
    model, given = await sandbox.prepare(builder.build(x, constant, y, y)), full(9)
    for _ in range(4):
        for output, expected in zip((await model.execute([given])).outputs, (9, 7, 2, 2), strict=True):
            np.testing.assert_array_equal(output, full(expected), strict=True)
            output[...] = 0


async def test_a_model_with_no_steps_is_answered(sandbox):
    builder = ModelBuilder()
    builder.input(np.float32, SHAPE)
    five = builder.constant(full(5))
    model = await sandbox.prepare(builder.build(builder.apply(Sub(), five, builder.constant(full(1)))))
    async with model.stream([full(0)]) as events:
        output, result = [event async for event in events]
    assert (output.tensor[0, 0], first(result), result.timing.steps) == (4, 4, ())


async def test_inputs_are_not_read_after_a_call_raises():
    read, may_read = [], trio.Event()

    def late_reader(x, options):
        trio.from_thread.run(may_read.wait, trio_token=token)
        read.append(x[0, 0])
        return x

    token, given = trio.lowlevel.current_trio_token(), full(1)
    async with open_sandbox(["cpu"], custom_operators={"brake": late_reader}) as sandbox:
        model = await sandbox.prepare(braking())
        async with model.stream([given]):
            await until(lambda: may_read.statistics().tasks_waiting)
        given[...] = 2
        may_read.set()
        await until(lambda: read)
    assert read == [1]


async def test_strided_and_read_only_inputs_are_taken(sandbox):
    model = await sandbox.prepare(scaling(), compile="always")
    for given in (np.arange(8, dtype=np.float32)[None, ::-2], np.broadcast_to(np.float32(3), SHAPE)) * 3:
        np.testing.assert_array_equal((await model.execute([given])).outputs[0], 2 * given)


async def test_a_quick_step_runs_on_the_loop_but_users_code_never_does(sandbox):
    quick, custom = await sandbox.prepare(scaling(), compile="always"), await sandbox.prepare(braking())
    answers = Answers()
    for _ in range(200):
        await quick.execute([full(1)])
        await custom.execute([full(1)])
    assert quick.submit([full(4)], answers, "quick") is None and first(answers["quick"]) == 8
    assert custom.submit([full(4)], answers, "custom") is not None
    with fails("MISSED_DEADLINE_TRANSIENT"):
        await quick.execute([full(1)], timeout=0)


async def test_a_recorder_is_given_steps_and_layers_from_both_processes(brake):
    async with open_sandbox(**brake.options) as sandbox:
        model = await sandbox.prepare(alternating(), partition="greedy", name="three")
        await model.execute([full(1)])
        sandbox.recorder = recorder = Recorder()
        await model.execute([full(1)], priority="high")
        with fails("GENERAL_FAILURE"):
            await model.execute([full(-1)])
        sandbox.recorder = None
        await model.execute([full(1)])
        npu, cpu = (entry["pid"] for entry in sandbox.stats()["devices"])
    good, bad = recorder.timeline().inferences
    assert (good.network.name, good.priority, good.status, bad.status) == ("three", "high", "OK", "GENERAL_FAILURE")
    assert [run.process_id for run in good.steps] == [npu, cpu, npu] and npu != cpu
    for index, run in enumerate(good.steps):
        (span,) = run.spans
        assert span.operations == (index,)
        assert good.start_ns <= run.start_ns <= span.start_ns <= span.end_ns <= run.end_ns <= good.end_ns


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (b"GIF89a" + bytes(100), {}, []),
        ("no/such.tflite", {}, ["no/such.tflite", "No such file"]),
        ("/", {}, ["not a file"]),
        (42, {}, ["expected a path", "got int"]),
        ({"subgraphs": 1}, {}, []),
        (Model(()), {}, []),
        (scaling(), {"partition": "best"}, ["'cost' or 'greedy'", "'best'"]),
        (scaling(), {"compile": True}, ["compile"]),
        (scaling(), {"max_partitions": -1}, ["max_partitions"]),
        (scaling(), {"signature": "serve"}, ["serve"]),
    ],
)
async def test_what_is_not_a_model_is_refused(sandbox, source, options, words):
    with fails("INVALID_ARGUMENT", *words):
        await sandbox.prepare(source, **options)
    assert first(await (await sandbox.prepare(scaling())).execute([full(1)])) == 2


async def test_planning_options_and_missing_operators(brake):
    async with open_sandbox(**brake.options) as sandbox:
        model = await sandbox.prepare(alternating(2), partition="greedy", max_partitions=1)
        assert [step.device for step in model.plan.steps].count("vsi-npu") == 1
        with fails("INVALID_ARGUMENT", "1"):
            await sandbox.prepare(alternating(), strict=True)
    async with open_sandbox(["cpu"]) as sandbox:
        with fails("INVALID_ARGUMENT", "brake (operation 1)", "brake (operation 3)"):
            await sandbox.prepare(alternating(2))
