"""What each layer took, over many inferences."""

import statistics
from collections import defaultdict

from attrs import frozen

from .records import Timeline


@frozen
class LayerTime:
    operations: tuple[int, ...]
    """Indexes in the source: several for a fused group."""
    title: str
    device: str
    measured_us: float


def layer_times(timeline: Timeline) -> list[LayerTime]:
    """The median time of each layer or fused group of one model, in execution order."""
    samples = defaultdict(list)
    for inference in timeline.inferences:
        for step in sorted(inference.steps, key=lambda step: step.step):
            for operations, start_ns, end_ns in step.layers():
                samples[operations, inference.network.title(operations), step.device].append(end_ns - start_ns)
    return [
        LayerTime(operations, title, device, statistics.median(times) / 1000)
        for (operations, title, device), times in samples.items()
    ]
