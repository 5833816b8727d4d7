"""The policy as the SandBox applies it. Time is trio's mock clock, which moves only when a test moves it."""

import pytest
import trio

from nnloop.runtime import Limits, open_sandbox
from support.sandbox import Answers, alternating, braking, device, fails, first, full, scaling, until

pytestmark = pytest.mark.usefixtures("mock_clock")


@pytest.fixture
async def busy(sandbox, brake):
    """A model whose one lane is held by a request for 0, and the answers."""
    model, answers = await sandbox.prepare(braking()), Answers()
    brake.hold()
    model.submit([full(0)], answers, 0)
    await brake.reached()
    return model, answers


async def test_priorities_overtake_without_starving(busy, brake):
    model, answers = busy
    model.submit([full(1)], answers, 1, priority="low")
    model.submit([full(2)], answers, 2)
    for number in range(3, 40):
        model.submit([full(number)], answers, number, priority="high")
    brake.let_go()
    await answers.wait_for(40)
    assert brake.seen[1] == 3 and 3 < brake.seen.index(2) < brake.seen.index(1) < 20


async def test_a_high_priority_overtakes_between_the_steps_of_others(brake):
    async with open_sandbox(threads=1, drain_timeout=0, **brake.options) as sandbox:
        long, short = await sandbox.prepare(alternating(2), partition="greedy"), await sandbox.prepare(braking())
        answers = Answers()
        brake.hold()
        for number in range(3):
            long.submit([full(1)], answers, number, priority="low")
        await until(lambda: device(sandbox, "cpu")["queued"] == 2 and brake.seen)
        short.submit([full(9)], answers, "high", priority="high")
        brake.let_go()
        await answers.wait_for(4)
    assert brake.seen == [2, 9, 2, 2, 4, 4, 4] and next(iter(answers)) == "high"


async def test_owners_take_turns(sandbox, busy, brake):
    model, answers = busy
    flood, modest = sandbox.open_owner(), sandbox.open_owner()
    for number in range(1, 101):
        model.submit([full(number)], answers, number, flood if number < 99 else modest)
    brake.let_go()
    await answers.wait_for(101)
    assert brake.seen[:6] == [0, 1, 99, 2, 100, 3]


async def test_deadlines_are_answered_on_time_while_a_step_runs(sandbox, brake, mock_clock):
    model, answers = await sandbox.prepare(braking()), Answers()
    brake.hold()
    for number, timeout in enumerate([2000, 3000, 1000, 4000]):
        model.submit([full(number)], answers, number, timeout=timeout)
    await brake.reached()
    for jump, missed in [(900, []), (100, [2]), (1000, [2, 0]), (1000, [2, 0, 1])]:
        mock_clock.jump(jump)
        await trio.testing.wait_all_tasks_blocked()
        assert answers.statuses() == dict.fromkeys(missed, "MISSED_DEADLINE_TRANSIENT")
    brake.let_go()
    await answers.wait_for(4)
    assert brake.seen == [0, 3] and first(answers[3]) == 3


async def test_work_that_is_cancelled_by_scope_or_by_call_does_not_run(sandbox, busy, brake):
    model, answers = busy
    async with trio.open_nursery() as nursery:
        nursery.start_soon(model.execute, [full(1)])
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    request = model.submit([full(2)], answers, 2)
    request.cancel()
    request.cancel()
    async with model.stream([full(3)]):
        assert device(sandbox, "cpu")["queued"] == 1
    brake.let_go()
    await model.execute([full(4)])
    assert brake.seen == [0, 4] and answers.statuses() == {2: "CANCELLED", 0: "OK"}


async def test_an_owner_that_goes_with_400_requests_queued_leaves_nothing(sandbox, busy, brake):
    model, answers = busy
    owner = sandbox.open_owner()
    own = await sandbox.prepare(scaling(), owner=owner)
    model.open_session(owner)
    for number in range(1, 401):
        model.submit([full(number)], answers, number, owner)
    owner.close()
    owner.close()
    assert answers.statuses() == dict.fromkeys(range(1, 401), "CANCELLED")
    brake.let_go()
    await model.execute([full(1)])
    stats = sandbox.stats()
    assert (brake.seen, stats["models"], stats["sessions"], stats["requests"]["bytes"]) == ([0, 1], 1, 0, 0)
    with fails("INVALID_ARGUMENT", "released"):
        await own.execute([full(1)])


@pytest.mark.parametrize("limits", [Limits(requests=3), Limits(request_bytes=3 * full(0).nbytes)])
async def test_embedded_callers_wait_for_room_and_connections_are_refused(brake, limits, mock_clock):
    async with open_sandbox(["cpu"], threads=1, limits=limits, drain_timeout=0, **brake.options) as sandbox:
        model, answers = await sandbox.prepare(braking()), Answers()
        brake.hold()
        for number in range(6):
            model.submit([full(number)], answers, number, timeout=1000 if number == 3 else None)
        await brake.reached()
        model.submit([full(6)], answers, 6, priority="high")
        model.submit([full(7)], answers, 7, sandbox.open_owner())
        assert sandbox.stats()["requests"]["waiting"] == 4 and "the limits are" in answers[7].message
        mock_clock.jump(1000)
        await answers.wait_for(2)
        assert answers.statuses() == {7: "RESOURCE_EXHAUSTED_TRANSIENT", 3: "MISSED_DEADLINE_TRANSIENT"}
        brake.let_go()
        await answers.wait_for(8)
    assert sorted(brake.seen) == [0, 1, 2, 4, 5, 6] and brake.seen.index(6) < brake.seen.index(4)


async def test_few_requests_are_between_steps_however_many_wait(brake):
    async with open_sandbox(threads=1, drain_timeout=0, **brake.options) as sandbox:
        model, answers = await sandbox.prepare(alternating(), partition="greedy"), Answers()
        brake.hold()
        requests = [model.submit([full(number)], answers, number) for number in range(100)]
        await until(lambda: device(sandbox)["executed"] >= 4 and not device(sandbox)["queued"])
        assert device(sandbox)["executed"] == 4
        for request in requests[1::2]:
            request.cancel()
        brake.let_go()
        await answers.wait_for(100)
    assert [first(answers[number]) for number in range(0, 100, 2)] == list(range(0, 400, 8))
