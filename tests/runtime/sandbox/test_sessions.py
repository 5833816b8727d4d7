import pytest
import trio

from nnloop.runtime import Limits, open_sandbox
from support.sandbox import Answers, accumulator, fails, first, full, scaling


@pytest.mark.parametrize("devices", [["cpu"], ["vsi-npu", "cpu"]])
@pytest.mark.parametrize("braked", [False, True])
async def test_state_lives_in_a_session_and_only_there(brake, devices, braked):
    async with open_sandbox(devices, **brake.options) as sandbox:
        model = await sandbox.prepare(accumulator(braked), partition="greedy")
        async with model.session() as one, model.session() as other:
            for step in range(1, 6):
                result = await one.execute([full(1)])
                assert (len(result.outputs), first(result)) == (1, step)
                result.outputs[0][...] = -100
                async with other.stream([full(10)]) as events:
                    assert first([event async for event in events][-1]) == 10 * step
                assert [array[0, 0] for array in (await model.execute([full(3)])).outputs] == [3]
        with fails("INVALID_ARGUMENT", "session is closed"):
            await one.execute([full(1)])


@pytest.mark.parametrize("braked", [False, True])
async def test_steps_run_in_order_whatever_their_priority(brake, braked):
    async with open_sandbox(["cpu"], threads=4, limits=Limits(requests=2), **brake.options) as sandbox:
        model, answers = await sandbox.prepare(accumulator(braked)), Answers()
        session = model.open_session()
        for number in range(1500):
            model.submit([full(1)], answers, number, priority=("low", "high")[number % 2], session=session)
        session.close()
    assert [(number, first(result)) for number, result in answers.items()] == [(n, n + 1) for n in range(1500)]


async def test_a_step_that_fails_is_cancelled_or_is_late_leaves_the_state_as_it_was(sandbox, brake):
    model = await sandbox.prepare(accumulator())
    async with model.session() as session:
        await session.execute([full(1)])
        with fails("GENERAL_FAILURE", "negative"):
            await session.execute([full(-5)])
        brake.hold()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.execute, [full(10)])
            await brake.reached(3)
            with fails("MISSED_DEADLINE_TRANSIENT"):
                await session.execute([full(100)], timeout=0.01)
            nursery.cancel_scope.cancel()
        brake.let_go()
        assert first(await session.execute([full(1)])) == 2


async def test_a_cancel_racing_a_timeout_gives_one_answer_and_mixes_no_state(sandbox):
    model, answers = await sandbox.prepare(accumulator()), Answers()
    sessions = {amount: model.open_session(sandbox.open_owner()) for amount in (1, 1000)}
    for number in range(300):
        for amount, session in sessions.items():
            timeout = number % 7 * 1e-4 if number % 3 else None
            request = model.submit([full(amount)], answers, (amount, number), timeout=timeout, session=session)
            await trio.sleep(number % 5 * 1e-4)
            if request and number % 2:
                request.cancel()
    await answers.wait_for(600)
    for amount in sessions:
        good = [first(answers[tag]) for tag, status in answers.statuses().items() if (tag[0], status) == (amount, "OK")]
        assert good and good == [amount * step for step in range(1, len(good) + 1)]


async def test_sessions_are_limited_and_tied_to_their_model():
    async with open_sandbox(["cpu"], limits=Limits(sessions=1)) as sandbox:
        model, other, answers = await sandbox.prepare(accumulator(False)), await sandbox.prepare(scaling()), Answers()
        async with model.session() as session:
            with fails("RESOURCE_EXHAUSTED_PERSISTENT", "sessions", "limit is 1"):
                model.open_session()
            other.submit([full(1)], answers, session=session)
            assert "belongs to" in answers[None].message
        model.open_session()
