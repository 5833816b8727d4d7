"""Seeded networks for holding the kernels to the reference. They need neither LiteRT nor outside data."""

import numpy as np

from nnloop.device import CompileOptions, RunControl
from nnloop.device.compiler import can_compile
from nnloop.device.lowering import evaluate, specialize
from nnloop.protocol import ModelBuilder, Quantization
from nnloop.protocol.graph import Activation
from nnloop.protocol.operations import (
    binary,
    convolution,
    matrix,
    movement,
    normalization,
    pooling,
    reduction,
    resize,
    unary,
)
from nnloop.protocol.operations.window import Padding

CHANNELS = (1, 3, 4, 8, 16, 17, 24, 32, 40, 72)
FORMS = ("uint8", "int8", "int16", "float32")


class Network:
    """Each method adds a layer with random attributes, scaled so that few of its outputs saturate."""

    def __init__(self, seed, form):
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(form)
        self.is_float = self.dtype.kind == "f"
        self.builder, self.inputs = ModelBuilder(), []
        self.ties = self.rng.random() < 0.25

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, tensor):
        return self.builder.tensors[tensor].shape

    def values(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return self.rng.normal(size=shape).astype(dtype)
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def scale(self, about, count=None):
        scale = about * self.rng.uniform(0.6, 1.6, count)
        return 2.0 ** np.round(np.log2(scale)) if self.ties else scale

    def quantization(self, reach=4):
        if self.is_float:
            return None
        info = np.iinfo(self.dtype)
        zero = 0 if info.bits == 16 else self.pick(info.min, info.min + 128, self.number(info.min, info.max))
        return Quantization(self.scale(reach / 2 ** (info.bits - 1)), zero)

    def input(self, shape):
        self.inputs.append(self.values(shape))
        return self.builder.input(self.dtype, shape, self.quantization())

    def image(self):
        return self.input((self.pick(1, 1, 2), self.number(1, 14), self.number(1, 19), self.pick(*CHANNELS)))

    def apply(self, kind, *inputs, reach=4):
        return self.builder.apply(kind, *inputs, quantization=self.quantization(reach))

    def activation(self):
        return self.pick(Activation.NONE, Activation.NONE, Activation.RELU, Activation.RELU6, Activation.RELU_N1_TO_1)

    def weighted(self, kind, x, shape):
        axis = kind.channel_axis
        channels, terms = shape[axis], np.prod(shape) // shape[axis]
        if self.is_float:
            weights = self.builder.constant(self.values(shape) / np.float32(terms**0.5))
            return self.apply(kind, x, weights, self.builder.constant(self.values(channels)))
        if self.dtype == np.uint8:
            # Bell-shaped weights have few outliers past eight bits; uniform ones have many.
            zero = self.pick(0, 255, 128, self.number(90, 170), self.number(90, 170))
            bell = np.clip(self.rng.normal(zero, 40, shape), 0, 255).astype(np.uint8)
            values, quantization = (
                self.pick(bell, self.values(shape)),
                Quantization(self.scale(0.02 / terms**0.5), zero),
            )
        else:
            scales = self.scale(0.02 / terms**0.5, channels)
            if self.rng.random() < 0.3:  # multipliers above 1, and vanishing ones
                scales *= 2.0 ** self.rng.integers(-24, 12, channels)
            values, quantization = self.values(shape, np.int8), Quantization(scales, 0, axis if channels > 1 else None)
        bias = self.rng.integers(-3000, 3000, channels, np.int64 if self.dtype == np.int16 else np.int32)
        return self.apply(kind, x, self.builder.constant(values, quantization), self.builder.constant(bias))

    def window(self, x, most=5, dilate=True):
        """A kernel size, and the attributes of a window that fits the image."""
        kernel = (self.number(1, most), self.number(1, most)) if self.rng.random() < 0.5 else self.pick((1, 1), (3, 3))
        attributes = {"stride": self.pick((1, 1), (1, 1), (2, 2), (self.number(1, 3), self.number(1, 3)))}
        dilation = self.pick((1, 1), (1, 1), (self.number(1, 3), self.number(1, 3))) if dilate else (1, 1)
        fits = all((k - 1) * d < n for k, d, n in zip(kernel, dilation, self.shape(x)[1:3], strict=True))
        explicit = tuple(self.number(0, k - 1) for k in kernel for _ in range(2))
        attributes["padding"] = self.pick(Padding.SAME, Padding.VALID, explicit) if fits else Padding.SAME
        return kernel, attributes | {"activation": self.activation()} | ({"dilation": dilation} if dilate else {})

    def convolution(self, x):
        (kernel, attributes), depth = self.window(x), self.shape(x)[3]
        groups = self.pick(1, 1, 1, 1 + (depth % 2 == 0))
        return self.weighted(
            convolution.Conv2D(**attributes), x, (groups * self.pick(*CHANNELS), *kernel, depth // groups)
        )

    def depthwise(self, x):
        kernel, attributes = self.window(x, 7)
        channels = self.shape(x)[3] * self.pick(1, 1, 1, 2, 3)
        return self.weighted(convolution.DepthwiseConv2D(**attributes), x, (1, *kernel, channels))

    def transposed(self, x):
        kernel, stride = ((self.number(1, most), self.number(1, most)) for most in (4, 2))
        kind = convolution.TransposeConv(stride=stride, padding=self.pick(Padding.SAME, Padding.VALID))
        return self.weighted(kind, x, (self.pick(1, 3, 16, 17), *kernel, self.shape(x)[3]))

    def dense(self, x):
        kind = matrix.FullyConnected(
            activation=self.activation(), keep_dims=True, double_rounding=self.pick(False, True)
        )
        return self.weighted(kind, x, (self.pick(*CHANNELS, 200), self.shape(x)[3]))

    def product(self, x):
        if self.dtype.name not in ("int8", "float32"):
            return self.dense(x)
        batch, height, _, depth = self.shape(x)
        transposed, units = self.pick(False, True), self.pick(*CHANNELS)
        right = self.input(
            (self.pick(1, batch), self.pick(1, height), *((units, depth) if transposed else (depth, units)))
        )
        return self.apply(matrix.BatchMatmul(transpose_right=transposed), x, right, reach=10 * depth**0.5)

    def pool(self, x):
        kernel, attributes = self.window(x, 7, dilate=False)
        if self.rng.random() < 0.2:
            kernel, attributes = self.shape(x)[1:3], {}
        return self.builder.apply(self.pick(pooling.MaxPool2D, pooling.AveragePool2D)(kernel=kernel, **attributes), x)

    def arithmetic(self, x, other=None):
        shape = self.shape(x)
        if other is None:
            shape = self.pick(shape, shape, shape[3:], (1,), tuple(self.pick(1, size) for size in shape))
            other = self.pick(self.input, lambda shape: self.builder.constant(self.values(shape), self.quantization()))(
                shape
            )
        kind = self.pick(binary.Add, binary.Add, binary.Sub, binary.Mul)(activation=self.activation())
        return self.apply(kind, *self.pick((x, other), (other, x)), reach=self.pick(0.01, 4, 8, 8))

    def gate(self, x):
        return self.arithmetic(x, self.function(x))

    def function(self, x):
        kinds = (unary.Relu(), unary.Relu6(), unary.LeakyRelu(0.1), unary.Tanh(), unary.Logistic(), unary.Gelu())
        kind = self.pick(*kinds, *([] if self.is_float else [unary.Quantize()]))
        if self.is_float or not isinstance(kind, unary.Tanh | unary.Logistic):
            return self.apply(kind, x)
        return self.builder.apply(kind, x, quantization=self.unit_range(signed=isinstance(kind, unary.Tanh)))

    def unit_range(self, signed=False):
        if self.is_float:
            return None
        low = np.iinfo(self.dtype).min
        return (
            Quantization(2**-15, 0) if self.dtype == np.int16 else Quantization(2 ** (signed - 8), low + 128 * signed)
        )

    def softmax(self, x):
        kind = normalization.Softmax(self.pick(1.0, 0.3, 5.0), axis=self.pick(-1, -1, 1, 2))
        return self.builder.apply(kind, x, quantization=self.unit_range())

    def reduce(self, x):
        axes = self.pick((1, 2), (3,), (1,), (2,), (0, 3), (1, 2, 3))
        kind = self.pick(reduction.Mean, reduction.Mean, reduction.ReduceMax, reduction.ReduceMin)(axes, True)
        return (self.apply if isinstance(kind, reduction.Mean) else self.builder.apply)(kind, x)

    def resize(self, x):
        size = tuple(self.pick(2 * n, self.number(1, 15)) for n in self.shape(x)[1:3])
        flags = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        return self.builder.apply(self.pick(resize.ResizeBilinear, resize.ResizeNearestNeighbor)(size, **flags), x)

    def pad(self, x):
        axes = self.pick((1, 2), (1, 2), (3,), (0, 1, 2, 3))
        pairs = [(self.number(0, 2), self.number(0, 2)) if axis in axes else (0, 0) for axis in range(4)]
        return self.builder.apply(movement.Pad(pairs), x)

    def move(self, x):
        shape = self.shape(x)
        begin = [self.pick(0, self.number(0, size - 1)) for size in shape]
        kind = self.pick(
            movement.Transpose(self.rng.permutation(4)),
            movement.Transpose(self.pick((0, 3, 1, 2), (0, 2, 3, 1))),
            movement.Reshape(self.rng.permutation(shape)),
            movement.Slice(begin, [self.number(1, size - start) for size, start in zip(shape, begin, strict=True)]),
            movement.ReverseV2([self.number(0, 3)]),
            movement.Tile([1, self.number(1, 2), 1, self.number(1, 2)]),
            movement.MirrorPad([(0, 0), (1, 0), (0, 1), (0, 0)], 1),
        )
        return self.builder.apply(kind, x)

    def join(self, x):
        quantization = self.builder.tensors[x].quantization
        others = [self.builder.apply(unary.Relu6(), x, quantization=quantization), self.pick(x, self.pool_in_place(x))]
        return self.builder.apply(movement.Concatenation(self.pick(3, 3, 0, 1, 2)), *others, x)

    def pool_in_place(self, x):
        return self.builder.apply(pooling.MaxPool2D(kernel=(2, 3), padding=Padding.SAME), x)

    def check(self, outputs, isa=None, threads=1):
        """Every operation is compiled, and the outputs are the reference's."""
        model = self.builder.build(*outputs)
        graph = specialize(model).main
        assert [op.type for op in graph.operations if not can_compile(graph.node(op))] == []
        actual = evaluate(model, self.inputs, CompileOptions("always", isa), control=RunControl(threads))
        story = [(op.kind, [self.shape(tensor) for tensor in op.inputs]) for op in graph.operations]
        for ours, expected in zip(actual, evaluate(model, self.inputs), strict=True):
            tolerance = 1e-4 * max(np.abs(expected).max(), 1) if self.is_float else 0
            np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance, strict=True, err_msg=str(story))


LAYERS = (
    *("convolution", "depthwise", "transposed", "dense", "product", "pool", "arithmetic", "gate", "function"),
    *("softmax", "reduce", "resize", "pad", "move", "join"),
)


def check_layer(layer, seed, form, isa=None):
    network = Network(seed, form)
    network.check([getattr(network, layer)(network.image())], isa)


def check_random_network(seed, form, isa=None):
    """A chain with side outputs, which is where fusion, views and placement can go wrong."""
    network = Network(seed, form)
    tensors = [network.image()]
    while len(tensors) < 8 and np.prod(network.shape(tensors[-1])) < 50_000:
        layer = network.pick(*LAYERS, "move", "arithmetic", "convolution", "join")
        tensors.append(getattr(network, layer)(tensors[-1]))
    network.check({tensors[-1], network.pick(*tensors[1:])}, isa, threads=network.pick(1, 2, 3))
