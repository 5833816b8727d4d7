"""The account of a run: every request sent must come back once, with the right answer. No I/O and no clock."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from attrs import define, field

from ...protocol.results import Result
from ...protocol.status import ErrorStatus, NNLoopError
from .cases import Subject
from .histogram import Histogram
from .scenario import Draw, Scenario

DISCONNECTED = "DISCONNECTED"
"""Counted among the statuses: unanswered because the run itself dropped the connection."""

_LISTED_PROBLEMS = 10


class _Pending(NamedTuple):
    draw: Draw
    connection: int
    due: float
    """When it should have been sent, which is where its latency starts."""
    sent: float


@define
class DeviceUse:
    steps: int = 0
    fallbacks: int = 0
    """Steps that it took over from a device that failed."""
    busy_us: float = 0.0
    queued_us: Histogram = field(factory=Histogram)


class Ledger:
    def __init__(self, subjects: Sequence[Subject], scenario: Scenario) -> None:
        self.pending: dict[int, _Pending] = {}
        self.sent = 0
        self.statuses: Counter[str] = Counter()
        self.failures = {"wrong": 0, "lost": 0, "duplicate": 0}
        self.problems: list[str] = []
        self.latency = Histogram()
        self.recent = Histogram()
        """Replaced by whoever samples it."""
        self.usual_latency = 0.001
        self.by_model = [Histogram() for _ in subjects]
        self.by_priority: defaultdict[str, Histogram] = defaultdict(Histogram)
        self.devices: defaultdict[str, DeviceUse] = defaultdict(DeviceUse)
        self._subjects = subjects
        self._excusable = {ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, ErrorStatus.DEVICE_UNAVAILABLE}
        if scenario.timeout:
            self._excusable |= {ErrorStatus.MISSED_DEADLINE_TRANSIENT, ErrorStatus.MISSED_DEADLINE_PERSISTENT}

    def open(self, draw: Draw, connection: int, due: float, now: float) -> int:
        """Enter a request, and give its number."""
        self.sent += 1
        self.pending[self.sent] = _Pending(draw, connection, due, now)
        return self.sent

    def answer(self, number: int, answer: Result | NNLoopError, now: float) -> None:
        pending = self.pending.pop(number, None)
        if pending is None:
            self._fail("duplicate", f"request {number} got an answer that was no longer awaited")
            return
        draw = pending.draw
        if isinstance(answer, NNLoopError):
            self.statuses[answer.status.name] += 1
            if not self._may_fail(draw, answer.status):
                self._fail("wrong", f"{self._name(number, draw)} failed with {answer}")
            return
        self.statuses["OK"] += 1
        if draw.bad:
            self._fail("wrong", f"{self._name(number, draw)} had an input too many, yet was not refused")
        elif not self._subjects[draw.model].cases[draw.case].is_answered_by(answer.outputs):
            self._fail("wrong", f"{self._name(number, draw)} got outputs that differ from those expected")
        self._measure(draw, answer, now - pending.due)

    def close(self, connection: int, reason: str | None) -> None:
        """A connection ended: on purpose, or for `reason`, which loses its requests."""
        for number in [number for number, pending in self.pending.items() if pending.connection == connection]:
            draw = self.pending.pop(number).draw
            if reason is None:
                self.statuses[DISCONNECTED] += 1
            else:
                self._fail("lost", f"{self._name(number, draw)} was never answered: {reason}")

    def count_strays(self, count: int) -> None:
        for _ in range(count):
            self._fail("duplicate", "the server sent an answer that no request awaited")

    def expire(self, sent_before: float) -> None:
        for number in [number for number, pending in self.pending.items() if pending.sent < sent_before]:
            self._fail("lost", f"{self._name(number, self.pending.pop(number).draw)} was never answered")

    def _may_fail(self, draw: Draw, status: ErrorStatus) -> bool:
        if status is ErrorStatus.CANCELLED:
            return draw.cancel_after is not None
        return draw.bad if status is ErrorStatus.INVALID_ARGUMENT else status in self._excusable

    def _measure(self, draw: Draw, result: Result, seconds: float) -> None:
        self.usual_latency += (seconds - self.usual_latency) / 16
        for histogram in (self.latency, self.recent, self.by_model[draw.model], self.by_priority[draw.priority]):
            histogram.add(seconds * 1e6)
        for step in result.timing_map()["steps"]:
            use = self.devices[step["device"]]
            use.steps += 1
            use.fallbacks += bool(step.get("fallback_from"))
            use.busy_us += step["time_in_driver_us"]
            use.queued_us.add(step["queued_us"])

    def _name(self, number: int, draw: Draw) -> str:
        return f"request {number} ({self._subjects[draw.model].name}, input {draw.case})"

    def _fail(self, kind: str, problem: str) -> None:
        self.failures[kind] += 1
        if len(self.problems) < _LISTED_PROBLEMS:
            self.problems.append(problem)
