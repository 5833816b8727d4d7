"""Small int8 networks to partition, and a way to run a plan with no SandBox."""

import numpy as np

from nnloop.device import CompileOptions, RunControl
from nnloop.device.lowering import specialize
from nnloop.device.npu import resolve_devices
from nnloop.protocol import ModelBuilder, Quantization
from nnloop.protocol.operations.convolution import Conv2D
from nnloop.protocol.operations.movement import ChannelShuffle
from nnloop.protocol.operations.window import Padding
from nnloop.runtime.planning import partition, step_model

UNIT = Quantization(0.05)


class Layers(ModelBuilder):
    def image(self, side, depth):
        return self.input(np.int8, (1, side, side, depth), UNIT)

    def conv(self, x, depth, kernel=3, **attributes):
        shape = (depth, kernel, kernel, self.tensors[x].shape[3])
        values = np.random.default_rng(len(self.tensors)).integers(-127, 128, shape, np.int8)
        weights = self.constant(values, Quantization(1 / (70 * values[0].size ** 0.5)))
        return self.apply(Conv2D(**{"padding": Padding.SAME} | attributes), x, weights)

    def refused(self, x):
        """By `vsi-npu` and by both Ethos profiles."""
        return self.apply(ChannelShuffle(groups=2), x)


def plan_for(model, *devices, **settings):
    return partition(specialize(model), resolve_devices(devices or ("vsi-npu", "cpu")), source=model, **settings)


def run_plan(specialised, plan, devices, inputs):
    """The results, with each step on its device. A step that came before its inputs would raise KeyError."""
    main, by_name = specialised.main, {device.name: device for device in devices}
    values = {index: tensor.value for index, tensor in enumerate(main.tensors) if tensor.is_constant}
    values |= zip(main.sources, inputs, strict=True)
    for step in plan.steps:
        device = by_name[step.device]
        executable = device.load(device.compile(step_model(specialised, step), CompileOptions("never")), {})
        outputs, _ = executable.run([values[index] for index in step.inputs], RunControl())
        values |= zip(step.outputs, outputs, strict=True)
    return [values[index] for index in main.results]
