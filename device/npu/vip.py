"""The cost of an operation on a VeriSilicon VIP, the NPU of the i.MX 8M Plus.

It has three sorts of unit. Convolution cores take 8-bit convolutions: each core makes one output channel, for a tile
of pixels at a time, with a short dot product in each lane. Tensor processors reorder data, pool, apply tables and
make matrix-vector products. One shader core takes everything else, floating point included. A layer lasts as long as
the slower of its unit and its traffic with DRAM, plus a launch. Activations that fit the SRAM together cause none.
"""

import math
from typing import Annotated, Any

from attrs import frozen

from ...protocol.graph import Node
from ...protocol.operations.convolution import Convolution, DepthwiseConv2D, TransposedConvolution
from ...protocol.operations.matrix import BatchMatmul, FullyConnected
from ...protocol.operations.pooling import Pool
from ...protocol.operations.recurrent import Recurrent
from ...protocol.operations.unary import Clamp
from ..contract import Cost
from .schema import Microseconds, Range
from .work import Sort, known, round_up, steps, traffic, work

_ON_CONVOLUTION_CORES = {"ADD", "SUB"}
_ON_TENSOR_PROCESSORS = {"LOGISTIC", "TANH", "HARD_SWISH", "LEAKY_RELU", "PRELU", "ABS", "QUANTIZE"}
_COMPLEX_STEPS = 4
"""An interpolation or a transcendental function, in simple operations."""
_LAYERS_IN_A_RECURRENT_STEP = 3
"""Two products and the gates."""


@frozen
class Vip:
    clock_mhz: float
    cores: int
    lanes: int
    """Pixels that a core works on at once."""
    dot_length: int
    """Multiplications in each lane and cycle."""
    outputs_per_cycle: int
    """Results that leave the cores together, so output channels are padded to a multiple of it."""
    largest_kernel: int
    """The longest side that the cores take."""
    cache_kib: int
    dram_bytes_per_cycle: float
    mac_efficiency: Annotated[float, Range(0.001, 1)]
    depthwise_efficiency: Annotated[float, Range(0.001, 1)]
    tensor_elements_per_cycle: float
    tensor_macs_per_cycle: float
    shader_elements_per_cycle: float
    shader_macs_per_cycle: float
    """Both for 32 bits; the shader does four times as much of 8."""
    layer_overhead_us: Microseconds

    def cost(self, node: Node[Any]) -> Cost:
        kind, (sort, amount) = node.kind, work(node)
        if sort is Sort.RELABEL:
            return Cost(0.0, "memory")
        narrow = all(tensor.dtype.itemsize == 1 for tensor in (*node.inputs[:1], node.output))
        packing = 4 if narrow else 1
        layers, waste, moved = 1, 0.0, self._dram_bytes(node)
        if isinstance(kind, Recurrent):
            layers = _LAYERS_IN_A_RECURRENT_STEP * steps(node)
        if sort is Sort.COPY or (narrow and (isinstance(kind, Clamp) or kind.name in _ON_TENSOR_PROCESSORS)):
            cycles = amount / self.tensor_elements_per_cycle
        elif sort is Sort.COMPLEX:
            cycles = amount * _COMPLEX_STEPS / (self.shader_elements_per_cycle * packing)
        elif sort is Sort.SIMPLE:
            on_cores = narrow and kind.name in _ON_CONVOLUTION_CORES
            cycles = amount / (self.outputs_per_cycle if on_cores else self.shader_elements_per_cycle * packing)
        elif not narrow:
            cycles = amount / self.shader_macs_per_cycle
        elif isinstance(kind, Pool):
            cycles = node.input.size / self.tensor_elements_per_cycle
        elif not self._suits_cores(node):
            cycles = amount / (self.shader_macs_per_cycle * packing)
        elif isinstance(kind, Convolution) or (isinstance(kind, FullyConnected) and kind.rows(node) > 1):
            cycles, waste = self._convolution(node)
        else:
            cycles = amount / self.tensor_macs_per_cycle
        memory = moved / self.dram_bytes_per_cycle
        time = layers * self.layer_overhead_us + max(cycles, memory) / self.clock_mhz
        return Cost(time, "memory" if memory > cycles or sort is Sort.COPY else "compute", waste)

    def _suits_cores(self, node: Node[Any]) -> bool:
        """They read only weights that were packed ahead, and kernels up to a size."""
        if isinstance(node.kind, Convolution):
            window = node.kind.window(node)
            if any(taps > self.largest_kernel * step for taps, step in zip(window.kernel, window.stride, strict=True)):
                return False
        return not isinstance(node.kind, BatchMatmul) and all(tensor.is_constant for tensor in node.inputs[1:2])

    def _dram_bytes(self, node: Node[Any]) -> int:
        moved = traffic(node)
        weights = min(moved, sum(tensor.nbytes for tensor in known(node.inputs) if tensor.is_constant))
        return moved if moved - weights > self.cache_kib * 1024 else weights

    def _convolution(self, node: Node[Any]) -> tuple[float, float]:
        """Cycles, and the share of the multipliers' work that is padding."""
        kind = node.kind
        channels = kind.channels(node)
        pixels = node.output.size // max(channels, 1)
        products = node.inputs[1].size // channels
        reordered = 0
        if isinstance(kind, Convolution):
            window = kind.window(node)
            if isinstance(kind, TransposedConvolution):
                # It is a convolution to stride x stride times the channels, followed by depth-to-space.
                products, reordered = -(-products // math.prod(window.stride)), node.output.size
            elif max(*window.stride, *window.dilation) > 1:
                reordered = node.input.size  # the cores only slide by one, so space-to-depth comes first
        padded_channels = round_up(channels, self.outputs_per_cycle)
        slots = padded_channels * round_up(pixels, self.lanes) * round_up(products, self.dot_length)
        efficiency = self.depthwise_efficiency if isinstance(kind, DepthwiseConv2D) else self.mac_efficiency
        multiplying = slots / (self.cores * self.lanes * self.dot_length * efficiency)
        storing = padded_channels * pixels / self.outputs_per_cycle
        cycles = max(multiplying, storing) + reordered / self.tensor_elements_per_cycle
        return cycles, 1 - channels * pixels * products / slots if slots else 0.0
