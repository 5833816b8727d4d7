"""What a timeline holds. Every time is in nanoseconds of `time.monotonic_ns`, which all processes of a host share."""

import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from attrs import field, frozen

from ...device import LayerSpan
from ...protocol.graph import Model

INPUT = "INPUT"
OUTPUT = "OUTPUT"


@frozen
class Layer:
    index: int
    """The operation's index in its source. Input and output layers have negative ones."""
    name: str
    type: str
    """Empty if the source does not say."""
    producers: tuple[int, ...] = ()
    """Indexes of the layers that feed it."""


@frozen(eq=False)
class Network:
    """A model's structure without its weights, so that a timeline keeps no released model alive."""

    name: str
    layers: tuple[Layer, ...]
    """In execution order."""
    process_id: int = field(factory=os.getpid)
    loaded_ns: int = field(factory=time.monotonic_ns)

    @cached_property
    def by_index(self) -> dict[int, Layer]:
        return {layer.index: layer for layer in self.layers}

    def title(self, operations: Sequence[int]) -> str:
        """What to call a layer, or a fused group of them: "PAD + CONV_2D"."""
        layers = (self.by_index[index] for index in operations if index in self.by_index)
        return " + ".join(layer.name if layer.type in ("", INPUT, OUTPUT) else layer.type for layer in layers)


class StepRun(NamedTuple):
    """One attempt at one step."""

    step: int
    device: str
    process_id: int
    thread_id: int
    """With `process_id`, the worker that ran it. A worker runs one step at a time."""
    queued_ns: int
    start_ns: int
    end_ns: int
    spans: Sequence[LayerSpan] = ()

    def layers(self) -> list[LayerSpan]:
        """The spans, joined so that each operation is in one: fusion can spread an operation over several kernels."""
        spans = list(self.spans)
        last = {operation: at for at, span in enumerate(spans) for operation in span.operations}
        layers, first, until = [], 0, 0
        for at, span in enumerate(spans):
            until = max([until, at, *(last[operation] for operation in span.operations)])
            if at == until:
                operations = {operation for each in spans[first : at + 1] for operation in each.operations}
                layers.append(LayerSpan(tuple(sorted(operations)), spans[first].start_ns, span.end_ns))
                first = at + 1
        return layers


class Inference(NamedTuple):
    """One request, from receipt to answer. It is recorded whole, so no start is ever without its end."""

    network: Network
    start_ns: int
    end_ns: int
    steps: Sequence[StepRun]
    priority: str = "medium"
    status: str = "OK"


@frozen
class Timeline:
    inferences: tuple[Inference, ...]
    dropped: int = 0
    """How many older inferences made way for these."""

    @property
    def networks(self) -> list[Network]:
        return list(dict.fromkeys(inference.network for inference in self.inferences))


def describe_network(name: str, model: Model) -> Network:
    """One layer for each input, each operation of the source and each output."""
    graph = model.main
    layers: dict[int, Layer] = {}
    writers: dict[int, int] = {}
    for tensor in graph.inputs:
        writers[tensor] = index = -1 - len(layers)
        layers[index] = Layer(index, graph.tensors[tensor].name, INPUT)
    for operation in graph.operations:
        index = operation.index
        known = layers[index].producers if index in layers else ()  # a reader may have split the source's operation
        read = (writers[tensor] for tensor in operation.reads if writers.get(tensor, index) != index)
        result = graph.tensors[operation.outputs[0]].name if operation.outputs else ""
        layers[index] = Layer(index, result, operation.type, tuple(dict.fromkeys((*known, *read))))
        writers.update(dict.fromkeys(operation.outputs, index))
    for position, tensor in enumerate(graph.outputs):
        index = -1 - len(graph.inputs) - position
        layers[index] = Layer(
            index, graph.tensors[tensor].name, OUTPUT, (writers[tensor],) if tensor in writers else ()
        )
    return Network(name, tuple(layers.values()))
