"""The cycles of one pass.

A pass makes its output block by block, and a block's input and accumulators must fit the internal RAM twice over.
The block is chosen to fetch the least. It then decides everything else: how well the MAC array is filled, how often
the input and the weights are read again, and how long the bursts are. The MAC array, the output stage and the two
memories work at once, so the slowest of them sets the time.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..work import round_up
from .hardware import BRICK, EthosU, Map, Memory, Pass, Unit, Volume

_LARGEST_BLOCK = (32, 64, 128)
_SUBKERNEL = 8
"""Larger kernels are cut into pieces of this side."""
_INPUT_GROUP = 8
"""Input channels that the MAC array takes at once."""
_MICRO_BLOCK_CYCLES = 4
_CHANNEL_RECORD_BYTES = 10
"""A channel's bias and scale."""
_PIPELINE_DEPTH = 4
"""Blocks in flight, which share the memories' latency."""
_MIXING = (Unit.CONVOLUTION, Unit.CHANNEL_SUM)
_WEIGHTED = (Unit.CONVOLUTION, Unit.DEPTHWISE)


class Timing(NamedTuple):
    compute: float
    memory: float
    useful_macs: float = 0.0
    issued_macs: float = 0.0

    @property
    def cycles(self) -> float:
        return max(self.compute, self.memory)


