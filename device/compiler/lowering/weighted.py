"""Rules for convolutions and matrix products."""

import math
from typing import Any

import numpy as np
from attrs import evolve

from ....protocol.graph import Array, Node, Shape
from ....protocol.graph.quantized import split_multiplier
from ....protocol.operations.convolution import Conv2D, DepthwiseConv2D, TransposeConv
from ....protocol.operations.matrix import BatchMatmul, FullyConnected
from ....protocol.operations.weighted import Rounding
from ....protocol.operations.window import Window
from ..arithmetic import float64_rescaler, rescaler
from ..expressions import Load, Produced, lanewise
from ..ir import Value
from ..kernel import Kernel
from ..kernels.depthwise import Depthwise
from ..kernels.elementwise import Elementwise
from ..kernels.matrix import Matrix
from ..kernels.window import Windowed
from ..tiles import ceil_div
from ..views import View, stored_zero
from .arrangements import Padded, Pairs
from .context import Lowering
from .contraction import Sums, centred_weights, contract_as_typed, exact_sums, less_late_zero
from .rules import lowers, stored_limits

_MOST_INTEGER_TERMS = 2**31 // 255**2 * 2
"""With more products than this, a sum of 8-bit weights could pass 32 bits, which the reference does not limit."""
_MOST_DEPTHWISE_TAPS = 1024
_MOST_PARTS = 256
"""Groups or phases, each a call of its own."""
_MOST_PADDING = 16
"""How many times larger padding may make an input, once it is past a trifle."""

_ALL = slice(None)


def _has_constant_weights(node: Node[Any]) -> bool:
    weights, bias = node.inputs[1], node.optional(2)
    if not weights.is_constant or node.output.dtype == np.int32:
        return False
    fits = weights.is_float or weights.size // node.kind.channels(node) <= _MOST_INTEGER_TERMS
    return fits and weights.dtype != np.int16 and (node.input.is_float or bias is None or bias.is_constant)


def _is_modest(node: Node[Any]) -> bool:
    window = node.kind.window(node)
    padded = math.prod(
        size + 2 * span + before for size, span, before in zip(window.input, window.span, window.before, strict=True)
    )
    reach = math.prod(size * stride for size, stride in zip(window.output, window.stride, strict=True))
    return _has_constant_weights(node) and max(padded, reach) <= _MOST_PADDING * math.prod(window.input) + 2**14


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
            return _operand(
                lowering, lowering.copy(padding.broadcast((image.shape[0], *size, image.shape[3])), image.dtype)
            )
        pairs.append((max(lead, 0), extent - lead - stop))
        image = image.slice(axis, start, stop)
    return _operand(lowering, image, (*pairs, (0, 0)), padding)


def _operand(lowering: Lowering, view: View, pairs: Pairs = (), padding: View | None = None) -> View:
    dtype = view.dtype if view.dtype.kind == "f" else lowering.vectors.dot_activations
    if padding is not None and any(map(any, pairs)):
        return lowering.pad(view, pairs, padding, dtype)
    return lowering.rows(view) if view.dtype == dtype else lowering.copy(view, dtype)


def _fields(sums: Sums, part: slice = _ALL) -> dict[str, Any]:
    finish = sums.finish(part) if sums.finish else None
    return {"bias": sums.bias[part], "zero": sums.zero, "finish": finish, "expression": Produced(sums.limits)}


