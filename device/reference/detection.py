"""The operations that decode boxes and choose among them. Among equal scores, the first in the input wins."""

import functools

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations import detection as ops
from ...protocol.status import require
from .boxes import check_corners, real, real_inputs, stored_outputs, suppress, suppress_softly
from .lookup import checked_indexes, descending
from .registry import reference


def _moved(boxes: Array, deltas: Array, image: Array) -> Array:
    """Apply (dx, dy, dw, dh), and clamp to the image's (height, width)."""
    check_corners(boxes)
    size = boxes[..., 2:] - boxes[..., :2]
    centre, half = boxes[..., :2] + size / 2 + deltas[..., :2] * size, size * np.exp(deltas[..., 2:]) / 2
    return np.clip(np.concatenate([centre - half, centre + half], -1), 0, image[..., [1, 0, 1, 0]])


@reference(ops.AxisAlignedBboxTransform)
def bbox_transform(node: Node[ops.AxisAlignedBboxTransform], *inputs: Array) -> list[Array]:
    boxes, deltas, batch, images = real_inputs(node, *inputs)
    sizes = images[checked_indexes(batch, len(images), "image"), None]
    moved = _moved(boxes[:, None], deltas.reshape(len(boxes), deltas.shape[1] // 4, 4), sizes)
    return stored_outputs(node, moved.reshape(deltas.shape))


@reference(ops.BoxWithNmsLimit)
def box_with_nms_limit(node: Node[ops.BoxWithNmsLimit], *inputs: Array) -> list[Array]:
    kind, (scores, boxes, batch) = node.kind, real_inputs(node, *inputs)
    boxes = boxes.reshape(*scores.shape, 4)
    check_corners(boxes)
    limit = scores.size if kind.limit < 0 else kind.limit
    reduce = functools.partial(_reduce_scores, kind)
    found: list[tuple[float, int, int]] = []
    for rows in np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1):
        passing, in_image = scores[rows] > kind.score_threshold, []
        for label in np.flatnonzero(passing[:, 1:].any(0)) + 1:
            candidates = rows[passing[:, label]]
            taken, reduced = suppress_softly(boxes[candidates, label], scores[candidates, label], limit, reduce)
            in_image += [(score, row, label) for score, row in zip(reduced, candidates[taken], strict=True)]
        found += sorted(sorted(in_image, key=lambda each: -each[0])[:limit], key=lambda each: each[2])
    reduced, rows, labels = np.array(found, np.float64).reshape(-1, 3).T
    rows, labels = rows.astype(np.intp), labels.astype(np.intp)
    return stored_outputs(node, reduced, boxes[rows, labels], labels, batch[rows])


def _reduce_scores(kind: ops.BoxWithNmsLimit, scores: Array, overlaps: Array) -> tuple[Array, Array]:
    if kind.kernel == kind.GAUSSIAN:
        scores = scores * np.exp(-(overlaps**2) / kind.sigma)
    else:
        scores = np.where(overlaps < kind.iou_threshold, scores, scores * (1 - overlaps) * (kind.kernel == kind.LINEAR))
    return scores, scores >= kind.keep_threshold


@reference(ops.GenerateProposals)
def generate_proposals(node: Node[ops.GenerateProposals], *inputs: Array) -> list[Array]:
    kind, (all_scores, all_deltas, anchors, images) = node.kind, real_inputs(node, *inputs)
    down, across = np.indices(all_scores.shape[1:3], np.float32) * np.array(kind.ratios, np.float32)[:, None, None]
    anchors = (np.stack([across, down, across, down], -1)[:, :, None] + anchors).reshape(-1, 4)
    found = [(np.empty(0), np.empty((0, 4)), np.empty(0, np.intp))]
    for number, (scores, deltas, image) in enumerate(zip(all_scores, all_deltas, images, strict=True)):
        best = descending(scores.ravel())[: kind.limit_before if kind.limit_before > 0 else None]
        boxes = _moved(anchors[best], deltas.reshape(-1, 4)[best], image)
        size = boxes[:, 2:] - boxes[:, :2]
        usable = ((size > kind.min_size) & (boxes[:, :2] + size / 2 < image[::-1])).all(1)
        best, boxes = best[usable], boxes[usable]
        kept = suppress(boxes, kind.iou_threshold, kind.limit_after if kind.limit_after > 0 else len(boxes))
        found.append((scores.ravel()[best[kept]], boxes[kept], np.full(len(kept), number)))
    return stored_outputs(node, *map(np.concatenate, zip(*found, strict=True)))


@reference(ops.NonMaxSuppressionV4, ops.NonMaxSuppressionV5)
def non_max_suppression(node: Node[ops.NonMaxSuppression], *inputs: Array) -> list[Array]:
    kind, (corners, scores) = node.kind, real_inputs(node, *inputs)
    candidates = np.flatnonzero(scores > kind.score_threshold)
    candidates = candidates[descending(scores[candidates])]
    boxes, scores = np.sort(corners[candidates].reshape(-1, 2, 2), 1).reshape(-1, 4), scores[candidates]

    def reduce(scores: Array, overlaps: Array) -> tuple[Array, Array]:
        scores = scores * np.exp(-0.5 / kind.sigma * overlaps * overlaps)
        return scores, (overlaps < kind.iou_threshold) & (scores > kind.score_threshold)

    if kind.sigma:
        taken, scores = suppress_softly(boxes, scores, kind.limit, reduce)
    else:
        taken = np.array(suppress(boxes, kind.iou_threshold, kind.limit), np.intp)
        scores = scores[taken]
    # LiteRT drops a box that it has taken by its overlap with itself, so it takes an empty one again and again.
    empty = np.flatnonzero((boxes[taken, 2:] - boxes[taken, :2]).prod(1) <= 0)
    if len(empty) and kind.iou_threshold > 0:
        repeated = np.minimum(np.arange(min(kind.limit, len(boxes))), empty[0])
        taken, scores = taken[repeated], scores[repeated]
    lists = [np.pad(values, (0, kind.limit - len(taken))) for values in (candidates[taken].astype(np.int32), scores)]
    return stored_outputs(node, *lists[: len(node.outputs) - 1], np.array(len(taken)))


@reference(ops.DetectionPostprocessing)
def detection_postprocessing(
    node: Node[ops.DetectionPostprocessing], deltas: Array, scores: Array, anchors: Array
) -> list[Array]:
    kind, (images, places) = node.kind, node.outputs[1].shape
    boxes, counts = np.zeros((images, places, 4), np.float32), np.zeros(images, np.int32)
    labels, best = np.zeros((images, places), np.int32), np.zeros((images, places), np.float32)
    for image in range(images):
        ssd = _Ssd(node, deltas[image], scores[image], anchors)
        found, found_labels, found_scores = ssd.for_each_class() if kind.regular else ssd.for_each_anchor()
        count, each = found_labels.shape
        stride = each if kind.regular or kind.nnapi_rules else kind.classes_per_detection
        used = np.arange(0, count * stride, stride)[:, None] + np.arange(each)
        boxes[image, used], best[image, used] = found[:, None], found_scores
        labels[image, used] = found_labels + kind.background_in_labels
        counts[image] = count * each if kind.nnapi_rules else count
    return stored_outputs(node, boxes, labels, best, counts)


_GROUPS = 128
"""To find the best anchors quickly, they are dealt into this many groups."""
_FIRST_TRY = 256
"""This many candidates are decoded at first."""


class _Ssd:
    """One image's detections: their boxes, and a row of labels and of scores for each.

    An SSD has thousands of anchors and keeps about ten, so scores are ranked as they are stored, and only
    candidates are dequantised and decoded. Suppression goes from the best box down: if the best few anchors fill the
    limit, the others cannot matter.
    """

    def __init__(self, node: Node[ops.DetectionPostprocessing], deltas: Array, scores: Array, anchors: Array) -> None:
        self._node, self._deltas, self._scores, self._anchors = node, deltas, scores, anchors
        self._first = node.kind.first_class(scores.shape[1])

    def for_each_anchor(self) -> tuple[Array, Array, Array]:
        kind, classes = self._node.kind, self._scores[:, self._first :]
        rows, boxes = np.empty(0, np.intp), np.empty((0, 4))
        if len(classes) > _FIRST_TRY and kind.max_detections <= _GROUPS // 4:
            rows, boxes = self._survivors(*self._leading_anchors(), kind.max_detections)
        if len(rows) < kind.max_detections:
            rows, boxes = self._survivors(np.arange(len(classes)), classes.max(1), kind.max_detections)
        chosen = classes[rows]
        labels = descending(chosen)[:, : kind.classes_per_detection]
        return boxes, labels, real(self._node.inputs[1], chosen[np.arange(len(rows))[:, None], labels])

    def for_each_class(self) -> tuple[Array, Array, Array]:
        kind, classes = self._node.kind, self._scores[:, self._first :]
        every, limit = np.arange(len(classes)), min(kind.detections_per_class, kind.max_detections)
        found = [self._survivors(every, column, limit) for column in classes.T]
        rows, boxes = map(np.concatenate, zip(*found, strict=True))
        labels = np.repeat(np.arange(len(found)), [len(kept) for kept, _ in found])
        scores = classes[rows, labels]
        order = descending(scores)[: kind.max_detections]
        return boxes[order], labels[order, None], real(self._node.inputs[1], scores[order, None])

    def _leading_anchors(self) -> tuple[Array, Array]:
        """Every anchor whose best score reaches some cut-off, and that score.

        numpy is slow to reduce many short rows, and quick on a few long ones. Three groups in four reach the cut-off.
        """
        scores, columns = self._scores, self._scores.shape[1]
        dealt = scores[: len(scores) - len(scores) % _GROUPS].reshape(-1, _GROUPS * columns)
        cutoff = np.sort(dealt.max(0).reshape(_GROUPS, columns)[:, self._first :].max(1))[_GROUPS // 4]
        reaching = np.zeros(len(scores), np.bool_)
        rows, labels = np.divmod(np.flatnonzero(scores >= cutoff), columns)
        reaching[rows[labels >= self._first]] = True
        return np.flatnonzero(reaching), scores[reaching, self._first :].max(1)

    def _survivors(self, rows: Array, scores: Array, limit: int) -> tuple[Array, Array]:
        """Of these anchors with these stored scores, those that suppression keeps, and their boxes."""
        kind = self._node.kind
        passes = np.greater if kind.nnapi_rules else np.greater_equal
        passing = passes(real(self._node.inputs[1], scores), kind.score_threshold)
        rows = rows[passing][descending(scores[passing])]
        boxes = self._decode(rows[:_FIRST_TRY])
        kept = suppress(boxes, kind.iou_threshold, limit, inclusive=kind.nnapi_rules)
        if len(kept) < limit and len(boxes) < len(rows):
            boxes = self._decode(rows)
            kept = suppress(boxes, kind.iou_threshold, limit, inclusive=kind.nnapi_rules)
        return rows[kept], boxes[kept]

    def _decode(self, rows: Array) -> Array:
        """In float64 up to the centre and the half size, as LiteRT does."""
        deltas = real(self._node.inputs[0], self._deltas[rows, :4]) / np.array(self._node.kind.scales)
        anchors = real(self._node.inputs[2], self._anchors[rows])
        size = anchors[:, 2:]
        require(not (size < 0).any(), "an anchor's height and width cannot be negative")
        centre = (deltas[:, :2] * size + anchors[:, :2]).astype(np.float32)
        half = (0.5 * np.exp(deltas[:, 2:]) * size).astype(np.float32)
        return np.concatenate([centre - half, centre + half], 1)
