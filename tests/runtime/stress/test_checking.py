"""The tool against a stand-in SandBox, on trio's mock clock: it must catch each way of answering badly."""

import itertools
import tracemalloc
from contextlib import asynccontextmanager
from xml.etree import ElementTree

import numpy as np
import pytest
import trio

from nnloop.protocol import ErrorStatus, NNLoopError
from nnloop.protocol.results import Result
from nnloop.runtime.stress import Scenario, StressRun, make_subject, render_plot
from nnloop.runtime.stress.cases import Case, Subject
from nnloop.runtime.stress.histogram import Histogram
from nnloop.runtime.stress.targets import Link, Target
from support.data import needs_data, zoo_path

DOUBLER = Subject("doubler", b"", [Case([np.array([n])], [np.array([2 * n])]) for n in range(50)])


class StandIn(Target):
    """Doubles its input, one request at a time. `spoil` replaces the answer to request 7 with any number of others."""

    def __init__(self, nursery, spoil=lambda answer: [answer], seconds=0.001):
        self.nursery, self.spoil, self.seconds = nursery, spoil, seconds
        self.busy_until = self.count = self.in_flight = self.most_in_flight = 0

    def submit(self, inputs, on_done, tag, timeout=None, priority="medium"):
        self.count += 1
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        self.busy_until = max(self.busy_until, trio.current_time()) + self.seconds
        answer = Result([inputs[0] * 2], [(0, "cpu", 1000, 2000, 3000, 1.0, 0, None)])
        answers = self.spoil(answer) if self.count == 7 else [answer]
        self.nursery.start_soon(self.answer, self.busy_until, answers, on_done, tag)

    async def answer(self, moment, answers, on_done, tag):
        await trio.sleep_until(moment)
        self.in_flight -= 1
        for answer in answers:
            on_done(tag, answer)

    @asynccontextmanager
    async def open_link(self, subjects):
        yield Link([self.submit])

    async def stats(self):
        return {"devices": [{"name": "cpu"}]}

    async def inject_fault(self, kind):
        raise NotImplementedError

    async def process(self):
        return None


async def stress(target, **settings):
    return await StressRun(target, [DOUBLER], Scenario(**{"requests": 100, "patience": 2, **settings})).run()


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda answer: [answer], (0, 0, 0)),
        (lambda answer: [Result([answer.outputs[0] + 2], [])], (1, 0, 0)),
        (lambda answer: [Result([answer.outputs[0].astype(np.int8)], [])], (1, 0, 0)),
        (lambda answer: [Result([], [])], (1, 0, 0)),
        (lambda answer: [NNLoopError(ErrorStatus.INVALID_ARGUMENT, "of another request")], (1, 0, 0)),
        (lambda answer: [NNLoopError(ErrorStatus.CANCELLED, "by nobody")], (1, 0, 0)),
        (lambda answer: [NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, "busy")], (0, 0, 0)),
        (lambda answer: [], (0, 1, 0)),
        (lambda answer: [answer, answer], (0, 0, 1)),
    ],
)
async def test_bad_answers_are_caught(nursery, autojump_clock, spoil, expected):
    report = await stress(StandIn(nursery, spoil))
    assert (report.wrong, report.lost, report.duplicate) == expected
    assert report.passed == (not any(expected))
    assert [problem.split()[1] for problem in report.problems] == ["7"] * sum(expected)


async def test_a_bad_request_that_is_not_refused_is_wrong(nursery, autojump_clock):
    assert (await stress(StandIn(nursery), bad=1)).wrong == 100


async def test_a_model_with_no_exact_reference_is_held_to_its_idle_answers(nursery, autojump_clock):
    subject = Subject("doubler", b"", [Case([np.array([n])], []) for n in range(5)], "idle")
    target = StandIn(nursery, lambda answer: [Result([answer.outputs[0] + 2], [])])
    report = await StressRun(target, [subject], Scenario(requests=20)).run()
    assert (report.sent, report.wrong) == (20, 1)


@needs_data
@pytest.mark.parametrize(
    ("name", "oracle"),
    [("kws_ref_model_float32", "idle"), ("kws_ref_model", "reference"), ("trained_lstm", "reference")],
)
def test_only_dynamic_range_models_go_without_the_reference(name, oracle):
    assert make_subject(zoo_path(name), 1).oracle == oracle


async def test_concurrency_is_held(nursery, autojump_clock):
    report = await stress(target := StandIn(nursery), concurrency=5)
    assert target.most_in_flight == 5
    assert report.throughput == pytest.approx(1000)
    assert report.latency_us["p50"] == pytest.approx(5000, rel=0.01)
    assert report.devices["cpu"]["steps"] == 100
    assert len(ElementTree.fromstring(render_plot(report.to_json())).findall("{*}polyline")) == 4


async def test_at_a_fixed_rate_latency_counts_from_the_scheduled_time(nursery, autojump_clock, monkeypatch):
    monkeypatch.setattr("nnloop.runtime.stress.load.MAX_IN_FLIGHT", 1)  # so that sending falls behind
    monkeypatch.setattr("nnloop.runtime.stress.load._TIMER_SECONDS", 0)  # the mock clock's timers are exact
    report = await stress(StandIn(nursery, seconds=0.02), rate=100)
    assert report.latency_us["max"] == pytest.approx((100 * 0.02 - 99 * 0.01) * 1e6)


async def test_a_run_by_time(nursery, autojump_clock):
    report = await stress(StandIn(nursery, seconds=10), requests=None, seconds=600, concurrency=1, patience=60)
    assert report.sent == 60
    assert len(report.samples) <= 1025 < 600 * 4


async def test_memory_does_not_grow_with_the_requests(nursery, autojump_clock):
    peaks = []
    for requests in (300, 300, 3300):
        tracemalloc.start()
        await stress(StandIn(nursery, seconds=1e-5), requests=requests)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 3000 * 16


def test_a_seed_replays_the_requests():
    def draws(seed):
        return list(Scenario(seed=seed, mix=(3, 1), priorities=(1, 1, 2), cancel=0.1).draws([8, 8]))

    assert draws(1) == draws(1) != draws(2)
    assert sum(draw.model for draw in draws(1)) == pytest.approx(500, abs=60)
    assert sum(draw.priority == "high" for draw in draws(1)) == pytest.approx(1000, abs=70)
    assert all(a.case != b.case for a, b in itertools.pairwise(draw for draw in draws(1) if draw.model))


def test_floats_have_a_tolerance_and_integers_none():
    floats = np.array([100, 1, np.nan], np.float32)
    assert Case([], [floats]).is_answered_by([floats + 0.01])
    assert not Case([], [floats]).is_answered_by([floats + 1])
    assert not Case([], [np.array([10**6])]).is_answered_by([np.array([10**6 + 1])])


def test_percentiles_are_within_a_percent_of_numpys():
    times, histogram = np.random.default_rng(0).lognormal(7, 1.5, 20_000), Histogram()
    for time in times:
        histogram.add(time)
    for percent in (50, 99, 99.9):
        assert histogram.percentile(percent) == pytest.approx(
            np.percentile(times, percent, method="inverted_cdf"), 0.01
        )


async def test_settings_that_cannot_work_are_refused(nursery):
    for settings, message in [
        ({"cancel": 5}, "share from 0 to 1"),
        ({"concurrency": 0}, "concurrency must be a positive"),
        ({"mix": (1, 2)}, "one for each model"),
        ({"faults": ["kill"]}, "has none"),
    ]:
        with pytest.raises(NNLoopError, match=message):
            await stress(StandIn(nursery), **settings)
