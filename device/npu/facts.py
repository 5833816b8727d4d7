"""The facts about an operation that support rules can limit.

A fact gives any number of values: one for each tensor or axis that it is about, and none where it does not apply.
"""

import math
from collections.abc import Callable, Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ...protocol.graph import ABSENT, OMITTED, Activation, Node, Tensor
from ...protocol.operations.convolution import Conv2D, Convolution, TransposedConvolution
from ...protocol.operations.lstm import Lstm
from ...protocol.operations.matrix import BatchMatmul
from ...protocol.operations.movement import Pad, ReverseV2, Slice, StridedSlice, Transpose
from ...protocol.operations.pooling import Pool
from ...protocol.operations.recurrent import Recurrent, Svdf
from ...protocol.operations.reduction import ArgExtremum, Reduction
from ...protocol.operations.resize import Resize
from ...protocol.operations.weighted import Weighted

Values = Callable[[Node[Any]], Iterable[Any]]

_TYPES = ("bool", "complex64", "complex128", *(f"float{bits}" for bits in (16, 32, 64)))
_TYPES += tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_WINDOWED = (Convolution, Pool)
_STATEFUL = (Recurrent, Svdf)


class Fact(NamedTuple):
    type: type
    kinds: Any
    measure: Values
    choices: tuple[str, ...]

    def values(self, node: Node[Any]) -> Iterable[Any]:
        return self.measure(node) if isinstance(node.kind, self.kinds) else ()


FACTS: dict[str, Fact] = {}


def _fact(value_type: type, kinds: Any = object, choices: tuple[str, ...] = ()) -> Callable[[Values], Values]:
    def register(measure: Values) -> Values:
        FACTS[measure.__name__] = Fact(value_type, kinds, measure, choices)
        return measure

    return register


def _data_inputs(node: Node[Any]) -> list[Tensor]:
    """Without weights, biases and state."""
    has_weights = isinstance(node.kind, (Weighted, *_STATEFUL)) and not isinstance(node.kind, BatchMatmul)
    return [tensor for tensor in node.inputs[: 1 if has_weights else None] if tensor is not ABSENT]


def _data_outputs(node: Node[Any]) -> list[Tensor]:
    return list(node.outputs[: 1 if isinstance(node.kind, _STATEFUL) else None])


def _data(node: Node[Any]) -> list[Tensor]:
    return _data_inputs(node) + _data_outputs(node)


def _is_per_channel(tensor: Tensor) -> bool:
    return tensor.quantization is not None and len(tensor.quantization.scales) > 1


# Any operation


@_fact(str, choices=_TYPES)
def data_type(node: Node[Any]) -> Iterable[str]:
    return (tensor.dtype.name for tensor in _data(node))


@_fact(str, choices=_TYPES)
def input_type(node: Node[Any]) -> Iterable[str]:
    return (tensor.dtype.name for tensor in _data_inputs(node))


@_fact(str, choices=_TYPES)
def output_type(node: Node[Any]) -> Iterable[str]:
    return (tensor.dtype.name for tensor in _data_outputs(node))


@_fact(float)
def rank(node: Node[Any]) -> Iterable[int]:
    return (tensor.rank for tensor in _data(node))


@_fact(float)
def dimension(node: Node[Any]) -> Iterable[int]:
    return (size for tensor in _data(node) for size in tensor.shape)


@_fact(float)
def inner_dimension(node: Node[Any]) -> Iterable[int]:
    return (size for tensor in _data(node) for size in tensor.shape[1:])


@_fact(float)
def batch(node: Node[Any]) -> Iterable[int]:
    return (math.prod(tensor.shape[:-3]) for tensor in node.inputs[:1])


@_fact(float)
def input_elements(node: Node[Any]) -> Iterable[int]:
    return (tensor.size for tensor in node.inputs[:1])


@_fact(float)
def input_area(node: Node[Any]) -> Iterable[int]:
    return (math.prod(tensor.shape[-3:-1]) for tensor in node.inputs[:1])


@_fact(float)
def input_channels(node: Node[Any]) -> Iterable[int]:
    return (size for tensor in node.inputs[:1] for size in tensor.shape[-1:])


@_fact(float)
def output_channels(node: Node[Any]) -> Iterable[int]:
    return (size for tensor in node.outputs[:1] for size in tensor.shape[-1:])


@_fact(float)
def second_input_rank(node: Node[Any]) -> Iterable[int]:
    return (tensor.rank for tensor in node.inputs[1:2])


@_fact(bool)
def quantised(node: Node[Any]) -> Iterable[bool]:
    return (tensor.scale > 0 for tensor in _data(node) if tensor.dtype.itemsize <= 2)


@_fact(bool)
def per_channel_data(node: Node[Any]) -> Iterable[bool]:
    return map(_is_per_channel, _data(node))


