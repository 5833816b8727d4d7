"""A face-recognition network in outline: the block of 11 operations that an i.MX 8M Plus driver log shows, repeated.

Between blocks stands a RELU_0_TO_1, which the VSI NPU refuses, so each block becomes an NPU step of its own.
"""

import numpy as np

from ...protocol.graph import Model, ModelBuilder, Quantization
from ...protocol.operations.binary import Add, Mul
from ...protocol.operations.convolution import Conv2D
from ...protocol.operations.movement import Pad
from ...protocol.operations.unary import Relu, Relu0To1

_SIGNED = Quantization(1 / 32, 128)
_POSITIVE = Quantization(1 / 64, 0)
_UNIT = Quantization(1 / 255, 0)


class _Blocks(ModelBuilder):
    def __init__(self, channels: int, seed: int) -> None:
        super().__init__()
        self._channels = channels
        self._generator = np.random.default_rng(seed)

    def block(self, x: int, addend: int, shortcut: int) -> tuple[int, int]:
        """The log's inputs 0, 4 and 16 give its outputs 33 and 40."""
        x = self.apply(Add(), addend, self._scale(x), quantization=_SIGNED)
        joined = self.apply(Add(), self._convolve(self._pad(x), 3), shortcut)
        next_shortcut = self._convolve(joined, 1)
        x = self.apply(Add(), self._scale(joined), self._vector(112, 144, _SIGNED))
        return self.apply(Relu(), self._convolve(self._pad(x), 3), quantization=_POSITIVE), next_shortcut

    def _vector(self, low: int, high: int, quantization: Quantization) -> int:
        return self.constant(self._generator.integers(low, high, self._channels, np.uint8), quantization)

    def _scale(self, x: int) -> int:
        return self.apply(Mul(), x, self._vector(128, 255, _UNIT), quantization=_SIGNED)

    def _pad(self, x: int) -> int:
        return self.apply(Pad(((0, 0), (1, 1), (1, 1), (0, 0))), x)

    def _convolve(self, x: int, side: int) -> int:
        channels, generator = self._channels, self._generator
        # Scales that keep the activations' spread about the same from layer to layer.
        scales = generator.uniform(0.6, 1.1, channels) / (74 * side * channels**0.5)
        zeros = [0] * channels
        weights = generator.integers(-127, 128, (channels, side, side, channels), np.int8)
        biases = generator.integers(-2000, 2000, channels, np.int32)
        return self.apply(
            Conv2D(),
            x,
            self.constant(weights, Quantization(scales, zeros, axis=0)),
            self.constant(biases, Quantization(scales * self.tensors[x].scale, zeros, axis=0)),
        )


def face_network(side: int = 28, channels: int = 32, blocks: int = 3, seed: int = 0) -> Model:
    """Three inputs and two outputs, each uint8[1, side, side, channels], with seeded weights."""
    builder = _Blocks(channels, seed)
    shape = (1, side, side, channels)
    inputs = [builder.input(np.uint8, shape, _SIGNED, name) for name in ("features", "addend", "shortcut")]
    features, shortcut = builder.block(*inputs)
    for _ in range(blocks - 1):
        clamped = builder.apply(Relu0To1(), features, quantization=_UNIT)
        features, shortcut = builder.block(clamped, features, shortcut)
    return builder.build(features, shortcut)