def _pieces(size: Any, piece: Any) -> Any:
    return -(-size // piece)


@lru_cache(maxsize=4096)
def time_pass(npu: EthosU, job: Pass) -> Timing:
    """One repeat of the pass."""
    if 0 in job.output.volume or any(0 in source.volume for source in job.inputs):
        return Timing(0, 0)
    block, input_block = _choose_blocks(npu, job)
    streams = job.unit in (Unit.ELEMENTWISE, Unit.TRANSPOSE)
    timing = _stream(npu, job, block) if streams else _slide(npu, job, block, input_block)
    if not job.interleaved:
        return timing
    latency = job.inputs[0].external * npu.external.read_latency + job.output.external * npu.external.write_latency
    return timing._replace(compute=timing.compute + latency, memory=0)


def _is_kernel_first(job: Pass) -> bool:
    """Whether the array is filled better by several taps of few channels than by one tap of many."""
    source, taps = job.inputs[0], math.prod(job.kernel)
    depth, together = source.volume[2], max(4 // source.itemsize, 1)
    by_taps = round_up(depth, _INPUT_GROUP) * round_up(taps, together)
    by_depth = round_up(depth, _INPUT_GROUP * together) * taps
    return job.unit is Unit.CONVOLUTION and (depth <= _INPUT_GROUP or by_taps <= by_depth)


def _input_depth(job: Pass) -> int:
    """Channels of input that a block takes in at a time, where channels mix."""
    source = job.inputs[0]
    most = 16 if source.itemsize == 2 or _is_kernel_first(job) else 32
    return round_up(min(source.volume[2], most), _INPUT_GROUP)


def _choose_blocks(npu: EthosU, job: Pass) -> tuple[Volume, Volume]:
    """The output block, and the input block that feeds it."""
    source, volume = job.inputs[0], job.output.volume
    limits = [
        round_up(min(size, most), step)
        for size, most, step in zip(volume, _LARGEST_BLOCK, npu.micro_block, strict=True)
    ]
    depths = np.array([*range(BRICK, limits[2], BRICK), limits[2]]).reshape(-1, 1, 1)
    heights = np.arange(npu.micro_block[0], limits[0] + 1, npu.micro_block[0]).reshape(-1, 1)
    widths = np.arange(npu.micro_block[1], limits[1] + 1, npu.micro_block[1])

    def reach(sizes: Any, axis: int) -> Any:
        span = min((job.kernel[axis] - 1) * job.dilation[axis] + 1, _SUBKERNEL)
        return round_up(_pieces((sizes - 1) * job.stride[axis] + span, job.upscale), npu.micro_block[axis])

    input_area = reach(heights, 0) * reach(widths, 1)
    input_depths = _input_depth(job) if job.unit in _MIXING else depths
    input_kib = 2 * _pieces(input_area * input_depths * source.itemsize, 1024)
    if job.unit is Unit.ELEMENTWISE:
        needed_kib = input_kib * max(sum(math.prod(other.volume) > 1 for other in job.inputs), 1)
        fetched = 1 / (heights * widths * depths)
    else:
        granule = npu.buffer_kib // 6
        accumulator_kib = 2 * _pieces(np.minimum(heights, volume[0]) * widths * depths * 4, 1024)
        needed_kib = round_up(input_kib, granule) + round_up(accumulator_kib, 2 * granule)
        fetched = input_area * (volume[0] / heights) * (volume[1] / widths)
        fetched = fetched * (_pieces(volume[2], depths) if job.unit in _MIXING else np.ones_like(depths))
        if job.unit in _WEIGHTED:
            visits = _pieces(volume[0], heights) * _pieces(volume[1], widths)
            fetched = fetched + visits * float(math.prod(job.kernel) * (volume[2] if job.unit in _MIXING else 1))
    # Four KiB hold the output and the activation table.
    scores = np.where(needed_kib <= npu.buffer_kib - 4, fetched, np.inf)
    if job.unit is not Unit.ELEMENTWISE:
        scores = scores * (1 - depths * 1e-9 * (volume[0] * volume[1] <= 256))  # a tie on a small plane goes to depth
    at = np.unravel_index(scores.argmin(), scores.shape)
    block = (int(heights[at[1], 0]), int(widths[at[2]]), int(depths[at[0], 0, 0]))
    depth = _input_depth(job) if job.unit in _MIXING else block[2]
    return block, (reach(block[0], 0), reach(block[1], 1), depth)


def _memory(npu: EthosU, feature_map: Map) -> Memory:
    return npu.external if feature_map.external else npu.sram


def _transfer(npu: EthosU, feature_map: Map, block: Volume, elements: float, writing: bool = False) -> float:
    """Cycles on the map's bus. A burst that is cut short costs as much as a whole one."""
    memory, itemsize = _memory(npu, feature_map), feature_map.itemsize
    _, width, depth = block
    if not feature_map.linear:
        run = BRICK * width
    elif feature_map.volume[2] * itemsize == depth and not (writing and depth > BRICK):
        run = width * depth
    else:
        run = min(depth, BRICK) if writing else depth
    return elements * itemsize * max(memory.burst_bytes / (run * itemsize), 1) / memory.bytes_per_cycle


def _block_time(npu: EthosU, feature_map: Map, block: Volume, writing: bool = False) -> float:
    memory = _memory(npu, feature_map)
    elements = math.prod(map(min, block, feature_map.volume))
    latency = memory.write_latency if writing else memory.read_latency
    return latency + _transfer(npu, feature_map, block, elements, writing)


def _stream(npu: EthosU, job: Pass, block: Volume) -> Timing:
    """An element-wise pass. An input that is broadcast is read again for every element of the output."""
    output = job.output
    buses = [0.0, 0.0]
    buses[output.external] += _transfer(npu, output, block, output.stored, writing=True)
    for source in job.inputs:
        if math.prod(source.volume) > 1:
            buses[source.external] += _transfer(npu, source, block, output.stored)
    if job.unit is Unit.TRANSPOSE:
        return Timing(0, max(buses) + _memory(npu, job.inputs[0]).read_latency)
    waiting = max(_block_time(npu, output, block, True), *(_block_time(npu, source, block) for source in job.inputs))
    rate = max(job.rate, (job.rate + waiting / math.prod(block)) / _PIPELINE_DEPTH)
    return Timing(rate * output.stored, max(buses))


def _array_cycles(npu: EthosU, job: Pass, micro_blocks: Volume) -> float:
    """Cycles of the MAC array for one block."""
    source = job.inputs[0]
    plane, layers = micro_blocks[0] * micro_blocks[1], micro_blocks[2]
    # Weights are decoded no faster than this, however few pixels use them.
    step = _MICRO_BLOCK_CYCLES * max(plane * (source.itemsize if job.unit is Unit.DEPTHWISE else 1), npu.micro_block[2])
    step += 2 * (plane == 1 and math.prod(job.kernel) > 1)
    rows, columns = ([(_SUBKERNEL, side // _SUBKERNEL), (side % _SUBKERNEL, 1)] for side in job.kernel)
    subkernels = [(high * wide, down * across) for high, down in rows for wide, across in columns if high * wide]
    if job.unit is Unit.POOL:
        return (
            sum(max(taps, 4) * count for taps, count in subkernels) * plane * layers * 4 * source.itemsize / npu.cores
        )
    together = 4 if job.unit is Unit.DEPTHWISE else max(4 // source.itemsize, 1) if _is_kernel_first(job) else 1
    rounds = sum(_pieces(taps, together) * count for taps, count in subkernels)
    if job.unit in _MIXING:
        depth = _input_depth(job)
        rounds *= _pieces(source.volume[2], depth) * (depth // _INPUT_GROUP if _is_kernel_first(job) else 1)
    return step * rounds * layers / npu.cores


def _slide(npu: EthosU, job: Pass, block: Volume, input_block: Volume) -> Timing:
    """A pass that uses the MAC array."""
    source, output = job.inputs[0], job.output
    height, width, channels = output.volume
    micro_block = npu.micro_block
    if job.unit is Unit.CONVOLUTION and height == job.kernel[0] == 1 and width % 2 == 0:
        micro_block = (1, micro_block[0] * micro_block[1], micro_block[2])
    clipped = tuple(map(min, block, output.volume))
    rows, columns, layers = map(_pieces, clipped, micro_block)
    blocks = math.prod(map(_pieces, output.volume, micro_block)) / (rows * columns * layers)
    visits = _pieces(height, block[0]) * _pieces(width, block[1])
    # Weights that several blocks need are staged in SRAM; otherwise they come straight from outside.
    staged = visits > 1

    multiplying = _array_cycles(npu, job, (rows, columns, layers))
    storing = job.rate * math.prod(clipped)
    if job.weight_bytes:
        latency = (npu.sram if staged else npu.external).read_latency
        storing = max(storing, _CHANNEL_RECORD_BYTES * clipped[2] * latency / 256)
    reading, writing = _block_time(npu, source, input_block), _block_time(npu, output, block, writing=True)
    issuing = ((abs(reading - writing) if blocks > 1 else 0) + multiplying + storing) / _PIPELINE_DEPTH
    compute = max(multiplying, storing, issuing) * blocks + max(min(multiplying, storing), issuing)

    rereads = visits * math.prod(_pieces(side, _SUBKERNEL) for side in job.kernel)
    rereads *= _pieces(channels, block[2]) if job.unit in _MIXING else 1
    window = source._replace(volume=(*map(min, input_block[:2], source.volume[:2]), source.volume[2]))
    buses = [0.0, 0.0]
    buses[source.external] += _transfer(npu, source, input_block, window.stored * rereads)
    buses[output.external] += _transfer(npu, output, block, output.stored, writing=True)
    if job.weight_bytes:
        buses[True] += (job.weight_bytes + visits * channels * _CHANNEL_RECORD_BYTES) / npu.external.bytes_per_cycle
        buses[False] += staged * visits * job.weight_bytes / npu.sram.bytes_per_cycle
    if job.unit not in _WEIGHTED:
        return Timing(compute, max(buses))
    taps, depth = math.prod(job.kernel), source.volume[2] if job.unit in _MIXING else 1
    group = 1 if job.unit is Unit.DEPTHWISE else _INPUT_GROUP if _is_kernel_first(job) else _input_depth(job)
    issued = math.prod(map(round_up, output.volume, micro_block)) * taps * round_up(depth, group)
    return Timing(compute, max(buses), height * width * channels * taps * depth, issued)