@_fact(bool)
def same_quantisation(node: Node[Any]) -> Iterable[bool]:
    return [len({(tensor.scale, tensor.zero_point) for tensor in _data(node)}) == 1]


@_fact(float)
def int32_zero_point(node: Node[Any]) -> Iterable[int]:
    return (tensor.zero_point for tensor in _data(node) if tensor.dtype == np.int32)


@_fact(bool)
def constant_first_input(node: Node[Any]) -> Iterable[bool]:
    return (tensor.is_constant for tensor in node.inputs[:1])


@_fact(bool)
def repeated_input(node: Node[Any]) -> Iterable[bool]:
    inputs = [tensor for tensor in node.operation.inputs if tensor != OMITTED]
    return [len(set(inputs)) < len(inputs)]


@_fact(str, (Weighted, Pool, *_STATEFUL), tuple(Activation.__members__))
def activation(node: Node[Any]) -> Iterable[str]:
    return [node.kind.activation.name]


# Weights


@_fact(str, Weighted, _TYPES)
def weight_type(node: Node[Any]) -> Iterable[str]:
    return [node.inputs[1].dtype.name]


@_fact(bool, Weighted)
def float_data_with_quantised_weights(node: Node[Any]) -> Iterable[bool]:
    return [node.kind.is_hybrid(node)]


@_fact(bool, Weighted)
def per_channel_weights(node: Node[Any]) -> Iterable[bool]:
    return [_is_per_channel(node.inputs[1])]


@_fact(bool, Weighted)
def constant_weights(node: Node[Any]) -> Iterable[bool]:
    return [node.inputs[1].is_constant]


@_fact(bool, Weighted)
def constant_bias(node: Node[Any]) -> Iterable[bool]:
    return [bias.is_constant] if (bias := node.optional(2)) else []


@_fact(float, Weighted)
def weight_sum(node: Node[Any]) -> Iterable[int]:
    """The most that one output channel's absolute weights add up to. Short sums cannot matter, and are not made."""
    weights, channels = node.inputs[1], node.kind.channels(node)
    if not weights.is_constant or weights.is_float or weights.size <= channels * 2**14:
        return []
    rows = np.moveaxis(weights.value, node.kind.channel_axis, 0).reshape(channels, -1)
    return [max(int(np.abs(row.astype(np.int32) - weights.zero_point).sum()) for row in rows)]


@_fact(float, Conv2D)
def groups(node: Node[Any]) -> Iterable[int]:
    return [node.kind.groups(node)]


@_fact(bool, Conv2D)
def grouped(node: Node[Any]) -> Iterable[bool]:
    return [node.kind.groups(node) > 1]


@_fact(bool, BatchMatmul)
def both_operands_transposed(node: Node[Any]) -> Iterable[bool]:
    return [node.kind.transpose_left and node.kind.transpose_right]


# Windows


@_fact(float, _WINDOWED)
def kernel_side(node: Node[Any]) -> Iterable[int]:
    return node.kind.window(node).kernel


@_fact(float, _WINDOWED)
def kernel_height(node: Node[Any]) -> Iterable[int]:
    return [node.kind.window(node).kernel[-2]]


@_fact(float, _WINDOWED)
def kernel_area(node: Node[Any]) -> Iterable[int]:
    return [node.kind.window(node).taps]


@_fact(float, _WINDOWED)
def stride(node: Node[Any]) -> Iterable[int]:
    """Along each axis where the window does move."""
    window = node.kind.window(node)
    return (step for step, size in zip(window.stride, window.output, strict=True) if size > 1)


@_fact(float, Convolution)
def dilation(node: Node[Any]) -> Iterable[int]:
    return node.kind.dilation


@_fact(bool, Convolution)
def dilated(node: Node[Any]) -> Iterable[bool]:
    return [max(node.kind.dilation) > 1]


@_fact(bool, _WINDOWED)
def padded(node: Node[Any]) -> Iterable[bool]:
    return [node.kind.window(node).is_padded]


@_fact(bool, TransposedConvolution)
def equal_strides(node: Node[Any]) -> Iterable[bool]:
    """An axis along which the input and the kernel are both 1 does not count."""
    window = node.kind.window(node)
    axes = zip(window.stride, window.input, window.kernel, strict=True)
    return [len({step for step, size, taps in axes if (step, size, taps) != (1, 1, 1)}) <= 1]


@_fact(bool, TransposedConvolution)
def whole_output(node: Node[Any]) -> Iterable[bool]:
    """Whether the output is input x stride, with or without the kernel's overhang."""
    window = node.kind.window(node)
    axes = zip(window.input, window.output, window.stride, window.kernel, strict=True)
    return [all(out - size * step in (0, max(taps - step, 0)) for size, out, step, taps in axes)]


