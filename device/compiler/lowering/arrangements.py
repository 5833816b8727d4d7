"""Data movement, put off until something needs the data.

The compiler knows nothing of what SLICE, DEPTH_TO_SPACE and the rest mean. It runs their numpy references on the
elements' addresses, and then finds the strides in the result. A chain of such operations so becomes one copy, or none.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from attrs import frozen

from ....protocol.graph import Array, Shape
from ..kernels.elementwise import Elementwise
from ..kernels.gather import Gather
from ..task import Task
from ..views import Buffer, View

Pairs = tuple[tuple[int, int], ...]

_BUFFER_SHIFT = 36
"""An address is a buffer's number, shifted by this, plus an element's offset."""


@frozen(eq=False)
class Arrangement:
    """A tensor given by the address of each of its elements."""

    addresses: Array


@frozen(eq=False)
class Padded:
    """A tensor that is a view with a border, which a convolution may supply by itself."""

    view: View
    pairs: Pairs
    fill: Any

    @property
    def shape(self) -> Shape:
        return tuple(size + sum(pair) for size, pair in zip(self.view.shape, self.pairs, strict=True))


class AddressSpace:
    def __init__(self) -> None:
        self._buffers: list[Buffer] = []
        self._numbers: dict[Buffer, int] = {}

    def addresses(self, view: View) -> Array:
        number = self._numbers.setdefault(view.buffer, len(self._buffers))
        if number == len(self._buffers):
            self._buffers.append(view.buffer)
        addresses = np.array((number << _BUFFER_SHIFT) + view.offset)
        for size, stride in zip(view.shape, view.strides, strict=True):
            addresses = np.add.outer(addresses, np.arange(size) * stride)
        return addresses

    def realize(self, arrangement: Arrangement) -> tuple[View, list[Task]]:
        """The arrangement as a view, and the copies, if any, that must be made for it."""
        shape, addresses = arrangement.addresses.shape, arrangement.addresses.ravel()
        output = View.empty(self._buffers[addresses[0] >> _BUFFER_SHIFT].dtype, shape)
        tasks = [_copy(buffer, sources, output.buffer, targets) for buffer, sources, targets in self._split(addresses)]
        if len(tasks) == 1 and isinstance(tasks[0], Elementwise) and (view := tasks[0].loads[0].reshape(shape)):
            return view, []
        return output, tasks

    def _split(self, addresses: Array) -> Iterator[tuple[Buffer, Array, Array]]:
        """For each buffer that is read: offsets in it, and where those elements go."""
        numbers = addresses >> _BUFFER_SHIFT
        order = np.argsort(numbers.astype(np.min_scalar_type(len(self._buffers))), kind="stable")
        for targets in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            yield self._buffers[numbers[targets[0]]], addresses[targets] & (1 << _BUFFER_SHIFT) - 1, targets


def _copy(source: Buffer, sources: Array, target: Buffer, targets: Array) -> Task:
    axes: list[tuple[int, int, int]] = []  # innermost first: size, source stride, target stride
    all_sources, all_targets = sources, targets
    while len(sources) > 1:
        reads, writes = np.diff(sources), np.diff(targets)
        breaks = np.flatnonzero((reads != reads[0]) | (writes != writes[0])) + 1
        size = int(np.gcd.reduce(breaks, initial=len(sources)))
        if size == 1:
            run, read, write = axes[0] if axes else (1, 1, 1)
            indexes = View.constant(all_sources[::run, None], np.int64)
            inputs = View(source, (1, source.size, run), (0, 1, read)), indexes
            return Gather(output=View(target, (1, 1, run), (0, 0, write)), inputs=inputs, targets=all_targets[::run])
        axes.append((size, int(reads[0]), int(writes[0])))
        sources, targets = sources[::size], targets[::size]
    shape, reads, writes = zip(*reversed(axes or [(1, 1, 1)]), strict=True)
    return Elementwise.copy(View(source, shape, reads, int(sources[0])), View(target, shape, writes, int(targets[0])))
