"""The operations that read feature maps inside boxes."""

import math
from collections.abc import Iterator

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.graph.quantized import round_half_away
from ...protocol.operations import detection as ops
from ...protocol.status import invalid
from .boxes import check_corners, real_inputs, stored_outputs
from .lookup import checked_indexes
from .registry import reference


def _regions(node: Node[ops.Roi], maps: Array, boxes: Array, batch: Array) -> Iterator[tuple[Array, Array]]:
    """Each box's feature map, and its edges there as [[top, bottom], [left, right]]."""
    check_corners(boxes)
    edges = boxes[:, [[1, 3], [0, 2]]] / np.array(node.kind.ratios, np.float32)[:, None]
    outside = ((edges < 0) | (edges > np.array(maps.shape[1:3])[:, None])).any((1, 2))
    if outside.any():
        height, width = np.multiply(maps.shape[1:3], node.kind.ratios)
        raise invalid(f"box {boxes[outside][0].tolist()} leaves an image of width {width} and height {height}")
    return ((maps[image], box) for image, box in zip(checked_indexes(batch, len(maps), "image"), edges, strict=True))


@reference(ops.RoiAlign)
def roi_align(node: Node[ops.RoiAlign], *inputs: Array) -> list[Array]:
    result = np.empty(node.output.shape, np.float32)
    for place, (image, edges) in enumerate(_regions(node, *real_inputs(node, *inputs))):
        lows, lengths = edges[:, 0], np.maximum(edges[:, 1] - edges[:, 0], 1)
        starts = np.minimum(lows.astype(np.intp), np.subtract(image.shape[:2], 1))
        region = image[tuple(map(slice, starts, (lows + lengths).astype(np.intp) + 2))]
        # Bilinear sampling is separable. Each pass does the first axis and swaps it with the second.
        for low, length, size, samples in zip(lows - starts, lengths, node.kind.size, node.kind.samples, strict=True):
            region = _averaged_samples(region, float(low), float(length / size), size, samples).swapaxes(0, 1)
        result[place] = region
    return stored_outputs(node, result)


def _averaged_samples(image: Array, low: float, step: float, size: int, samples: int) -> Array:
    samples = samples or math.ceil(step)
    starts = low + step * np.arange(size)
    total = np.zeros((size, *image.shape[1:]))
    for sample in range(samples):
        positions = np.minimum(starts + step * (sample + 0.5) / samples, len(image) - 1)
        before, share = positions.astype(np.intp), (positions % 1)[:, None, None]
        total += image[before] * (1 - share) + image[np.minimum(before + 1, len(image) - 1)] * share
    return total / samples


@reference(ops.RoiPooling)
def roi_pooling(node: Node[ops.RoiPooling], *inputs: Array) -> list[Array]:
    result = np.zeros(node.output.shape, np.float32)
    for place, (image, edges) in enumerate(_regions(node, *real_inputs(node, *inputs))):
        rows, columns = map(_bins, round_half_away(edges), node.kind.size, image.shape)
        for row, (top, bottom) in enumerate(rows):
            strip = image[top:bottom].max(0, initial=-np.inf)
            for column, (left, right) in enumerate(columns):
                if top < bottom and left < right:
                    result[place, row, column] = strip[left:right].max(0)
    return stored_outputs(node, result)


def _bins(edges: Array, size: int, limit: int) -> list[list[int]]:
    low, high = edges
    bounds = low + np.arange(size + 1, dtype=np.float32) * ((high - low + 1) / np.float32(size))
    return np.minimum([np.floor(bounds[:-1]), np.ceil(bounds[1:])], limit).astype(np.intp).T.tolist()


@reference(ops.HeatmapMaxKeypoint)
def heatmap_max_keypoint(node: Node[ops.HeatmapMaxKeypoint], *inputs: Array) -> list[Array]:
    """Refines each peak by fitting a quadratic to the 3 x 3 values around it."""
    maps, boxes = real_inputs(node, *inputs)
    check_corners(boxes)
    count, size, _, points = maps.shape
    row, column = np.divmod(maps.reshape(count, size * size, points).argmax(1), size)
    mirrored = np.pad(np.arange(size), 1, "reflect")

    def at(down: int, across: int) -> Array:
        place = np.arange(count)[:, None], mirrored[row + 1 + down], mirrored[column + 1 + across], np.arange(points)
        return maps[place].astype(np.float64)

    peak = at(0, 0)
    gx, gy = (at(0, 1) - at(0, -1)) / 2, (at(1, 0) - at(-1, 0)) / 2
    hxx, hyy = at(0, 1) + at(0, -1) - 2 * peak, at(1, 0) + at(-1, 0) - 2 * peak
    hxy = (at(1, 1) - at(1, -1) - at(-1, 1) + at(-1, -1)) / 4
    determinant, epsilon = hxx * hyy - hxy**2, 1e-3 if node.input.dtype == np.float16 else 1e-5
    flat = np.abs(determinant) < epsilon + epsilon * hxx * hyy
    shift = np.where(flat, 0, np.array([hxy * gy - hyy * gx, hxy * gx - hxx * gy]) / determinant)
    dx, dy = shift * (1.5 / np.maximum(np.abs(shift).max(0), 1.5))
    scores = peak + gx * dx + gy * dy + (hxx * dx**2 + 2 * hxy * dx * dy + hyy * dy**2) / 2
    shares = (np.stack([column + dx, row + dy], -1) + 0.5) / size
    return stored_outputs(node, scores, boxes[:, None, :2] + shares * (boxes[:, 2:] - boxes[:, :2])[:, None])
