"""A timeline as the records that Arm NN would send for it, in Arm NN's order.

Arm NN has layers and workloads but no steps. A workload here is a layer, or a fused group, on one device; a group's
workload is the child of each of its layers. Queueing shows as the time between workloads.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Sequence

from ....device import LayerSpan
from ..records import INPUT, OUTPUT, Inference, Network, StepRun, Timeline
from .packets import (
    Entity,
    Event,
    EventClass,
    Label,
    Link,
    Record,
    Relationship,
    message_packets,
    preamble,
    static_guid,
)

WELL_KNOWN_LABELS = (
    *("name", "type", "index", "backendId", "child", "execution_of", "processId"),
    *("layer", "workload", "network", "connection", "inference", "workload_execution"),
)
START_OF_LIFE = static_guid("ARMNN_PROFILING_SOL")
END_OF_LIFE = static_guid("ARMNN_PROFILING_EOL")
MAX_LABEL_LENGTH = 1024

Workload = tuple[tuple[int, ...], str]
"""Layer indexes and a device."""


class _Stream:
    def __init__(self, process_id: int) -> None:
        self.packets = [preamble(process_id)]
        self._records: list[Record] = []
        self._guids = itertools.count()

    def send(self) -> None:
        self.packets += message_packets(self._records)
        self._records = []

    def text(self, text: str) -> int:
        """Declare a label. The format allows only ASCII, and no empty text."""
        text = text.encode("unicode_escape").decode()[:MAX_LABEL_LENGTH] or "<Unnamed>"
        self._records.append(Label(static_guid(text), text))
        return static_guid(text)

    def event_class(self, guid: int, name: str) -> None:
        self._records.append(EventClass(guid, self.text(name)))

    def entity(self, type: str, name: str | None = None) -> int:
        self._records.append(Entity(guid := next(self._guids)))
        if name is not None:
            self.label(guid, "name", name)
        self._relate(Link.LABEL, guid, static_guid(type), static_guid("type"))
        return guid

    def label(self, entity: int, key: str, value: str) -> None:
        self._relate(Link.LABEL, entity, self.text(value), static_guid(key))

    def retain(self, head: int, tail: int, role: str) -> None:
        self._relate(Link.RETENTION, head, tail, static_guid(role))

    def stamp(self, entity: int, event_class: int, time_ns: int, thread_id: int) -> None:
        self._records.append(Event(time_ns, thread_id & 0xFFFFFFFF, event := next(self._guids)))
        self._relate(Link.EXECUTION, entity, event, event_class)

    def workload(self, layers: Sequence[int], device: str) -> int:
        workload = self.entity("workload")
        self.label(workload, "backendId", device)
        for layer in layers:
            self.retain(layer, workload, "child")
        return workload

    def _relate(self, link: Link, head: int, tail: int, attribute: int) -> None:
        self._records.append(Relationship(link, next(self._guids), head, tail, attribute))


class _LoadedNetwork:
    """Sends a network's structure, and then its inferences."""

    def __init__(self, stream: _Stream, network: Network, inferences: Sequence[Inference]) -> None:
        self._stream = stream
        self._ends = [layer for layer in network.layers if layer.type in (INPUT, OUTPUT)]
        self._layers: dict[int, int] = {}
        self._workloads: dict[Workload, int] = {}

        # A workload is declared after the last of its layers.
        position = {layer.index: at for at, layer in enumerate(network.layers) if layer.type not in (INPUT, OUTPUT)}
        executed = ((span.operations, step.device) for each in inferences for step in each.steps for span in step.spans)
        following: defaultdict[int, list[Workload]] = defaultdict(list)
        for workload in dict.fromkeys(executed):
            following[max((position.get(index, -1) for index in workload[0]), default=-1)].append(workload)

        self._guid = stream.entity("network")
        stream.stamp(self._guid, START_OF_LIFE, network.loaded_ns, network.process_id)
        stream.label(self._guid, "processId", str(network.process_id))
        for at, layer in enumerate(network.layers):
            self._layers[layer.index] = guid = stream.entity("layer", layer.name or layer.type)
            stream.retain(self._guid, guid, "child")
            for producer in self._guids(layer.producers):
                stream.retain(producer, guid, "connection")
            for indexes, device in following[at]:
                self._workloads[indexes, device] = stream.workload(self._guids(indexes), device)
        stream.send()

    def send(self, inference: Inference) -> None:
        stream, main_thread = self._stream, inference.network.process_id
        inputs, outputs = self._declare_ends(inference)
        computed = [
            (self._workloads[span.operations, step.device], step, span)
            for step in inference.steps
            for span in step.spans
            if (span.operations, step.device) in self._workloads
        ]
        guid = stream.entity("inference")
        stream.retain(self._guid, guid, "execution_of")
        stream.stamp(guid, START_OF_LIFE, inference.start_ns, main_thread)
        for workload, step, span in (*inputs, *computed, *outputs):
            execution = stream.entity("workload_execution")
            stream.retain(guid, execution, "child")
            stream.retain(workload, execution, "execution_of")
            stream.stamp(execution, START_OF_LIFE, span.start_ns, step.thread_id)
            stream.stamp(execution, END_OF_LIFE, span.end_ns, step.thread_id)
        stream.stamp(guid, END_OF_LIFE, inference.end_ns, main_thread)
        stream.send()

    def _declare_ends(self, inference: Inference) -> list[list[tuple[int, StepRun, LayerSpan]]]:
        """Arm NN declares the workloads that copy inputs and outputs afresh for each inference, a packet each.

        Ours are not copied, so they take no time, at the start of the first step and the end of the last.
        """
        ends: list[list[tuple[int, StepRun, LayerSpan]]] = [[], []]
        timed = {span.operations: span for step in inference.steps for span in step.spans}
        for layer in self._ends if inference.steps else ():
            is_output = layer.type == OUTPUT
            step = inference.steps[-1 if is_output else 0]
            moment = step.end_ns if is_output else step.start_ns
            span = timed.get((layer.index,), LayerSpan((layer.index,), moment, moment))
            ends[is_output].append((self._stream.workload([self._layers[layer.index]], step.device), step, span))
            self._stream.send()
        return ends

    def _guids(self, indexes: Sequence[int]) -> list[int]:
        return [self._layers[index] for index in indexes if index in self._layers]


def write_armnn(timeline: Timeline) -> bytes:
    by_network = defaultdict(list)
    inferences = [
        inference._replace(steps=[step._replace(spans=step.layers()) for step in inference.steps])
        for inference in timeline.inferences
    ]
    for inference in inferences:
        by_network[inference.network].append(inference)

    stream = _Stream(timeline.inferences[0].network.process_id if timeline.inferences else os.getpid())
    for label in WELL_KNOWN_LABELS:
        stream.text(label)
    stream.event_class(START_OF_LIFE, "start_of_life")
    stream.event_class(END_OF_LIFE, "end_of_life")
    stream.send()
    loaded = {network: _LoadedNetwork(stream, network, runs) for network, runs in by_network.items()}
    for inference in inferences:
        loaded[inference.network].send(inference)
    return b"".join(stream.packets)
