import itertools
import json
import os
from collections import Counter, defaultdict

import numpy as np
import pytest
import trio

from nnloop.device import LayerSpan
from nnloop.protocol import NNLoopError
from nnloop.runtime import blocking, open_sandbox
from nnloop.runtime.demo import face_network
from nnloop.runtime.timeline import Inference, Network, Recorder, StepRun, Timeline, encode, read_armnn, recording


def zeros(model):
    return [np.zeros(tensor.shape, tensor.dtype) for tensor in model.inputs]


def interval(event):
    start = round(event["ts"] * 1000)
    return start, start + round(event["dur"] * 1000)


@pytest.fixture(scope="module")
def hundred(tmp_path_factory):
    """100 concurrent requests of five steps each: the timeline, the trace's events, and the results."""
    path, results = tmp_path_factory.mktemp("trace") / "trace.json", []

    async def execute(model):
        results.append(await model.execute(zeros(model)))

    async def main():
        async with open_sandbox() as sandbox:
            model = await sandbox.prepare(face_network(), partition="greedy", name="face")
            with recording(sandbox, path) as recorder:
                async with trio.open_nursery() as nursery:
                    for _ in range(100):
                        nursery.start_soon(execute, model)
            await model.execute(zeros(model))  # no longer recorded
        return recorder.timeline()

    return trio.run(main), json.loads(path.read_text())["traceEvents"], results


def slices(events, category):
    return [event for event in events if event["ph"] == "X" and event["cat"] == category]


def test_every_start_has_its_end(hundred):
    timeline, events, _ = hundred
    requests = {event["args"]["request"]: interval(event) for event in slices(events, "request")}
    assert len(requests) == 100
    assert Counter(event["ph"] for event in events if event.get("cat") == "flow") == {"s": 100, "t": 500, "f": 100}
    for step in slices(events, "step"):  # one clock, the NPU's process included
        start, end = requests[step["args"]["request"]]
        assert start <= interval(step)[0] < interval(step)[1] <= end
    again = read_armnn(encode(timeline, "armnn"))
    assert (len(again.inferences), again.dropped) == (100, 0)


def test_the_slices_of_each_track_nest(hundred):
    tracks = defaultdict(list)
    for event in hundred[1]:
        if event["ph"] == "X":
            tracks[event["pid"], event["tid"]].append((*interval(event), event["cat"]))
    for track in tracks.values():
        open_ends = []
        for start, end, category in sorted(track, key=lambda each: (each[0], -each[1], each[2] == "layer")):
            open_ends = [until for until in open_ends if until > start or until == end == start]
            assert all(end <= until for until in open_ends)
            assert open_ends or category in ("request", "step") or start == end
            open_ends.append(end)


def test_the_cpu_and_the_npu_overlap(hundred):
    steps = slices(hundred[1], "step")
    npu, cpu = ([step for step in steps if step["args"]["device"] == name] for name in ("vsi-npu", "cpu"))
    assert (len(npu), len(cpu)) == (300, 200)
    assert {step["args"]["process_id"] for step in cpu} == {os.getpid()} != {step["args"]["process_id"] for step in npu}
    assert len({step["tid"] for step in npu}) == 1
    pairs = itertools.product(map(interval, npu), map(interval, cpu))
    assert any(max(first[0], second[0]) < min(first[1], second[1]) for first, second in pairs)


def test_queue_depth_rises_and_returns_to_nothing(hundred):
    groups = {event["args"]["name"]: event["pid"] for event in hundred[1] if event["name"] == "process_name"}
    depths = [
        event["args"]["count"] for event in hundred[1] if event["ph"] == "C" and event["pid"] == groups["vsi-npu"]
    ]
    assert max(depths) > 10
    assert min(depths) == depths[-1] == 0


def test_layers_cover_every_operation_and_add_up_to_the_time_on_device(hundred):
    timeline, _, results = hundred
    in_layers, on_device = defaultdict(list), defaultdict(list)
    for inference, result in zip(timeline.inferences, results, strict=True):
        spans = [span for step in inference.steps for span in step.layers()]
        assert sorted(index for span in spans for index in span.operations) == list(range(35))
        for step in inference.steps:
            in_layers[step.device].append(sum(span.end_ns - span.start_ns for span in step.layers()) / 1000)
        for step in result.timing.steps:
            on_device[step.device].append(step.time_on_device_us)
    assert 0 < sum(in_layers["cpu"]) <= sum(on_device["cpu"])  # the reference has Python between its layers
    assert np.median(in_layers["vsi-npu"]) == pytest.approx(np.median(on_device["vsi-npu"]), rel=0.02)


def test_the_structure(hundred):
    (network,) = hundred[0].networks
    assert (network.name, network.process_id) == ("face", os.getpid())
    assert Counter(layer.type for layer in network.layers if layer.index < 0) == {"INPUT": 3, "OUTPUT": 2}
    assert [network.title([index]) for index in network.by_index[4].producers] == ["CONV_2D", "shortcut"]


def test_a_failed_request_is_recorded_through_the_blocking_door():
    with blocking.open_sandbox(["cpu"]) as sandbox:
        model = sandbox.prepare(face_network(4, 4, 1))
        sandbox.recorder = recorder = Recorder()
        model.execute(zeros(model), priority="high")
        with pytest.raises(NNLoopError):
            model.execute(zeros(model), timeout=1e-9)
    first, second = recorder.timeline().inferences
    assert (first.status, first.priority) == ("OK", "high")
    assert second.status.startswith("MISSED_DEADLINE")


def test_the_buffer_keeps_the_newest_and_counts_the_rest():
    recorder, network = Recorder(capacity=10), Network("net", ())
    for at in range(7):
        recorder.add(
            Inference(network, at, at + 1, [StepRun(0, "cpu", 1, 1, at, at, at + 1, [LayerSpan((0,), at, at)])])
        )
    timeline = recorder.timeline()
    assert ([inference.start_ns for inference in timeline.inferences], timeline.dropped) == ([4, 5, 6], 4)
    assert json.loads(encode(timeline))["otherData"]["dropped"] == 4


def test_kernels_that_share_an_operation_are_one_layer():
    spans = [LayerSpan(operations, at, at + 1) for at, operations in enumerate([(0,), (2, 3), (1,), (3, 4), (5,)])]
    assert StepRun(0, "cpu", 1, 1, 0, 0, 5, spans).layers() == [((0,), 0, 1), ((1, 2, 3, 4), 1, 4), ((5,), 4, 5)]


def test_an_empty_timeline():
    assert read_armnn(encode(Timeline(()), "armnn")) == Timeline(())
    assert json.loads(encode(Timeline(())))["otherData"]["inferences"] == 0
