"""Small .tflite subgraphs with branches and loops."""

import numpy as np

from support.litert import Graph, Input, Output, schema


def subgraph(*like):
    """A graph with an input like each array, or a resource handle for None; and those inputs."""
    graph = Graph()
    for value in like:
        if value is None:
            graph.inputs.append(graph.tensor("resource"))
        else:
            graph.add(Input(np.asarray(value)))
    return graph, *graph.inputs


def like(value):
    return Output(value.dtype, shape=value.shape)


def counting_loop(main, limit, values, step, first_subgraph=1):
    """Add `for _ in range(limit): tensors = step(body, *tensors)`, over (tensor, sample) pairs.

    Gives the resulting tensors, and the two subgraphs for the file.
    """
    samples = (np.int32(0), np.int32(0), *(sample for _, sample in values))
    condition, counter, end, *_ = subgraph(*samples)
    condition.outputs = [condition.apply("LESS", [counter, end], Output("bool"))]
    body, counter, end, *tensors = subgraph(*samples)
    body.outputs = [body.apply("ADD", [counter, np.int32(1)], Output("int32")), end, *step(body, *tensors)]
    outputs = [main.tensor("resource") if sample is None else like(sample) for sample in samples]
    options = schema.WhileOptionsT(first_subgraph, first_subgraph + 1)
    results = main.apply("WHILE", [np.int32(0), limit, *(tensor for tensor, _ in values)], outputs, options)
    return results[2:], [condition, body]


def binary_branch(name, sample):
    graph, a, b = subgraph(sample, sample)
    graph.outputs = [graph.apply(name, [a, b], like(sample))]
    return graph
