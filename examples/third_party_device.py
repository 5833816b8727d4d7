"""Add a device of your own: a vector unit that adds and multiplies float32 tensors, and refuses all else."""

import time

import numpy as np

from nnloop.device import Cost, Device, Executable, Refusal
from nnloop.protocol import ModelBuilder
from nnloop.protocol.operations.binary import Add, Mul
from nnloop.protocol.operations.unary import Tanh
from nnloop.runtime.blocking import open_sandbox

INSTRUCTIONS = {"ADD": np.add, "MUL": np.multiply}


class VectorUnit(Device):
    name = "vector-unit"
    step_overhead_us = 5.0

    def refusal(self, node):
        if node.kind.name not in INSTRUCTIONS:
            return Refusal("operator", node.kind.name, " or ".join(INSTRUCTIONS))
        if node.input.dtype != np.float32:
            return Refusal("data type", node.input.dtype.name, "float32")
        if node.kind.activation:
            return Refusal("activation", node.kind.activation.name, "NONE")
        return None

    def cost(self, node):
        return Cost(node.output.size / 8000)  # eight lanes at 1 GHz

    def compile(self, step, options):
        return step.main  # any picklable value will do

    def load(self, compiled, custom):
        return VectorProgram(compiled)


class VectorProgram(Executable):
    def __init__(self, graph):
        self.graph = graph
        self.constants = {index: tensor.value for index, tensor in enumerate(graph.tensors) if tensor.is_constant}

    def run(self, inputs, control):
        start = time.monotonic_ns()
        values = self.constants | dict(zip(self.graph.inputs, inputs, strict=True))
        for operation in self.graph.operations:
            result = INSTRUCTIONS[operation.kind.name](*(values[index] for index in operation.inputs))
            values[operation.outputs[0]] = np.asarray(result)
        return [values[index] for index in self.graph.outputs], time.monotonic_ns() - start


def main():
    builder = ModelBuilder()
    x = builder.input(np.float32, (256, 256))
    scaled = builder.apply(Mul(), x, builder.constant(np.float32(0.5)))
    network = builder.build(builder.apply(Add(), builder.apply(Tanh(), scaled), x))

    data = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    with open_sandbox(devices=[VectorUnit(), "cpu"]) as sandbox:
        model = sandbox.prepare(network)
        result = model.execute([data])
    for placement in model.plan.operations:
        print(placement.type, "on", placement.device, f"({placement.reason})" if placement.reason else "")
    np.testing.assert_allclose(result.outputs[0], np.tanh(data * 0.5) + data, atol=1e-5)
    print("steps ran on:", ", ".join(step.device for step in result.timing.steps))


if __name__ == "__main__":
    main()
