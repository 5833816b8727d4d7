"""Generated int8 .tflite models that try each kind of operation over a range of sizes, for `npu_accuracy.py`.

The operation under test stands between a cheap producer and a cheap consumer, as it would inside a network. It is
told from them by its outputs' names.
"""

import math

import numpy as np

from support.litert import Constant, Graph, Input, Output, Quantization, schema, tflite_file

SUBJECT = "subject"
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
SCALE, WEIGHT_SCALE = 0.05, 0.002


class Net:
    """A graph of int8 tensors whose shapes are all declared, as Vela needs."""

    def __init__(self, rng):
        self.rng, self.graph, self.name = rng, Graph(), "frame"

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, tensor):
        return tuple(self.graph.tensors[tensor].shape)

    def input(self, *shape):
        return self.graph.add(Input(np.zeros(shape, np.int8), Quantization(SCALE)))

    def output(self, shape, quantization=None, dtype="int8"):
        name = f"{self.name}_{len(self.graph.tensors)}_{self.rng.integers(10**6)}"
        return Output(dtype, quantization or Quantization(SCALE), tuple(map(int, shape)), name)

    def apply(self, operator, inputs, shape, options=None, quantization=None):
        return self.graph.apply(operator, inputs, self.output(shape, quantization), options)

    def weights(self, *shape):
        values = self.rng.normal(0, 35, shape).clip(-127, 127).astype(np.int8)
        return Constant(values, Quantization(WEIGHT_SCALE))

    def bias(self, size):
        return Constant(self.rng.integers(-99, 99, size, np.int32), Quantization(SCALE * WEIGHT_SCALE))

    def source(self, *shape):
        """A tensor that the NPU itself has written."""
        name, self.name = self.name, "frame"
        tensor = self.frame(self.input(*shape))
        self.name = name
        return tensor

    def frame(self, tensor):
        return self.apply("MUL", [tensor, Constant(np.int8([3]), Quantization(SCALE))], self.shape(tensor), _MUL)

    def image(self, sides=(7, 14, 28, 56, 112), depths=(8, 17, 24, 32, 64, 96, 256), most=1_300_000):
        while True:
            side, depth = self.pick(*sides), self.pick(*depths)
            if side * side * depth <= most:
                return self.source(1, side, side, depth)

    def conv(self, x, depth, kernel=1, stride=1, dilation=1, padding=SAME):
        """Depthwise if `depth` is None."""
        _, height, width, channels = self.shape(x)
        lost = 0 if padding == SAME else (kernel - 1) * dilation
        shape = (1, math.ceil((height - lost) / stride), math.ceil((width - lost) / stride), depth or channels)
        settings = {"padding": padding, "strideW": stride, "strideH": stride, "fusedActivationFunction": 3}
        settings |= {"dilationWFactor": dilation, "dilationHFactor": dilation}
        if depth is None:
            operands = [x, self.weights(1, kernel, kernel, channels), self.bias(channels)]
            options = schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **settings)
            return self.apply("DEPTHWISE_CONV_2D", operands, shape, options)
        operands = [x, self.weights(depth, kernel, kernel, channels), self.bias(depth)]
        return self.apply("CONV_2D", operands, shape, schema.Conv2DOptionsT(**settings))

    def binary(self, operator, x, y):
        options = {"ADD": schema.AddOptionsT(), "SUB": schema.SubOptionsT(), "MUL": _MUL}.get(operator)
        return self.apply(operator, [x, y], self.shape(x), options)


_MUL = schema.MulOptionsT()


def convolution(net):
    return net.conv(net.image(), net.pick(8, 17, 32, 64, 128, 256), net.pick(1, 1, 3, 3, 5), net.pick(1, 1, 2))


def first_convolution(net):
    side = net.pick(32, 96, 224, 320)
    return net.conv(net.input(1, side, side, net.pick(1, 3, 3)), net.pick(8, 16, 32, 64), net.pick(3, 3, 7), 2)


def large_feature_maps(net):
    x = net.image((160, 256, 400), (8, 16, 32), most=6_000_000)
    for _ in range(3):
        x = net.conv(x, net.pick(None, 16, 32), 3)
    return x


def dilated_convolution(net):
    return net.conv(net.image((28, 56)), net.pick(None, 32), 3, dilation=net.pick(2, 4, 6))


