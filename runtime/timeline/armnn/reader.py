"""An Arm NN stream as a timeline.

The stream is a graph of anonymous entities. Labels are resolved from their records and never from known GUIDs, which
depend on the writer's C++ library.
"""

import itertools
from collections import defaultdict

from ....device import LayerSpan
from ..records import INPUT, OUTPUT, Inference, Layer, Network, StepRun, Timeline
from .packets import Event, EventClass, Label, Link, Relationship, read_records

_LIFE = ("start_of_life", "end_of_life")


class _Entities:
    def __init__(self, stream: bytes) -> None:
        records = list(read_records(stream))
        texts = {record.guid: record.text for record in records if isinstance(record, Label)}
        texts |= {record.guid: texts.get(record.name, "") for record in records if isinstance(record, EventClass)}
        events = {record.guid: record for record in records if isinstance(record, Event)}

        self.labels: defaultdict[int, dict[str, str]] = defaultdict(dict)
        self.events: defaultdict[int, dict[str, Event]] = defaultdict(dict)
        self._tails: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        self._heads: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        for link, _, head, tail, attribute in (record for record in records if isinstance(record, Relationship)):
            role = texts.get(attribute, "")
            if link == Link.LABEL:
                self.labels[head][role] = texts.get(tail, "")
            elif link == Link.EXECUTION and tail in events:
                self.events[head][role] = events[tail]
            elif link == Link.RETENTION:
                self._tails[head, role].append(tail)
                self._heads[tail, role].append(head)

    def of_type(self, type: str, guids: list[int]) -> list[int]:
        return [guid for guid in guids if self.labels[guid].get("type") == type]

    def tails(self, head: int, role: str, type: str) -> list[int]:
        return self.of_type(type, self._tails[head, role])

    def heads(self, tail: int, role: str, type: str) -> list[int]:
        return self.of_type(type, self._heads[tail, role])

    def life(self, guid: int) -> list[Event]:
        """The start and the end, or nothing if either is missing."""
        events = self.events[guid]
        return [events[name] for name in _LIFE] if all(name in events for name in _LIFE) else []


def _network(entities: _Entities, guid: int, indexes: dict[int, int]) -> Network:
    layers = []
    for layer, index in indexes.items():
        producers = tuple(indexes[head] for head in entities.heads(layer, "connection", "layer") if head in indexes)
        type = INPUT if not producers else "" if entities.tails(layer, "connection", "layer") else OUTPUT
        layers.append(Layer(index, entities.labels[layer].get("name", ""), type, producers))
    process_id = entities.labels[guid].get("processId", "")
    loaded = entities.events[guid].get(_LIFE[0])
    return Network(
        f"network {guid}",
        tuple(layers),
        int(process_id[:9]) if process_id.isdigit() else 0,
        loaded.time_ns if loaded else 0,
    )


def _steps(entities: _Entities, inference: int, network: Network, indexes: dict[int, int]) -> list[StepRun]:
    """A run of workloads on one backend and thread is taken as a step."""
    executions = []
    for execution in entities.tails(inference, "child", "workload_execution"):
        if life := entities.life(execution):
            for workload in entities.heads(execution, "execution_of", "workload")[:1]:
                layers = tuple(indexes[head] for head in entities.heads(workload, "child", "layer") if head in indexes)
                worker = (entities.labels[workload].get("backendId", ""), life[0].thread_id)
                executions.append((worker, LayerSpan(layers, life[0].time_ns, life[1].time_ns)))
    steps = []
    for (backend, thread_id), run in itertools.groupby(executions, key=lambda execution: execution[0]):
        spans = [span for _, span in run]
        start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
        steps.append(StepRun(len(steps), backend, network.process_id, thread_id, start, start, end, spans))
    return steps


def read_armnn(stream: bytes) -> Timeline:
    """Read what Arm NN, or `write_armnn`, wrote. An inference that never ended counts as dropped."""
    entities = _Entities(stream)
    inferences, dropped = [], 0
    for guid in entities.of_type("network", list(entities.labels)):
        indexes = {layer: index for index, layer in enumerate(entities.tails(guid, "child", "layer"))}
        network = _network(entities, guid, indexes)
        for inference in entities.tails(guid, "execution_of", "inference"):
            if life := entities.life(inference):
                steps = _steps(entities, inference, network, indexes)
                inferences.append(Inference(network, life[0].time_ns, life[1].time_ns, steps))
            else:
                dropped += 1
    return Timeline(tuple(inferences), dropped)
