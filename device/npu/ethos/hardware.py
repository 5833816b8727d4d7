"""An Ethos-U's figures, and the passes that it can make over feature maps."""

import enum
from typing import Annotated, Literal, NamedTuple

from attrs import frozen

from ..schema import Count, Range
from ..work import round_up

BRICK = 16
"""Inside the NPU, channels are stored in groups of this many."""

Volume = tuple[int, int, int]
"""Height, width and channels."""


@frozen
class Memory:
    bytes_per_cycle: float
    burst_bytes: int
    read_latency: Count
    write_latency: Count


@frozen
class OutputRates:
    """Cycles for each element that leaves the output stage."""

    plain: float
    max_pool: float
    add: float
    multiply: float
    int32: float
    table: float


@frozen(cache_hash=True)
class EthosU:
    clock_mhz: float
    cores: int
    micro_block: Annotated[tuple[int, int, int], Range(1, 16)]
    """The height, width and channels of output that the MAC array makes at once."""
    buffer_kib: Annotated[int, Range(8, 4096)]
    """Internal RAM for one block's input and accumulators."""
    activations: Literal["sram", "external"]
    """Where the arena is. If it is external, the SRAM is a cache."""
    cache_kib: Count
    weight_coding_overhead: float
    """The size of compressed weights, over their entropy."""
    sram: Memory
    external: Memory
    output_cycles: OutputRates


class Unit(enum.Enum):
    CONVOLUTION = enum.auto()
    DEPTHWISE = enum.auto()
    POOL = enum.auto()
    """It also makes copies, as pools of one pixel."""
    CHANNEL_SUM = enum.auto()
    ELEMENTWISE = enum.auto()
    TRANSPOSE = enum.auto()


class Map(NamedTuple):
    """A feature map, and where it lives."""

    volume: Volume
    itemsize: int = 1
    external: bool = False
    linear: bool = False
    """Plain NHWC, as the host sees it, and not bricks."""

    @property
    def stored(self) -> int:
        """Elements, with the padding of its bricks."""
        height, width, channels = self.volume
        return height * width * (channels if self.linear else round_up(channels, BRICK))

    @property
    def nbytes(self) -> int:
        return self.stored * self.itemsize


class Pass(NamedTuple):
    unit: Unit
    inputs: tuple[Map, ...]
    output: Map
    rate: float
    """One of the `OutputRates`."""
    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    upscale: int = 1
    """The input is read as if each pixel were repeated this often along both axes."""
    weight_bytes: int = 0
    """As compressed."""
    repeats: int = 1
    interleaved: bool = False
    """Whether it alternates with another pass, which hides its traffic but must wait out its latency."""