@_fact(float, Resize)
def scale_factor(node: Node[Any]) -> Iterable[float]:
    """None for an input of one pixel, which is only repeated."""
    corners = node.kind.align_corners
    sides = zip(node.input.shape[1:3], node.output.shape[1:3], strict=True)
    factors = [(new - corners) / max(old - corners, 1e-3) for old, new in sides if (old, new) != (1, 1)]
    return [] if node.input.shape[1:3] == (1, 1) else factors


@_fact(bool, Resize)
def equal_scale_factors(node: Node[Any]) -> Iterable[bool]:
    return [len(set(scale_factor(node))) <= 1]


@_fact(bool, Resize)
def half_pixel_centers(node: Node[Any]) -> Iterable[bool]:
    return [node.kind.half_pixel_centers]


# Axes


@_fact(float, Reduction)
def reduced_axis_size(node: Node[Any]) -> Iterable[int]:
    return (node.input.shape[axis] for axis in node.kind.reduced_axes(node))


@_fact(float, Reduction)
def reduced_elements(node: Node[Any]) -> Iterable[int]:
    return [node.kind.count(node)]


@_fact(bool, Reduction)
def reduces_every_axis(node: Node[Any]) -> Iterable[bool]:
    return [len(node.kind.reduced_axes(node)) == node.input.rank]


@_fact(bool, Reduction)
def reduces_channels_of_an_image(node: Node[Any]) -> Iterable[bool]:
    shape = node.input.shape
    return [len(shape) >= 3 and min(shape[-3:]) > 1 and len(shape) - 1 in node.kind.reduced_axes(node)]


@_fact(bool, ArgExtremum)
def along_last_axis(node: Node[Any]) -> Iterable[bool]:
    return [node.kind.axis in (-1, node.input.rank - 1)]


@_fact(bool, (Slice, StridedSlice))
def cuts_batch(node: Node[Any]) -> Iterable[bool]:
    if node.input.rank < 2:
        return []
    if isinstance(node.kind, Slice):
        return [node.output.shape[0] != node.input.shape[0]]
    return [_kept(node)[0] != range(node.input.shape[0])]


def _kept(node: Node[Any]) -> list[range]:
    subscripts = node.kind.subscripts(node.input.shape)
    return [range(kept, kept + 1) if isinstance(kept, int) else kept for kept in subscripts if kept is not None]


@_fact(float, StridedSlice)
def slice_stride(node: Node[Any]) -> Iterable[int]:
    return node.kind.strides


@_fact(float, StridedSlice)
def batch_or_channel_stride(node: Node[Any]) -> Iterable[int]:
    kept = _kept(node)
    return (axis.step for axis in kept[:-3] + kept[-1:])


@_fact(bool, StridedSlice)
def ellipsis_or_new_axis(node: Node[Any]) -> Iterable[bool]:
    return [bool(node.kind.ellipsis_mask or node.kind.new_axis_mask)]


@_fact(float, Pad)
def batch_or_channel_padding(node: Node[Any]) -> Iterable[int]:
    return (sum(cells) for cells in node.kind.paddings[:1] + node.kind.paddings[-1:])


@_fact(bool, Transpose)
def moves_batch(node: Node[Any]) -> Iterable[bool]:
    return (axis != 0 for axis in node.kind.order(node.input.rank)[:1])


@_fact(float, Transpose)
def transposed_volume(node: Node[Any]) -> Iterable[int]:
    """The most elements that are left when two axes are taken out."""
    shape = [size for size in node.input.shape if size > 1]
    return (math.prod(rest) for rest in combinations(shape, max(len(shape) - 2, 0)))


@_fact(float, Transpose)
def moved_axes(node: Node[Any]) -> Iterable[int]:
    return [sum(axis != at for at, axis in enumerate(node.kind.order(node.input.rank)))]


@_fact(float, ReverseV2)
def reversed_axes(node: Node[Any]) -> Iterable[int]:
    return [len(node.kind.axes)]


# Recurrent layers


@_fact(str, Lstm, ("coupled gates", "peephole", "projection", "layer norm"))
def lstm_feature(node: Node[Any]) -> Iterable[str]:
    operands = node.kind.operands([None if tensor is ABSENT else tensor for tensor in node.inputs])
    present = {
        "coupled gates": "input" not in operands.gates,
        "peephole": operands.gates["forget"].peephole,
        "projection": operands.projection,
        "layer norm": operands.gates["forget"].norm,
    }
    return (name for name, found in present.items() if found)


@_fact(bool, Recurrent)
def backward(node: Node[Any]) -> Iterable[bool]:
    return [node.kind.backward]


@_fact(float, Svdf)
def svdf_rank(node: Node[Any]) -> Iterable[int]:
    return [node.kind.rank]