def _convolve(lowering: Lowering, image: View, window: Window, filter: Array, sums: Sums) -> View:
    size = tuple((n - 1) * step + span for n, step, span in zip(window.output, window.stride, window.span, strict=True))
    image = _framed(lowering, image, window.before, size, sums.padding)
    output = View.empty(sums.dtype, (image.shape[0], *window.output, len(filter)))
    depth = filter.shape[3]
    groups = image.shape[3] // depth
    for group in range(groups):
        part = slice(group * len(filter) // groups, (group + 1) * len(filter) // groups)
        source, target = image.slice(3, group * depth, (group + 1) * depth), output.slice(3, part.start, part.stop)
        geometry = {"stride": window.stride, "dilation": window.dilation}
        lowering.add(Matrix(output=target, inputs=(source,), filter=filter[part], **geometry, **_fields(sums, part)))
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
        fields = {
            "output": View.empty(sums.dtype, node.output.shape),
            "window": window,
            "filter": weights,
            **_fields(sums),
        }
        if image.dtype.kind == "f":
            return lowering.add(Windowed(inputs=(lowering.rows(image),), combine="weigh", **fields))
        task = Depthwise(inputs=(_operand(lowering, image),), **fields)
        return lowering.add(task if task.accepts_inputs() else evolve(task, inputs=(lowering.copy(task.inputs[0]),)))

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
        _has_constant_weights(node) and node.kind.dilation == (1, 1) and math.prod(node.kind.stride) <= _MOST_PARTS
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


def multiply_rows(lowering: Lowering, rows: View, weights: Array, sums: Sums) -> View:
    """[rows, depth] by constant [units, depth]."""
    output = View.empty(sums.dtype, (rows.shape[0], len(weights)))
    source, target = _operand(lowering, rows).reshaped(1, 1, *rows.shape), output.reshaped(1, 1, *output.shape)
    lowering.add(Matrix(output=target, inputs=(source,), filter=weights[:, None, None], **_fields(sums)))
    return less_late_zero(lowering, output, weights, sums)


def _left(lowering: Lowering, node: Node[Any]) -> View:
    """The first operand, with the summed axis last."""
    left, rank = lowering.view(node.input), node.input.rank
    return left.transpose(*range(rank - 2), rank - 1, rank - 2) if getattr(node.kind, "transpose_left", False) else left


def _has_units_first(node: Node[Any]) -> bool:
    return isinstance(node.kind, FullyConnected) or node.kind.transpose_right


@lowers(FullyConnected, BatchMatmul, when=lambda n: _has_constant_weights(n) and math.prod(n.inputs[1].shape[:-2]) == 1)
def _by_constant_matrix(lowering: Lowering, node: Node[Any]) -> View:
    weights = centred_weights(node).reshape(node.inputs[1].shape[-2:])
    weights = weights if _has_units_first(node) else weights.T
    depth = weights.shape[1]
    rows = lowering.reshape(_left(lowering, node), node.input.size // depth, depth)
    product = contract_as_typed(lowering, node, rows, lambda rows, sums: multiply_rows(lowering, rows, weights, sums))
    return lowering.reshape(product, *node.output.shape)


def _has_late_weights(node: Node[Any]) -> bool:
    data, weights = node.inputs[:2]
    if data.is_float or weights.is_float or node.output.dtype == np.int32:
        return data.is_float and weights.is_float
    depth = (
        data.size * node.kind.channels(node) // node.output.size
        if isinstance(node.kind, FullyConnected)
        else node.kind.depth(node)
    )
    return (
        data.dtype.itemsize == weights.dtype.itemsize == len(weights.scales) == 1 and depth <= _MOST_INTEGER_TERMS // 2
    )


@lowers(FullyConnected, BatchMatmul, when=_has_late_weights)
def _by_late_matrix(lowering: Lowering, node: Node[Any]) -> View:
    left, right = _left(lowering, node), lowering.view(node.inputs[1])
    rank = len(right.shape)
    right = right.transpose(*range(rank - 2), rank - 1, rank - 2) if _has_units_first(node) else right
    depth, units = right.shape[-2:]
    batches = () if math.prod(right.shape[:-2]) == 1 else node.output.shape[:-2]
    count = math.prod(batches)
    if batches:
        left, right = left.broadcast((*batches, *left.shape[-2:])), right.broadcast((*batches, depth, units))
    left = lowering.reshape(left, count, 1, left.size // count // depth, depth)
    right = lowering.reshape(right, count, depth, units)

    def contract(left: View, sums: Sums) -> View:
        output = View.empty(sums.dtype, (*left.shape[:3], units))
        inputs = _operand(lowering, left), _packed_at_run_time(lowering, right)
        return lowering.add(Matrix(output=output, inputs=inputs, **_fields(sums)))

    if node.input.is_float:
        return lowering.reshape(contract_as_typed(lowering, node, left, contract), *node.output.shape)

    # The kernel multiplies bytes as they are, so the zero points' shares are taken off afterwards.
    offset = lowering.vectors.dot_offset
    left_zero, right_zero = stored_zero(node.input), stored_zero(node.inputs[1])
    row_sums = lowering.reduce(left, [3], "add")
    column_sums = lowering.reduce(right, [1], "add").reshaped(count, 1, 1, units)
    bias = node.optional(2)
    biases = [] if bias is None else [lowering.reshape(lowering.view(bias), units)]
    multiplier, zero, limits = (
        node.kind.multipliers(node)[:1],
        stored_zero(node.output),
        stored_limits(node.output, node.kind.activation),
    )
    by_float64 = node.kind.rounding(node) is Rounding.FLOAT64
    finish = float64_rescaler(multiplier, zero) if by_float64 else rescaler(*split_multiplier(multiplier), zero, limits)

    def corrected(kernel: Kernel, total: Value, rows: Value, columns: Value, *bias: Value) -> Value:
        total += (
            rows * (128 - right_zero) + columns * (offset - left_zero) + depth * (left_zero * right_zero - 128 * offset)
        )
        return finish(kernel, sum(bias, total), kernel.uniform)

    sums = contract(left, exact_sums(units, 0)._replace(bias=np.zeros(units, np.int32)))
    product = lowering.map(node.output.dtype, corrected, sums, row_sums, column_sums, *biases, limits=limits)
    return lowering.reshape(product, *node.output.shape)


def _packed_at_run_time(lowering: Lowering, weights: View) -> View:
    """From [batch, depth, unit] to the kernel's [batch, step, unit, depth of a step]; bytes lose 128."""
    count, depth, units = weights.shape
    if weights.dtype.kind == "f":
        return lowering.dense(weights).reshaped(count, depth, units, 1)
    step, dtype = lowering.vectors.dot_depth, lowering.vectors.dot_weights
    if depth % step:
        weights = lowering.pad(weights, ((0, 0), (0, -depth % step), (0, 0)), View.constant(128, np.uint8))
    steps = lowering.reshape(weights, count, ceil_div(depth, step), step, units).transpose(0, 1, 3, 2)
    signed = lanewise(lambda kernel, x: x ^ 128 if step == 4 else x - 128, Load(steps))
    return lowering.add(Elementwise(output=View.empty(dtype, steps.shape), expression=signed))
