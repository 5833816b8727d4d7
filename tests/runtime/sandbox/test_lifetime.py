"""Opening, closing and releasing, and the memory and processes that they must give back."""

import os
import threading
import tracemalloc

import numpy as np
import pytest
import trio

from nnloop.protocol import ModelBuilder
from nnloop.protocol.operations.binary import Add
from nnloop.runtime import Limits, open_sandbox
from nnloop.runtime.sandbox.settings import available_cores
from support.sandbox import (
    Answers,
    braking,
    children,
    device,
    fails,
    first,
    full,
    resident_mib,
    scaling,
    until,
)

MIB = (1, 2**18)


def heavy(value, shape=MIB):
    builder = ModelBuilder()
    return builder.build(builder.apply(Add(), builder.input(np.float32, shape), builder.constant(full(value, shape))))


async def test_identical_models_share_one_form_until_the_last_release(sandbox):
    models = []

    async def prepare():
        models.append(await sandbox.prepare(scaling()))

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(prepare)
    other = await sandbox.prepare(scaling(3))
    for model in models:
        assert sandbox.stats()["models"] == 2 and first(await model.execute([full(1)])) == 2
        await model.release()
        await model.release()
        with fails("INVALID_ARGUMENT", "released"):
            await model.execute([full(1)])
    await until(lambda: sandbox.stats()["models"] == 1)
    assert first(await other.execute([full(1)])) == 3


async def test_releasing_a_model_in_use_lets_its_requests_finish():
    async with open_sandbox() as sandbox:
        model, answers = await sandbox.prepare(scaling(), partition="greedy", compile="always"), Answers()
        sandbox.inject_fault("slow", seconds=0.05)
        for number in range(20):
            model.submit([full(number)], answers, number)
        await model.release()
        await answers.wait_for(20)
        await until(lambda: sandbox.stats()["models"] == 0)
    assert {(first(result) - 2 * number, result.timing.steps[0].device) for number, result in answers.items()} == {
        (0, "vsi-npu")
    }


async def test_models_are_limited_but_dropped_ones_do_not_count():
    async with open_sandbox(["cpu"], limits=Limits(models=2, model_bytes=100_000)) as sandbox:
        held = [await sandbox.prepare(scaling(1))]
        for factor in range(2, 6):
            await sandbox.prepare(scaling(factor))
        with fails("RESOURCE_EXHAUSTED_PERSISTENT", "size in bytes of all prepared models", "100,000"):
            await sandbox.prepare(heavy(1))
        held.append(await sandbox.prepare(scaling(2)))
        with fails("RESOURCE_EXHAUSTED_PERSISTENT", "number of prepared models", "limit is 2"):
            await sandbox.prepare(scaling(3))


async def test_200_prepare_and_release_cycles_level_off():
    def usage():
        return np.array([resident_mib(), resident_mib(device(sandbox)["pid"]), len(os.listdir("/proc/self/fd"))])

    async with open_sandbox(cache=False) as sandbox:
        for cycle in range(200):
            model = await sandbox.prepare(heavy(cycle, (1, 512, 512, 1)), partition="greedy", compile="never")
            result = await model.execute([full(1, (1, 512, 512, 1))])
            assert (first(result), result.timing.steps[0].device) == (cycle + 1, "vsi-npu")
            await model.release()
            if cycle == 40:
                settled = usage()
        assert all(usage() - settled < [25, 25, 3])  # a leak would be 160 MiB


async def test_the_serving_process_keeps_one_copy_of_the_weights_and_gives_it_back(sandbox):
    source = heavy(1, (8, 2**18))
    await sandbox.prepare(heavy(0), compile="never")
    tracemalloc.start()
    try:
        model = await sandbox.prepare(source, compile="never")
        await until(lambda: 8 <= tracemalloc.get_traced_memory()[0] / 2**20 < 9)
        await model.release()
        await until(lambda: tracemalloc.get_traced_memory()[0] / 2**20 < 1)
    finally:
        tracemalloc.stop()


async def test_a_burst_of_3000_large_requests_holds_only_what_admission_allows(sandbox, brake):
    shape = (1, 150_528 // 4)
    model, given, done = await sandbox.prepare(braking(shape)), full(1, shape), []
    before = resident_mib()
    brake.hold()
    for _ in range(3000):
        model.submit([given], lambda _, result: done.append(first(result)))
    assert 90 * 2**20 < sandbox.stats()["requests"]["bytes"] <= sandbox.limits.request_bytes
    assert resident_mib() - before < 150
    brake.let_go()
    await until(lambda: len(done) == 3000)
    assert set(done) == {1} and resident_mib() - before < 150


async def test_closing_drains_accepted_work_and_refuses_more(sandbox, brake):
    model, answers = await sandbox.prepare(braking()), Answers()
    brake.hold()
    for number in range(5):
        model.submit([full(number)], answers, number)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sandbox.drain, 30)
        await trio.testing.wait_all_tasks_blocked()
        assert not sandbox.health()["ready"]
        with fails("DEVICE_UNAVAILABLE", "closed"):
            await model.execute([full(1)])
        with fails("DEVICE_UNAVAILABLE", "closed"):
            await sandbox.prepare(scaling())
        brake.let_go()
    assert answers.statuses() == dict.fromkeys(range(5), "OK")


async def test_work_left_at_the_drain_limit_is_answered_and_nothing_stays_behind():
    threads, processes, answers = set(threading.enumerate()), set(children()), Answers()
    async with open_sandbox(drain_timeout=0.05, cache=False) as sandbox:
        model = await sandbox.prepare(scaling(), partition="greedy", compile="always")
        sandbox.inject_fault("hang")
        for number in range(3):
            model.submit([full(number)], answers, number)
        assert len(set(children()) - processes) == 2
    assert answers.statuses() == dict.fromkeys(range(3), "DEVICE_UNAVAILABLE")
    assert set(children()) <= processes
    assert not [thread for thread in set(threading.enumerate()) - threads if thread.name.startswith("nnloop")]


async def test_the_applications_exception_comes_out_as_it_is():
    with pytest.raises(KeyError):
        async with open_sandbox(["cpu"]):
            raise KeyError


@pytest.mark.parametrize(
    "options",
    [{"threads": 0}, {"threads": 1.5}, {"isa": "z80"}, {"devices": []}, {"devices": ["tpu"]}, {"limits": 3},
     {"hang_timeout": 0}, {"drain_timeout": -1}, {"custom_operators": {"brake": 1}}],
)  # fmt: skip
async def test_wrong_settings_are_refused_and_leave_no_process(options):
    before = set(children())
    with fails("INVALID_ARGUMENT"):
        async with open_sandbox(**options):
            pass
    assert set(children()) <= before


async def test_the_instruction_set_comes_from_the_argument_or_else_the_environment(monkeypatch):
    monkeypatch.setenv("NNLOOP_ISA", "portable")
    async with open_sandbox(["cpu"]) as sandbox:
        assert sandbox.isa == "portable"
    monkeypatch.setenv("NNLOOP_ISA", "z80")
    async with open_sandbox(["cpu"], isa="portable") as sandbox:
        assert first(await (await sandbox.prepare(scaling(), compile="always")).execute([full(4)])) == 8


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "600000 100000", "a/cpu.max": "350000 100000"}, 3),
        ("0::/hidden", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_default_thread_count_respects_affinity_and_quotas(membership, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_cores(tmp_path, tmp_path / "membership") == expected
