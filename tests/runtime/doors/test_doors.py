import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nnloop.protocol.graph import UNKNOWN
from nnloop.runtime import Output, Result, StepDone, aio, blocking
from nnloop.runtime.timeline import Recorder
from support.control_flow import like, subgraph
from support.litert import schema, tflite_file
from support.sandbox import accumulator, alternating, braking, device, fails, first, full, scaling, wait_until
from support.serving import LOOPBACK, server_process


@pytest.fixture(scope="module")
def address():
    with server_process("--listen", LOOPBACK, "--devices", "cpu") as server:
        yield server.addresses[0]


@pytest.fixture(params=["embedded", "remote"])
def opening(request):
    """Opens a door either way."""
    if request.param == "embedded":
        return lambda door: door.open_sandbox(["cpu"])
    address = request.getfixturevalue("address")
    return lambda door: door.connect(address)


def test_the_blocking_surface(opening):
    with opening(blocking) as sandbox:
        model = sandbox.prepare(accumulator(brake=False))
        assert model.inputs[0].shape == (1, 4) and model.plan.steps[0].device == "cpu"
        for options in ({}, {"timeout": 30}, {"priority": "high"}, {"loop_timeout": 1}) * 2:
            assert [array[0, 0] for array in model.execute([full(2)], **options).outputs] == [2]
            with fails("INVALID_ARGUMENT", "expected 1 input"):
                model.execute([], **options)
        with model.session() as session:
            session.execute([full(1)])
            with session.stream([full(2)]) as stream:
                events = list(stream)
        assert [type(event) for event in events] == [StepDone, Output, Result] and first(events[-1]) == 3
        assert sandbox.stats()["devices"][0]["executed"] >= 10
        with pytest.raises(KeyError), model.session():
            raise KeyError
        kept = sandbox.prepare(scaling())
        model.release()
        with fails("INVALID_ARGUMENT", "released"):
            model.execute([full(1)])
    for options in ({}, {"timeout": 30}):
        with fails("DEVICE_UNAVAILABLE"):
            kept.execute([full(1)], **options)


def test_the_asyncio_surface(opening):
    async def main():
        async with opening(aio) as sandbox:
            model = await sandbox.prepare(accumulator(brake=False))
            for _ in range(2):
                results = await asyncio.gather(*(model.execute([full(number)]) for number in range(250)))
                assert [first(result) for result in results] == list(range(250))
            with fails("INVALID_ARGUMENT", "expected 1 input"):
                await model.execute([])
            async with model.session() as session:
                await session.execute([full(1)])
                async with session.stream([full(2)]) as stream:
                    events = [event async for event in stream]
            assert [type(event) for event in events] == [StepDone, Output, Result] and first(events[-1]) == 3
            await model.release()

    asyncio.run(main())


def signatures():
    """A file with a variable that "add" adds to and gives, "reset" sets to 5, and "grow" makes longer."""

    def variable(graph):
        return graph.apply("VAR_HANDLE", [], graph.tensor("resource"), schema.VarHandleOptionsT("", "total"))

    def updating(operator):
        graph, x = subgraph(full(0))
        total = graph.apply("READ_VARIABLE", [variable(graph)], like(full(0)))
        graph.outputs = [graph.apply(operator, [total, x], like(full(0)))]
        graph.apply("ASSIGN_VARIABLE", [variable(graph), *graph.outputs], [])
        return graph

    (reset,) = subgraph()
    reset.apply("ASSIGN_VARIABLE", [variable(reset), full(5)], [])
    named = {name: (index, {}, {}) for index, name in enumerate(["add", "reset", "grow"])}
    return tflite_file(updating("ADD"), reset, updating("CONCATENATION"), signatures=named)


def test_a_files_signatures_share_a_sessions_variables(opening):
    with opening(blocking) as sandbox:
        add, reset, grow = (sandbox.prepare(signatures(), signature=name) for name in ("add", "reset", "grow"))
        with add.session() as session:
            resetting = session.using(reset)
            assert [first(session.execute([full(1)])) for _ in range(2)] == [1, 2]
            assert resetting.execute([]).outputs == []
            assert (first(session.execute([full(1)])), first(add.execute([full(1)]))) == (6, 1)
            assert session.using(grow).execute([full(1)]).outputs[0][:, 0].tolist() == [6, 1]
            with fails("INVALID_ARGUMENT", "total", "[1, 4]", "[2, 4]"):
                session.execute([full(1)])
            with fails("INVALID_ARGUMENT", "belongs to"):
                session.using(sandbox.prepare(accumulator(brake=False))).execute([full(1)])
        with fails("INVALID_ARGUMENT", "session"):
            resetting.execute([])


FORKING = """
import os, signal, sys
from nnloop.runtime.blocking import open_sandbox
from support.sandbox import fails, first, full, scaling

with open_sandbox() as sandbox:
    model = sandbox.prepare(scaling(), partition="greedy")
    if not os.fork():
        signal.alarm(60)
        for options in ({}, {"timeout": 1}):
            with fails("DEVICE_UNAVAILABLE", "closed"):
                model.execute([full(1)], **options)
        with open_sandbox() as own:
            assert first(own.prepare(scaling(), partition="greedy").execute([full(1)])) == 2
        sys.exit()
    assert os.wait()[1] == 0
    assert [step.device for step in model.execute([full(1)]).timing.steps] == ["vsi-npu"]
"""


def test_a_fork_is_refused_the_parents_sandbox_and_may_open_its_own(pytestconfig):
    subprocess.run([sys.executable, "-c", FORKING], cwd=pytestconfig.rootpath / "tests", check=True, timeout=120)


