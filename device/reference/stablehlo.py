"""StableHLO's general padding, windows, gathering and scattering."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...protocol.graph import Array, Node
from ...protocol.operations import stablehlo as kinds
from .binary import UFUNCS
from .registry import reference
from .stored import widened


@reference(kinds.StablehloPad, kinds.Dilate)
def space_out(node: Node[kinds.Spaced], x: Array, filler: Array) -> Array:
    spacings = node.kind.spacings(node)
    result = np.full(kinds.spaced_shape(node.input, spacings), filler.item(), x.dtype)
    places = []
    for axis, (before, _, step) in enumerate(spacings):
        positions = before + np.arange(x.shape[axis]) * step
        inside = (positions >= 0) & (positions < result.shape[axis])
        x = x.compress(inside, axis)
        places.append(positions[inside])
    result[np.ix_(*places)] = x
    return result


@reference(kinds.StablehloReduceWindow)
def reduce_window(node: Node[kinds.StablehloReduceWindow], x: Array, initial: Array) -> Array:
    if node.output.size == 0:
        return np.empty(node.output.shape)
    extents, dilations, strides = node.kind.window(x.ndim)
    windows = sliding_window_view(widened(space_out(node, x, initial)), extents)
    windows = windows[tuple(slice(None, None, step) for step in strides + dilations)]
    return UFUNCS[node.kind.combiner].reduce(windows, tuple(range(x.ndim, 2 * x.ndim)), initial=initial.item())


def _starts(node: Node[Any], indices: Array) -> list[Array]:
    """For each axis of the input, where every window starts."""
    axis = node.kind.index_vector_dim
    vectors = indices[None] if axis == indices.ndim else np.moveaxis(indices, axis, 0)
    given = dict(zip(node.kind.start_index_map, vectors.astype(np.int64), strict=True))
    return [given.get(axis, np.zeros(vectors.shape[1:], np.int64)) for axis in range(node.input.rank)]


@reference(kinds.StablehloGather)
def gather(node: Node[kinds.StablehloGather], x: Array, indices: Array) -> Array:
    if x.ndim == 0:
        return np.full(node.output.shape, x)
    kind = node.kind
    windows = sliding_window_view(x, kind.slice_sizes)
    starts = tuple(np.clip(start, 0, windows.shape[axis] - 1) for axis, start in enumerate(_starts(node, indices)))
    slices = windows[starts].squeeze(tuple(axis - x.ndim for axis in kind.collapsed_slice_dims))
    return np.moveaxis(slices, range(-len(kind.offset_dims), 0), kind.offset_dims)


@reference(kinds.StablehloScatter)
def scatter(node: Node[kinds.StablehloScatter], x: Array, indices: Array, updates: Array) -> Array:
    kind = node.kind
    window_axes, offsets = kind.window_axes(x.ndim), np.indices(updates.shape, sparse=True)
    places, inside = np.zeros(updates.shape, np.int64), np.ones(updates.shape, bool)
    for axis, start in enumerate(_starts(node, indices)):
        position = np.expand_dims(start, kind.update_window_dims)
        if axis in window_axes:
            position = position + offsets[window_axes[axis]]
        inside &= (position >= 0) & (position < x.shape[axis])
        places = places * x.shape[axis] + position
    result = x.flatten()
    if kind.combiner:
        UFUNCS[kind.combiner].at(result, places[inside], updates[inside])
    else:
        result[places[inside]] = updates[inside]
    return result.reshape(x.shape)
