"""Latencies that NXP and others have published for the two i.MX boards, and the models that they are for.

Four of the models are too large for the zoo, so they are rebuilt here from their architectures with random weights.
"""

from typing import NamedTuple

import numpy as np
from npu_layers import SAME, VALID, Net

from support.data import zoo_path
from support.litert import Quantization, schema, tflite_file


class Published(NamedTuple):
    """Milliseconds, with every core for the CPUs. From the READMEs of NXP/eiq-model-zoo at commit 58c2b00."""

    vsi_npu: float
    cortex_a53: float
    cortex_a55: float


IN_ZOO = {
    "ad01_int8": Published(0.140, 0.151, 0.152),
    "kws_ref_model": Published(0.182, 0.383, 0.321),
    "pretrainedResnet_quant": Published(0.22, 1.43, 1.65),
    "vww_96_int8": Published(0.483, 1.443, 1.38),
    "mobilenet_v1_0.25_128_quant": Published(0.84, 2.44, 2.41),
    "yolo_face_detect": Published(1.128, 4.995, 4.834),
    "tf2_mobilenet_v2_1.0_224_ptq": Published(6.96, 44.33, 43.96),
    "movenet_single_pose_lightning_ptq": Published(13.9, 54.8, 51.7),
}


def _pool(net, operator, x, kernel, stride, padding=SAME):
    _, side, _, depth = net.shape(x)
    size = -(-side // stride) if padding == SAME else (side - kernel) // stride + 1
    return net.apply(
        operator, [x], (1, size, size, depth), schema.Pool2DOptionsT(padding, stride, stride, kernel, kernel)
    )


def _classify(net, x):
    logits = net.conv(_pool(net, "AVERAGE_POOL_2D", x, net.shape(x)[1], 1, VALID), 1000)
    return [net.apply("SOFTMAX", [logits], net.shape(logits), schema.SoftmaxOptionsT(1.0), Quantization(1 / 256, -128))]


def _join(net, *parts):
    shape = (*net.shape(parts[0])[:3], sum(net.shape(part)[3] for part in parts))
    return net.apply("CONCATENATION", parts, shape, schema.ConcatenationOptionsT(3))


def mobilenet_v1(net):
    x = net.conv(net.input(1, 224, 224, 3), 32, 3, 2)
    for depth in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        x = net.conv(net.conv(x, None, 3, 2 if depth > max(net.shape(x)[3], 64) else 1), depth)
    return _classify(net, x)


def efficientnet_lite0(net):
    x = net.conv(net.conv(net.conv(net.input(1, 224, 224, 3), 32, 3, 2), None, 3), 16)
    stages = ((24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 2, 3), (112, 5, 1, 3), (192, 5, 2, 4), (320, 3, 1, 1))
    for depth, kernel, stride, repeats in stages:
        for block in range(repeats):
            y = net.conv(net.conv(net.conv(x, 6 * net.shape(x)[3]), None, kernel, 1 if block else stride), depth)
            x = net.binary("ADD", x, y) if block else y
    return _classify(net, net.conv(x, 1280))


def resnet50_v2(net):
    def normalised(x):
        depth = net.shape(x)[3]
        return net.binary("ADD", net.binary("MUL", x, net.weights(depth)), net.weights(depth))

    x = _pool(net, "MAX_POOL_2D", net.conv(net.input(1, 224, 224, 3), 64, 7, 2), 3, 2)
    for depth, repeats in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(repeats):
            stride, y = 2 if block == repeats - 1 and depth < 512 else 1, normalised(x)
            shortcut = net.conv(y, 4 * depth) if block == 0 else _pool(net, "MAX_POOL_2D", x, 1, 2) if stride > 1 else x
            x = net.binary("ADD", shortcut, net.conv(net.conv(net.conv(y, depth), depth, 3, stride), 4 * depth))
    return _classify(net, normalised(x))


def yolov4_tiny(net):
    def conv(x, depth, kernel, stride=1):
        y = net.conv(x, depth, kernel, stride)
        return net.apply("LEAKY_RELU", [y], net.shape(y), schema.LeakyReluOptionsT(0.1))

    x = route = conv(conv(net.input(1, 416, 416, 3), 32, 3, 2), 64, 3, 2)
    for depth in (64, 128, 256):
        whole = conv(x, depth, 3)
        half = (*net.shape(whole)[:3], depth // 2)
        first = conv(net.apply("SLICE", [whole, np.int32([0, 0, 0, depth // 2]), np.int32(half)], half), depth // 2, 3)
        route = conv(_join(net, conv(first, depth // 2, 3), first), depth, 1)
        x = _pool(net, "MAX_POOL_2D", _join(net, whole, route), 2, 2)
    x = conv(conv(x, 512, 3), 256, 1)
    options = schema.ResizeNearestNeighborOptionsT()
    raised = net.apply("RESIZE_NEAREST_NEIGHBOR", [conv(x, 128, 1), np.int32([26, 26])], (1, 26, 26, 128), options)
    return [net.conv(conv(x, 512, 3), 255), net.conv(conv(_join(net, raised, route), 256, 3), 255)]


# MobileNet v1's figures are from the README of tensorflow-imx8-snap, and for the A55 from a board vendor's guide.
REBUILT = {
    mobilenet_v1: Published(3.757, 57.3, 33),
    efficientnet_lite0: Published(7.32, 42.35, 45.0),
    resnet50_v2: Published(25, 259, 194),
    yolov4_tiny: Published(18.0, 363, 299),
}


def rebuild(architecture):
    net = Net(np.random.default_rng(0))
    net.graph.outputs = architecture(net)
    return tflite_file(net.graph)


def published_models():
    """Each model's name, file and latencies."""
    for name, latencies in IN_ZOO.items():
        yield name, zoo_path(name).read_bytes(), latencies
    for architecture, latencies in REBUILT.items():
        yield f"{architecture.__name__} (rebuilt)", rebuild(architecture), latencies