def test_a_failure_to_open_leaves_no_thread():
    before = {thread for thread in threading.enumerate() if thread.name.startswith("nnloop")}
    with fails("INVALID_ARGUMENT", "threads"), blocking.open_sandbox(threads=0):
        pass
    assert {thread for thread in threading.enumerate() if thread.name.startswith("nnloop")} <= before


def test_many_threads_share_both_devices_through_a_crash(brake):
    with blocking.open_sandbox(**brake.options) as sandbox, ThreadPoolExecutor(8) as pool:
        model = sandbox.prepare(alternating(), partition="greedy")
        model.execute([full(1)])
        sandbox.inject_fault("crash")
        results = list(pool.map(lambda n: model.execute([full(n)], timeout=None if n % 3 else 60), range(500)))
        assert sandbox.stats()["requests"]["answered"] == {"OK": 501}
    assert [first(result) for result in results] == list(range(0, 2000, 4))
    assert any(step.fallback_from for result in results for step in result.timing.steps)


def test_a_caller_with_no_timeout_runs_the_step_on_its_own_thread():
    threads = []

    def witness(x, options):
        threads.append(threading.current_thread())
        return x

    with blocking.open_sandbox(["cpu"], custom_operators={"brake": witness}) as sandbox:
        model = sandbox.prepare(braking())
        model.execute([full(1)])
        model.execute([full(1)], timeout=30)
        sandbox.recorder = recorder = Recorder()
        model.execute([full(1)])
    assert [thread is threading.current_thread() for thread in threads] == [True, False, False]
    assert len(recorder.timeline().inferences) == 1


def test_blocking_callers_keep_to_the_lanes_and_priorities_and_are_drained(brake):
    with ThreadPoolExecutor(3) as pool:
        with blocking.open_sandbox(["cpu"], threads=1, **brake.options) as sandbox:
            model, futures = sandbox.prepare(braking()), []
            brake.hold()
            for number, priority in enumerate(["medium", "low", "high"]):
                futures.append(pool.submit(model.execute, [full(number)], priority=priority))
                wait_until(lambda number=number: brake.seen and device(sandbox, "cpu")["queued"] == number)
            with fails("MISSED_DEADLINE_TRANSIENT"):
                model.execute([full(9)], timeout=0.01)
            brake.let_go()
        assert [first(future.result()) for future in futures] == [0, 1, 2] and brake.seen == [0, 2, 1]


def test_a_blocking_caller_may_change_shapes():
    with blocking.open_sandbox(["cpu"]) as sandbox:
        model = sandbox.prepare(scaling(2, (UNKNOWN,)))
        for size in (1, 2, 2, 2, 1, 1, 3, 1):
            assert model.execute([full(1, (size,))]).outputs[0].tolist() == [2] * size


@pytest.mark.parametrize("timeout", [None, 60])
def test_ctrl_c_cancels_a_blocking_call_and_the_sandbox_goes_on(timeout):
    def interrupt():
        wait_until(lambda: device(sandbox)["running"])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with blocking.open_sandbox() as sandbox, ThreadPoolExecutor(1) as pool:
        model = sandbox.prepare(scaling(), partition="greedy")
        sandbox.inject_fault("slow", seconds=1)
        pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.execute([full(1)], timeout=timeout)
        assert first(model.execute([full(5)])) == 10


def test_cancelling_an_asyncio_task_cancels_its_request(brake):
    async def main():
        async with aio.open_sandbox(["cpu"], threads=1, **brake.options) as sandbox:
            model = await sandbox.prepare(braking())
            brake.hold()
            running = asyncio.create_task(model.execute([full(1)]))
            await asyncio.to_thread(wait_until, lambda: brake.seen)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(model.execute([full(2)]), 0.02)
            assert sandbox.stats()["requests"]["answered"] == {"OK": 0, "CANCELLED": 1}
            brake.let_go()
            await running
            await model.execute([full(3)])

    asyncio.run(main())
    assert brake.seen == [1, 3]


def test_an_asyncio_cancel_that_comes_after_the_step_still_leaves_the_state_as_it_was():
    async def main():
        async with aio.open_sandbox(["cpu"]) as sandbox:
            model = await sandbox.prepare(accumulator(brake=False))
            async with model.session() as session:
                await session.execute([full(1)])
                late = asyncio.create_task(session.execute([full(100)]))
                await asyncio.sleep(0)
                wait_until(lambda: sandbox.stats()["requests"]["answered"]["OK"] == 2)
                late.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await late
                assert first(await session.execute([full(1)])) == 2

    asyncio.run(main())


def test_the_host_is_left_alone_even_inside_a_running_asyncio_loop():
    def host():
        wake_up = signal.set_wakeup_fd(-1)
        signal.set_wakeup_fd(wake_up)
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
        loggers = [(logger.level, list(logger.handlers)) for logger in map(logging.getLogger, (None, "nnloop"))]
        threads = (sys.getswitchinterval(), threading.stack_size(), os.sched_getaffinity(0), sys.get_asyncgen_hooks())
        return wake_up, handlers, loggers, threads, dict(os.environ)

    async def notebook_cell():
        before = host()
        with blocking.open_sandbox() as one:
            async with aio.open_sandbox(["cpu"]) as other:
                assert first(one.prepare(scaling(), partition="greedy").execute([full(1)])) == 2
                assert first(await (await other.prepare(scaling())).execute([full(1)])) == 2
                assert host() == before

    asyncio.run(notebook_cell())


def test_a_repl_may_exit_without_closing():
    lines = "from nnloop.runtime.blocking import open_sandbox\nopen_sandbox().__enter__().health()['ready']\n"
    ran = subprocess.run([sys.executable, "-qi"], input=lines, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout.split(), ran.stderr.replace(">>>", "").strip()) == (0, ["True"], "")


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, nnloop.runtime; print(*{'numpy', 'trio', 'llvmlite'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
