import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trio

from nnloop.device import Executable
from nnloop.device.cpu import CpuDevice
from nnloop.runtime import open_sandbox
from nnloop.runtime.actors.supervisor import back_off
from support.sandbox import (
    Answers,
    Board,
    Brake,
    braking,
    device,
    fails,
    first,
    full,
    is_running,
    scaling,
    until,
    wait_until,
)


async def ran_on(model):
    result = await model.execute([full(3)])
    assert first(result) == 6
    (step,) = result.timing.steps
    return step.device, step.fallback_from


async def restarted(sandbox, times):
    await until(lambda: device(sandbox)["restarts"] >= times and device(sandbox)["healthy"])


async def test_a_killed_process_is_replaced_with_its_models_and_health_tells_the_truth():
    async with open_sandbox() as sandbox:
        model = await sandbox.prepare(scaling(), partition="greedy", compile="always")
        assert await ran_on(model) == ("vsi-npu", None)
        assert sandbox.health() == {"ready": True, "degraded": False, "devices": {"vsi-npu": True, "cpu": True}}
        pid = device(sandbox)["pid"]
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not device(sandbox)["healthy"])
        assert sandbox.health() == {"ready": True, "degraded": True, "devices": {"vsi-npu": False, "cpu": True}}
        assert await ran_on(model) == ("cpu", "vsi-npu")
        meanwhile = await sandbox.prepare(scaling(2, (1, 4)), partition="greedy")
        await restarted(sandbox, 1)
        assert await ran_on(model) == await ran_on(meanwhile) == ("vsi-npu", None)
        assert device(sandbox)["pid"] != pid and device(sandbox)["fallbacks"] == 1


async def test_each_injected_fault_falls_back_visibly_and_loses_no_queued_request():
    async with open_sandbox(hang_timeout=1) as sandbox:
        model = await sandbox.prepare(scaling(), partition="greedy")
        for fault, restarts in [("error", 0), ("crash", 1), ("hang", 2)]:
            sandbox.inject_fault(fault)
            answers = Answers()
            for number in range(30):
                model.submit([full(number)], answers, number)
            await answers.wait_for(30)
            assert all(first(result) == 2 * number for number, result in answers.items())
            assert answers[0].timing.steps[0].fallback_from == "vsi-npu"
            await restarted(sandbox, restarts)
            assert await ran_on(model) == ("vsi-npu", None)
        sandbox.inject_fault("slow", count=2, seconds=0.1)
        assert (await model.execute([full(1)])).timing.time_in_driver_us >= 100_000
        with fails("MISSED_DEADLINE_TRANSIENT"):
            await model.execute([full(1)], timeout=0.02)
        assert await ran_on(model) == ("vsi-npu", None)
        for wrong in ({"kind": "melt"}, {"kind": "slow", "device": "cpu"}, {"kind": "slow", "count": 0}):
            with fails("INVALID_ARGUMENT"):
                sandbox.inject_fault(**wrong)


@pytest.mark.parametrize("options", [{"fallback": False}, {"devices": ["vsi-npu"]}])
async def test_without_fallback_a_lost_process_is_reported(options):
    async with open_sandbox(**options) as sandbox:
        model = await sandbox.prepare(scaling(), partition="greedy")
        sandbox.inject_fault("crash")
        with fails("DEVICE_UNAVAILABLE", "vsi-npu", "signal 9"):
            await model.execute([full(1)])
        assert not sandbox.health()["ready"]
        await restarted(sandbox, 1)
        assert sandbox.health()["ready"] and await ran_on(model) == ("vsi-npu", None)


async def test_an_idle_process_that_stops_answering_is_replaced():
    async with open_sandbox(hang_timeout=0.5) as sandbox:
        pid = device(sandbox)["pid"]
        os.kill(pid, signal.SIGSTOP)
        await restarted(sandbox, 1)
        assert not is_running(pid)


def test_restarts_back_off_up_to_a_limit():
    assert [back_off(deaths) for deaths in (0, 1, 2, 3, 8, 10**6)] == [0, 0.05, 0.1, 0.2, 5, 5]


async def test_steps_of_different_sizes_share_the_npus_window():
    async with open_sandbox() as sandbox:
        shapes = [(1, 4), (1, 300, 300, 3), (1, 9), (1, 700, 700, 3)]
        models = [await sandbox.prepare(scaling(2, shape), partition="greedy", compile="never") for shape in shapes]
        given = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
        results = [await model.execute([x]) for model, x in zip(models, given, strict=True)]
    for result, x in zip(results, given, strict=True):
        assert result.timing.steps[0].device == "vsi-npu" and np.array_equal(result.outputs[0], 2 * x)


@pytest.mark.parametrize("spoil", [lambda _: 1 / 0, lambda _: [], lambda outputs: [outputs[0].T], lambda _: sys.exit()])
async def test_a_third_partys_device_that_fails_or_breaks_the_contract_falls_back(spoil):
    async with open_sandbox([Board(spoil), "cpu"]) as sandbox:
        assert await ran_on(await sandbox.prepare(scaling(), partition="greedy")) == ("cpu", "board")
    async with open_sandbox([Board(), "cpu"]) as sandbox:
        assert await ran_on(await sandbox.prepare(scaling(), partition="greedy")) == ("board", None)


class Watched(CpuDevice, Executable):
    """A CPU that shows what each run is told."""

    def __init__(self, brake):
        super().__init__()
        self.brake, self.controls, self.threads = brake, [], []

    def load(self, compiled, custom):
        return self

    def run(self, inputs, control):
        self.controls.append(control)
        self.threads.append(control.threads)
        return [self.brake(inputs[0], b"").copy()], 1


async def test_a_run_gets_the_idle_cores_unless_there_is_a_queue_and_is_told_of_a_cancel():
    brake, answers = Brake(), Answers()
    cpu = Watched(brake)
    async with open_sandbox([cpu], threads=3, **brake.options) as sandbox:
        model = await sandbox.prepare(braking())
        brake.hold()
        requests = []
        for number in range(3):
            requests.append(model.submit([full(number)], answers, number))
            await brake.reached(number + 1)
        requests[1].cancel()
        assert cpu.threads == [3, 2, 1] and [control.cancelled.value for control in cpu.controls] == [0, 1, 0]
        for number in range(3, 10):
            model.submit([full(number)], answers, number)
        brake.let_go()
        await answers.wait_for(10)
    assert cpu.threads[3:7] == [1] * 4


PARENT = """
import os, sys, time
from nnloop.runtime.blocking import open_sandbox
from support.sandbox import children, full, scaling

with open_sandbox(cache=False) as sandbox:
    model = sandbox.prepare(scaling(), partition="greedy", compile="always")
    pids = children()
    if not os.fork():  # a worker of the application's own, which holds every socket open
        sys.stdin.read()
        os._exit(0)
    sandbox.inject_fault("hang")
    print(*pids, flush=True)
    model.execute([full(1)])
"""


async def test_nothing_outlives_a_parent_that_is_killed():
    shared_memory = set(os.listdir("/dev/shm"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=Path(__file__).parents[2], **pipes) as parent:
        try:
            pids = [int(pid) for pid in (await trio.to_thread.run_sync(parent.stdout.readline)).split()]
            assert len(pids) == 2 and all(map(is_running, pids))
            maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in pids)
        finally:
            parent.kill()
        await until(lambda: not any(map(is_running, pids)))
    assert not [name for name in set(os.listdir("/dev/shm")) - shared_memory if name in maps]