def depthwise(net):
    return net.conv(net.image(), None, net.pick(3, 3, 5), net.pick(1, 1, 2))


def padded_convolution(net):
    x = net.image()
    _, side, _, depth = net.shape(x)
    padded = net.apply("PAD", [x, np.int32([[0, 0], [1, 1], [1, 1], [0, 0]])], (1, side + 2, side + 2, depth))
    return net.conv(padded, net.pick(None, 32), 3, padding=VALID)


def residual_blocks(net):
    x = net.image((14, 28, 56, 112), (16, 24, 32, 64))
    depth = net.shape(x)[3]
    for _ in range(3):
        inner = net.pick(net.conv, lambda x, depth, _: net.conv(net.conv(x, 4 * depth), None, 3))(x, depth, 3)
        x = net.binary("ADD", x, net.conv(inner, depth))
    return x


def transposed_convolution(net):
    x, depth, kernel, stride = net.image((7, 14, 28, 56)), net.pick(8, 32, 64), net.pick(2, 3, 4), net.pick(1, 2, 2)
    _, side, _, channels = net.shape(x)
    shape = (1, side * stride, side * stride, depth)
    operands = [np.int32(shape), net.weights(depth, kernel, kernel, channels), x, net.bias(depth)]
    return net.apply("TRANSPOSE_CONV", operands, shape, schema.TransposeConvOptionsT(SAME, stride, stride))


def fully_connected(net):
    rows, depth, units = net.pick(1, 1, 8, 49, 196), net.pick(32, 128, 640, 1280), net.pick(10, 64, 256, 1000)
    operands = [net.source(rows, depth), net.weights(units, depth), net.bias(units)]
    return net.apply("FULLY_CONNECTED", operands, (rows, units), schema.FullyConnectedOptionsT())


def batch_matmul(net):
    batch, rows, depth, columns = net.pick(1, 4), net.pick(16, 49, 196), net.pick(16, 64), net.pick(16, 49, 196)
    turned = net.pick(False, True)
    right = net.source(batch, *((columns, depth) if turned else (depth, columns)))
    operands = [net.source(batch, rows, depth), right]
    return net.apply("BATCH_MATMUL", operands, (batch, rows, columns), schema.BatchMatMulOptionsT(adjY=turned))


def pooling(net):
    x = net.image()
    _, side, _, depth = net.shape(x)
    kernel, stride = net.pick((2, 2), (3, 2), (3, 1), (side, 1))
    size = (side - kernel) // stride + 1
    options = schema.Pool2DOptionsT(VALID, stride, stride, kernel, kernel)
    return net.apply(net.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), [x], (1, size, size, depth), options)


def elementwise(net):
    x = net.image()
    shape = net.shape(x)
    other = net.pick(lambda: net.source(*shape), lambda: net.source(1, 1, 1, shape[3]), lambda: net.weights(shape[3]))()
    return net.binary(net.pick("ADD", "SUB", "MUL"), x, other)


def maximum(net):
    x = net.image()
    return net.binary(net.pick("MAXIMUM", "MINIMUM"), x, net.source(*net.shape(x)))


def squared_difference(net):
    x = net.image()
    return net.binary("SQUARED_DIFFERENCE", x, net.source(*net.shape(x)))


