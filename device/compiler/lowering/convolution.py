"""Rules for convolutions."""

import math
from typing import Any

import numpy as np
from attrs import evolve

from ....protocol.graph import Array, Node, Shape
from ....protocol.operations.convolution import Conv2D, DepthwiseConv2D, TransposeConv
from ....protocol.operations.window import Window
from ..kernels import winograd
from ..kernels.matrix import Matrix
from ..kernels.window import Windowed
from ..tiles import ceil_div
from ..views import View, stored_zero
from .arrangements import Padded
from .context import Lowering
from .contraction import centred_weights, contract_as_typed, has_constant_weights
from .rules import lowers
from .sums import Sums, as_operand, less_late_zero, task_fields

_MOST_DEPTHWISE_TAPS = 1024
_IN_CACHE_BYTES = 640 << 10
_MOST_TRANSFORMED_BYTES = 32 << 20
_MOST_PARTS = 256
"""Groups or phases, each a call of its own."""
_MOST_PADDING = 16
"""How many times larger padding may make an input, once it is past a trifle."""


def _is_modest(node: Node[Any]) -> bool:
    window = node.kind.window(node)
    padded = math.prod(
        size + 2 * span + before for size, span, before in zip(window.input, window.span, window.before, strict=True)
    )
    reach = math.prod(size * stride for size, stride in zip(window.output, window.stride, strict=True))
    return has_constant_weights(node) and max(padded, reach) <= _MOST_PADDING * math.prod(window.input) + 2**14


def _image(lowering: Lowering, node: Node[Any]) -> tuple[View, Window]:
    """The input and the window over it, which takes over a PAD that comes just before."""
    window, value = node.kind.window(node), lowering.values.get(node.input)
    if isinstance(value, Padded) and value.fill == stored_zero(node.input) and not any(value.pairs[0] + value.pairs[3]):
        before = tuple(own + pair[0] for own, pair in zip(window.before, value.pairs[1:3], strict=True))
        return value.view, evolve(window, input=value.view.shape[1:3], before=before)
    return lowering.view(node.input), window


def _framed(lowering: Lowering, image: View, before: Shape, size: Shape, padding: View) -> View:
    """The image as the matrix kernel reads it: `size` pixels, starting `before` its corner."""
    pairs: list[tuple[int, int]] = [(0, 0)]
    for axis, (lead, extent) in enumerate(zip(before, size, strict=True), 1):
        start, stop = max(-lead, 0), min(extent - lead, image.shape[axis])
        if start >= stop:
            return as_operand(
                lowering, lowering.copy(padding.broadcast((image.shape[0], *size, image.shape[3])), image.dtype)
            )
        pairs.append((max(lead, 0), extent - lead - stop))
        image = image.slice(axis, start, stop)
    return as_operand(lowering, image, (*pairs, (0, 0)), padding)


def _suits_winograd(image: View, window: Window, filter: Array) -> bool:
    """Whether the products saved outweigh the transformed tensors, four times the size, and the larger weights."""
    units, *_, depth = filter.shape
    plain = (window.kernel, window.stride, window.dilation, depth) == ((3, 3), (1, 1), (1, 1), image.shape[3])
    if image.dtype.kind != "f" or not plain or min(window.output) < 2:
        return False
    pixels = image.shape[0] * math.prod(window.output)
    transformed_bytes = 16 * pixels * (units + depth)
    fewest = 8 if transformed_bytes <= _IN_CACHE_BYTES else 16
    return pixels >= 64 and units * depth >= fewest * (units + depth) and transformed_bytes <= _MOST_TRANSFORMED_BYTES


def _by_winograd(lowering: Lowering, image: View, filter: Array, output: View, sums: Sums) -> View:
    blocks = winograd.blocks_of(output)

    def by_position(channels: int) -> View:
        # A spare line between positions keeps them from all falling on one set of the cache.
        plane = blocks.size * channels
        spaced = View.empty(np.float32, (winograd.POSITIONS, ceil_div(plane, 32) * 32 + 16))
        return spaced.slice(1, 0, plane).reshaped(winograd.POSITIONS, blocks.size, channels)

    patches, products = by_position(filter.shape[3]), by_position(len(filter))
    lowering.add(winograd.ToPatches(output=patches, inputs=(image,), blocks=blocks))
    source, target = (view.reshaped(winograd.POSITIONS, 1, *view.shape[1:]) for view in (patches, products))
    matrices = winograd.transform_filter(filter)[:, :, None, None]
    lowering.add(Matrix(output=target, inputs=(source,), filter=matrices, bias=np.zeros_like(sums.bias)))
    lowering.add(winograd.FromPatches(output=output, inputs=(products,)))
    return lowering.map(
        np.float32, lambda kernel, total, bias: total + bias, output, View.constant(sums.bias), limits=sums.limits
    )


