"""What `nnloop profile` measures and shows."""

import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import asdict, frozen

from ..media.values import random_input
from ..sandbox import PreparedModel, SandBox
from ..timeline import LayerTime, Recorder, layer_times
from .terminal import counted, duration, explain, print_table, say

WARM_UP_RUNS = 3


@frozen
class Profile:
    runs: int
    layers: list[LayerTime]
    time_on_device_us: float
    modelled_us: float
    operations_modelled_us: Mapping[int, float]

    def modelled(self, layer: LayerTime) -> float:
        return sum(self.operations_modelled_us.get(index, 0.0) for index in layer.operations)

    def to_json(self) -> dict[str, Any]:
        return {
            "runs": self.runs,
            "time_on_device_us": self.time_on_device_us,
            "modelled_us": self.modelled_us,
            "layers": [{**asdict(layer), "modelled_us": self.modelled(layer)} for layer in self.layers],
        }


async def measure(sandbox: SandBox, model: PreparedModel, runs: int) -> Profile:
    generator = np.random.default_rng(0)
    inputs = [random_input(tensor, generator) for tensor in model.inputs]
    for _ in range(WARM_UP_RUNS):
        await model.execute(inputs)
    sandbox.recorder = recorder = Recorder(sys.maxsize)
    times = [(await model.execute(inputs)).timing.time_on_device_us for _ in range(runs)]
    modelled = {each.index: each.cost.microseconds for each in model.plan.operations if each.cost}
    return Profile(runs, layer_times(recorder.timeline()), statistics.median(times), model.plan.modelled_us, modelled)


def _indexes(operations: Sequence[int]) -> str:
    consecutive = len(operations) > 2 and list(operations) == list(range(operations[0], operations[-1] + 1))
    return f"{operations[0]}-{operations[-1]}" if consecutive else ",".join(map(str, operations))


def print_profile(profile: Profile, top: int | None) -> None:
    measured = sum(layer.measured_us for layer in profile.layers)
    shown = sorted(profile.layers, key=lambda layer: -layer.measured_us)[:top] if top else profile.layers
    rows = [
        [
            *(_indexes(layer.operations), layer.title, layer.device),
            *(duration(layer.measured_us), f"{layer.measured_us / (measured or 1):.1%}"),
            duration(profile.modelled(layer)),
        ]
        for layer in shown
    ]
    modelled = sum(map(profile.modelled, profile.layers))
    rows.append(["all", counted(len(profile.layers), "layer"), "", duration(measured), "", duration(modelled)])
    print_table(["Index", "Layer", "=Device", ">Measured", ">Share", ">Modelled"], rows)
    say()
    on_device = duration(profile.time_on_device_us)
    explain(f"Measured on this host: {on_device} on device, the median of {counted(profile.runs, 'run')}.")
    explain(f"Modelled for the emulated board: {duration(profile.modelled_us)}, with step starts and copies.")