def activation(net):
    x = net.image()
    operator = net.pick("RELU", "LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "ABS", "EXP", "QUANTIZE")
    fixed = {"LOGISTIC": Quantization(1 / 256, -128), "TANH": Quantization(1 / 128), "QUANTIZE": Quantization(0.1)}
    options = schema.LeakyReluOptionsT(0.1) if operator == "LEAKY_RELU" else None
    x = net.pick(lambda x: x, lambda x: net.conv(x, 32))(x)
    return net.apply(operator, [x], net.shape(x), options, fixed.get(operator))


def prelu(net):
    x = net.image()
    slopes = Constant(net.weights(1, 1, net.shape(x)[3]).value, Quantization(net.pick(0.005, 0.05)))
    return net.apply("PRELU", [x, slopes], net.shape(x), quantization=Quantization(net.pick(SCALE, 0.03)))


def softmax(net):
    shape = net.pick((1, 10), (1, 1001), (49, 49), (4, 196, 196), (1917, 21), (1, 64, 64, 2), (1, 28, 28, 32))
    options = schema.SoftmaxOptionsT(1.0)
    return net.apply("SOFTMAX", [net.source(*shape)], shape, options, Quantization(1 / 256, -128))


def mean(net):
    if net.pick(True, True, False):
        x, axes = net.image(), [1, 2]
    else:
        x, axes = net.source(1, net.pick(49, 196), net.pick(64, 192)), [net.pick(1, 2)]
    shape = [1 if axis in axes else size for axis, size in enumerate(net.shape(x))]
    return net.apply("MEAN", [x, np.int32(axes)], shape, schema.ReducerOptionsT(True))


def reduction(net):
    x, axes = net.image((7, 14, 28, 56)), net.pick([1, 2], [3], [1])
    shape = [1 if axis in axes else size for axis, size in enumerate(net.shape(x))]
    return net.apply(net.pick("SUM", "REDUCE_MAX"), [x, np.int32(axes)], shape, schema.ReducerOptionsT(True))


def arg_max(net):
    x = net.image(depths=(2, 21, 64))
    output = Output("int32", None, net.shape(x)[:3], SUBJECT)
    return net.graph.apply("ARG_MAX", [x, np.int32(3)], output, schema.ArgMaxOptionsT(schema.TensorType.INT32))


def resize(net):
    x = net.image((1, 7, 14, 28, 56), most=120_000)
    _, side, _, depth = net.shape(x)
    operator, centred = net.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), net.pick(False, True)
    size = side * (2 if centred else net.pick(2, 4, 8))
    table = schema.ResizeBilinearOptionsT if operator == "RESIZE_BILINEAR" else schema.ResizeNearestNeighborOptionsT
    return net.apply(operator, [x, np.int32([size, size])], (1, size, size, depth), table(halfPixelCenters=centred))


def transpose(net):
    x = net.image((7, 14, 28, 56))
    order = net.pick((0, 2, 1, 3), (0, 1, 3, 2), (0, 3, 1, 2), (0, 2, 3, 1))
    return net.apply("TRANSPOSE", [x, np.int32(order)], [net.shape(x)[axis] for axis in order])


def concatenation(net):
    x, axis = net.image(), net.pick(1, 3, 3)
    shape = [size * (2 if at == axis else 1) for at, size in enumerate(net.shape(x))]
    other = net.pick(net.source, net.input)(*net.shape(x))
    return net.apply("CONCATENATION", [x, other], shape, schema.ConcatenationOptionsT(axis))


def pad(net):
    x, cells = net.image(), np.int32(net.pick([[0, 0], [1, 1], [1, 1], [0, 0]], [[0, 0], [0, 0], [0, 0], [0, 8]]))
    return net.apply("PAD", [x, cells], net.shape(x) + cells.sum(axis=1))


def lstm(net):
    steps, depth, cells = net.pick(1, 10, 28), net.pick(28, 128, 257), net.pick(20, 64, 128)
    graph, x = net.graph, net.source(1, steps, depth)
    weights = [net.weights(cells, width) for width in (depth, cells) for _ in range(4)]
    hidden = graph.tensor("int8", (1, cells), Quantization(SCALE), isVariable=True)
    cell = graph.tensor("int16", (1, cells), Quantization(2**-11), isVariable=True)
    operands = [x, *weights, None, None, None, *(net.bias(cells) for _ in range(4)), None, None, hidden, cell]
    inner = [graph.tensor("int16", (0,), Quantization(2**-12)) for _ in range(4)]
    inner.append(graph.tensor("int8", (0,), Quantization(SCALE)))
    options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH, 10.0)
    output = net.output((1, steps, cells))
    return graph.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", operands + [None] * 4, output, options, intermediates=inner)


FAMILIES = (
    convolution,
    first_convolution,
    large_feature_maps,
    dilated_convolution,
    depthwise,
    padded_convolution,
    residual_blocks,
    transposed_convolution,
    fully_connected,
    batch_matmul,
    pooling,
    elementwise,
    maximum,
    squared_difference,
    activation,
    prelu,
    softmax,
    mean,
    reduction,
    arg_max,
    resize,
    transpose,
    concatenation,
    pad,
    lstm,
)


def generate(family, seed):
    """A .tflite file's bytes."""
    net = Net(np.random.default_rng([seed, *family.__name__.encode()]))
    net.name = SUBJECT
    result = family(net)
    net.name = "frame"
    net.graph.outputs = [result if family is arg_max else net.frame(result)]
    return tflite_file(net.graph)
