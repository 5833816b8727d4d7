"""The Trace Event JSON that Perfetto and chrome://tracing open.

A viewer groups tracks by process, so each device is shown as one, with a track for each worker. Slices of one track
must nest, so requests, which overlap freely, are dealt out to as many tracks as were in flight at once.
"""

import heapq
import json
from collections import Counter, defaultdict
from typing import Any

from attrs import asdict

from .records import Inference, Network, StepRun, Timeline

REQUESTS = "requests"


class _Lanes:
    """Gives each interval the lowest lane that is free at its start. Intervals must come in order of start."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._busy: list[tuple[int, int]] = []

    def take(self, start_ns: int, end_ns: int) -> int:
        while self._busy and self._busy[0][0] <= start_ns:
            heapq.heappush(self._free, heapq.heappop(self._busy)[1])
        lane = heapq.heappop(self._free) if self._free else len(self._busy)
        heapq.heappush(self._busy, (end_ns, lane))
        return lane


class _Trace:
    def __init__(self, origin_ns: int) -> None:
        self.events: list[dict[str, Any]] = []
        self._origin_ns = origin_ns
        self._groups: dict[str, int] = {}
        self._tracks: dict[tuple[str, str, int], dict[str, int]] = {}
        self._lanes: defaultdict[tuple[str, str], _Lanes] = defaultdict(_Lanes)

    def group(self, name: str) -> int:
        if name not in self._groups:
            self._groups[name] = pid = self._next_id()
            self.events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        return self._groups[name]

    def track(self, group: str, name: str, start_ns: int, end_ns: int) -> dict[str, int]:
        """A track of that name with room for the interval."""
        lane = self._lanes[group, name].take(start_ns, end_ns)
        if (key := (group, name, lane)) not in self._tracks:
            self._tracks[key] = track = {"pid": self.group(group), "tid": self._next_id()}
            self.events.append({"ph": "M", "name": "thread_name", **track, "args": {"name": name}})
        return self._tracks[key]

    def add(self, phase: str, category: str, name: str, track: dict[str, int], at_ns: int, **fields: Any) -> None:
        time = (at_ns - self._origin_ns) / 1000
        self.events.append({"ph": phase, "cat": category, "name": name, "ts": time, **track, **fields})

    def slice(self, category: str, name: str, track: dict[str, int], start_ns: int, end_ns: int, **args: Any) -> None:
        self.add("X", category, name, track, start_ns, dur=(end_ns - start_ns) / 1000, args=args)

    def count(self, group: str, name: str, intervals: list[tuple[int, int]]) -> None:
        """A counter of how many intervals are open."""
        changes = Counter(start for start, _ in intervals)
        changes.subtract(end for _, end in intervals)
        track, level = {"pid": self.group(group)}, 0
        for at_ns in sorted(changes):
            level += changes[at_ns]
            self.add("C", "queue", name, track, at_ns, args={"count": level})

    def _next_id(self) -> int:
        return 1 + len(self._groups) + len(self._tracks)


def _add_request(trace: _Trace, number: int, inference: Inference) -> None:
    start, end = inference.start_ns, inference.end_ns
    track = trace.track(REQUESTS, "request", start, end)
    details = {"request": number, "priority": inference.priority, "status": inference.status}
    trace.slice("request", inference.network.name, track, start, end, **details)
    trace.add("s", "flow", "request", track, start, id=number)
    busy_until = start
    for step in sorted(inference.steps, key=lambda step: step.start_ns):
        since, until = max(busy_until, step.queued_ns), min(step.start_ns, end)
        if since < until:
            trace.slice("queue", f"queued for {step.device}", track, since, until, request=number, step=step.step)
        busy_until = max(busy_until, step.end_ns)
    answered = max(start, end - 1)  # inside the request's slice, whichever request takes the track next
    trace.slice("answer", inference.status, track, answered, end, request=number)
    trace.add("f", "flow", "request", track, answered, id=number, bp="e")


def _add_step(trace: _Trace, number: int, network: Network, step: StepRun) -> None:
    track = trace.track(step.device, f"worker (thread {step.thread_id})", step.start_ns, step.end_ns)
    details = {"request": number, "step": step.step, "device": step.device, "process_id": step.process_id}
    trace.slice("step", f"{network.name} step {step.step}", track, step.start_ns, step.end_ns, **details)
    trace.add("t", "flow", "request", track, step.start_ns, id=number)
    for span in step.layers():
        title = network.title(span.operations)
        trace.slice("layer", title, track, span.start_ns, span.end_ns, operations=span.operations)


def write_trace_events(timeline: Timeline) -> bytes:
    inferences = sorted(timeline.inferences, key=lambda inference: inference.start_ns)
    trace = _Trace(inferences[0].start_ns if inferences else 0)
    for number, inference in enumerate(inferences, 1):
        _add_request(trace, number, inference)
    trace.count(REQUESTS, "in flight", [(inference.start_ns, inference.end_ns) for inference in inferences])

    waits = defaultdict(list)
    steps = [(number, each.network, step) for number, each in enumerate(inferences, 1) for step in each.steps]
    for number, network, step in sorted(steps, key=lambda entry: entry[2].start_ns):
        _add_step(trace, number, network, step)
        waits[step.device].append((step.queued_ns, step.start_ns))
    for device, intervals in waits.items():
        trace.count(device, "queue depth", intervals)

    networks = [
        {"name": network.name, "process_id": network.process_id, "layers": [asdict(layer) for layer in network.layers]}
        for network in timeline.networks
    ]
    summary = {"inferences": len(inferences), "dropped": timeline.dropped, "networks": networks}
    document = {"traceEvents": trace.events, "displayTimeUnit": "ns", "otherData": summary}
    return json.dumps(document, separators=(",", ":")).encode()
