"""Convolutions and transposed convolutions, on channels-last images."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from attrs import field, frozen

from ..graph import Node, Shape
from ..graph.kind import flag, integer, integers, kind
from ..status import require
from .checks import require_rank
from .weighted import Weighted
from .window import Padding, Pads, Window, pads, slide, spread

_FLOAT_FORMS = {("float32", "float32"): ("float32",), ("float16", "float16"): ("float16",)}


@frozen
class Convolution(Weighted):
    rank: ClassVar[int] = 4
    kernel_axes: ClassVar[slice] = slice(1, 3)
    """The spatial axes of the weights."""

    padding: Pads = field(default=Padding.VALID, converter=pads)
    stride: Shape = field(default=(1, 1), converter=integers)
    dilation: Shape = field(default=(1, 1), converter=integers)

    def window(self, node: Node[Any]) -> Window:
        kernel = node.inputs[1].shape[self.kernel_axes]
        return slide(node.input.shape[1:-1], kernel, self.stride, self.dilation, self.padding)

    def check_depth(self, node: Node[Any]) -> None:
        """Refuse weights that do not fit the input's channels."""
        raise NotImplementedError

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        weights = node.inputs[1]
        require_rank(node.input, self.rank, "input")
        require_rank(weights, self.rank, "filter")
        require(weights.size > 0, f"the filter must not be empty, got {weights.describe()}")
        require(node.input.shape[-1] > 0, f"the input must have channels, got {node.input.describe()}")
        self.check_depth(node)
        self.check_channels(node)
        return [(node.input.shape[0], *self.window(node).output, self.channels(node))]


def _require_depth(node: Node[Any], expected: int) -> None:
    require(
        node.input.shape[-1] == expected,
        f"the input must have {expected} channels for a filter {node.inputs[1].describe()}, "
        f"got {node.input.describe()}",
    )


@kind("CONV_2D")
class Conv2D(Convolution):
    """Weights are [output channels, height, width, input channels / groups]."""

    declared_groups: int = field(default=0, converter=integer)
    """If not 0, what `groups` must be."""

    def groups(self, node: Node[Any]) -> int:
        return node.input.shape[3] // node.inputs[1].shape[3]

    def quantizes_asymmetrically(self, node: Node[Any]) -> bool:
        # LiteRT keeps its first, symmetric kernel for weights whose channels all share a scale.
        return self.groups(node) > 1 or bool(np.ptp(node.inputs[1].scales))

    def scales_in_turn(self, node: Node[Any]) -> bool:
        return self.quantizes_asymmetrically(node)

    def check_depth(self, node: Node[Any]) -> None:
        groups = self.declared_groups or max(self.groups(node), 1)
        _require_depth(node, groups * node.inputs[1].shape[3])
        channels = self.channels(node)
        require(channels % groups == 0, f"{channels} output channels cannot be split into {groups} groups")


@kind("DEPTHWISE_CONV_2D")
class DepthwiseConv2D(Convolution):
    """Weights are [1, height, width, output channels]; output channel c reads input channel c // multiplier."""

    channel_axis = 3

    declared_multiplier: int = field(default=0, converter=integer)
    """If not 0, what `depth_multiplier` must be."""

    def depth_multiplier(self, node: Node[Any]) -> int:
        return self.channels(node) // node.input.shape[3]

    def check_depth(self, node: Node[Any]) -> None:
        weights = node.inputs[1]
        channels = node.input.shape[3] * (self.declared_multiplier or max(self.depth_multiplier(node), 1))
        require(
            weights.shape[0] == 1 and weights.shape[3] == channels,
            f"the filter must be [1, height, width, {channels}], got {weights.describe()}",
        )


@kind("CONV_3D")
class Conv3D(Convolution):
    """Weights are [depth, height, width, input channels, output channels]."""

    rank = 5
    kernel_axes = slice(0, 3)
    channel_axis = 4
    forms = _FLOAT_FORMS

    stride: Shape = field(default=(1, 1, 1), converter=integers)
    dilation: Shape = field(default=(1, 1, 1), converter=integers)

    def check_depth(self, node: Node[Any]) -> None:
        _require_depth(node, node.inputs[1].shape[3])


@frozen
class TransposedConvolution(Convolution):
    output_shape: Shape = field(default=(), converter=integers)
    """The whole output's shape; if empty, the padding decides it."""
    channels_first_shape: bool = field(default=False, converter=flag)
    """Whether `output_shape` lists the channels second, as NNAPI's NCHW form does."""

    @property
    def _channels_last_shape(self) -> Shape:
        shape = self.output_shape
        return (*shape[:1], *shape[2:], *shape[1:2]) if self.channels_first_shape else shape

    def window(self, node: Node[Any]) -> Window:
        kernel, size = node.inputs[1].shape[self.kernel_axes], self._channels_last_shape[1:-1] or None
        return spread(node.input.shape[1:-1], kernel, self.stride, self.dilation, self.padding, size)

    def macs(self, node: Node[Any]) -> int:
        return node.input.size * node.inputs[1].size // node.input.shape[-1]

    def check_depth(self, node: Node[Any]) -> None:
        _require_depth(node, node.inputs[1].shape[-1])
        shape, channels = self._channels_last_shape, self.channels(node)
        require(
            not shape or (len(shape) == self.rank and shape[-1] == channels),
            f"the output shape must have {self.rank} sizes and end in {channels} channels, got {list(shape)}",
        )


@kind("TRANSPOSE_CONV")
class TransposeConv(TransposedConvolution):
    """Weights are [output channels, height, width, input channels]."""


@kind("CONV_3D_TRANSPOSE")
class Conv3DTranspose(TransposedConvolution):
    """Weights are [depth, height, width, output channels, input channels]."""

    rank = 5
    kernel_axes = slice(0, 3)
    channel_axis = 3
    forms = _FLOAT_FORMS

    stride: Shape = field(default=(1, 1, 1), converter=integers)
    dilation: Shape = field(default=(1, 1, 1), converter=integers)