def _convolve(lowering: Lowering, image: View, window: Window, filter: Array, sums: Sums) -> View:
    size = tuple((n - 1) * step + span for n, step, span in zip(window.output, window.stride, window.span, strict=True))
    image = _framed(lowering, image, window.before, size, sums.padding)
    output = View.empty(sums.dtype, (image.shape[0], *window.output, len(filter)))
    if _suits_winograd(image, window, filter):
        return _by_winograd(lowering, image, filter, output, sums)
    depth = filter.shape[3]
    groups = image.shape[3] // depth
    for group in range(groups):
        part = slice(group * len(filter) // groups, (group + 1) * len(filter) // groups)
        source, target = image.slice(3, group * depth, (group + 1) * depth), output.slice(3, part.start, part.stop)
        geometry = {"stride": window.stride, "dilation": window.dilation}
        lowering.add(
            Matrix(output=target, inputs=(source,), filter=filter[part], **geometry, **task_fields(sums, part))
        )
    return less_late_zero(lowering, output, filter, sums)


def _by_channel(lowering: Lowering, node: Node[Any], filter: Array) -> View:
    """`filter` is [height, width, output channel], and each output channel reads one input channel."""
    image, window = _image(lowering, node)
    batches, height, width, channels = image.shape

    def contract(image: View, sums: Sums) -> View:
        weights = filter.astype(np.float32) if image.dtype.kind == "f" else filter
        if channels == 1 and filter.shape[2] > 1:
            return _convolve(lowering, image, window, weights.transpose(2, 0, 1)[..., None], sums)
        repeated = image.reshaped(*image.shape, 1).broadcast((*image.shape, filter.shape[2] // channels))
        image = lowering.reshape(repeated, batches, height, width, filter.shape[2])
        output, inputs = View.empty(sums.dtype, node.output.shape), (lowering.rows(as_operand(lowering, image)),)
        return lowering.add(
            Windowed(output=output, inputs=inputs, window=window, combine="weigh", filter=weights, **task_fields(sums))
        )

    return contract_as_typed(lowering, node, image, contract, in_float=True)


def _has_few_taps(node: Node[Any]) -> bool:
    return _is_modest(node) and node.kind.window(node).taps <= _MOST_DEPTHWISE_TAPS


@lowers(DepthwiseConv2D, when=_has_few_taps)
def _depthwise(lowering: Lowering, node: Node[DepthwiseConv2D]) -> View:
    return _by_channel(lowering, node, centred_weights(node)[0])


@lowers(Conv2D, when=lambda node: node.inputs[1].shape[3] == 1 < node.input.shape[3] and _has_few_taps(node))
def _one_channel_groups(lowering: Lowering, node: Node[Conv2D]) -> View:
    return _by_channel(lowering, node, centred_weights(node)[..., 0].transpose(1, 2, 0))


@lowers(Conv2D, when=lambda node: _is_modest(node) and node.kind.groups(node) <= _MOST_PARTS)
def _convolution(lowering: Lowering, node: Node[Conv2D]) -> View:
    (image, window), filter = _image(lowering, node), centred_weights(node)
    return contract_as_typed(
        lowering, node, image, lambda image, sums: _convolve(lowering, image, window, filter, sums)
    )


@lowers(
    TransposeConv,
    when=lambda node: (
        has_constant_weights(node) and node.kind.dilation == (1, 1) and math.prod(node.kind.stride) <= _MOST_PARTS
    ),
)
def _transposed_convolution(lowering: Lowering, node: Node[TransposeConv]) -> View:
    """Each phase of the output, its pixels a stride apart, is a plain convolution with some of the taps."""
    window, filter = node.kind.window(node), centred_weights(node)
    (down, across), channels = window.stride, len(filter)
    taps = tuple(map(ceil_div, window.kernel, window.stride))
    spare = [(0, n * step - size) for n, step, size in zip(taps, window.stride, window.kernel, strict=True)]
    phases = np.pad(filter, [(0, 0), *spare, (0, 0)]).reshape(channels, taps[0], down, taps[1], across, -1)
    phases = phases[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    # Phases count from the uncropped output's corner: `skipped` whole strides, then `offset` pixels, are cropped.
    skipped, offset = zip(*map(divmod, window.before, window.stride), strict=True)
    size = tuple(ceil_div(cut + n, step) for cut, n, step in zip(offset, window.output, window.stride, strict=True))
    before = tuple(n - 1 - skip for n, skip in zip(taps, skipped, strict=True))
    plain = Window(window.input, size, taps, (1, 1), (1, 1), before, (0, 0))

    def contract(image: View, sums: Sums) -> View:
        # All phases in one product, as further channels: that fills vectors even when the channels are few.
        numbers = np.tile(np.arange(channels), down * across)
        finish = sums.finish
        tiled = sums._replace(bias=sums.bias[numbers], finish=finish and (lambda part: finish(numbers[part])))
        blocks = _convolve(lowering, image, plain, phases.reshape(-1, *phases.shape[3:]), tiled)
        spread = blocks.reshaped(image.shape[0], *size, down, across * channels).transpose(0, 1, 3, 2, 4)
        whole = lowering.reshape(spread, image.shape[0], size[0] * down, size[1] * across, channels)
        return whole.slice(1, offset[0], offset[0] + window.output[0]).slice(2, offset[1], offset[1] + window.output[1])

    return contract_as_typed(lowering, node, lowering.view(node.input), contract)
