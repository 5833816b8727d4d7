"""What a model's outputs mean: top classes, detections, the classes of a segmentation, or else a summary."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from ...protocol.graph import Array
from ...protocol.results import TensorInfo
from ...protocol.status import invalid
from .labels import Labels
from .values import describe, to_real

DEFAULT_TOP = 5
LISTED_VALUES = 16
"""An output with no more elements than this is given whole."""


@frozen
class Score:
    index: int
    label: str | None
    score: float


@frozen
class Detection(Score):
    box: list[float]
    """Top, left, bottom and right, usually as fractions of the input."""


@frozen
class Summary:
    name: str
    dtype: str
    shape: list[int]
    min: float | None = None
    mean: float | None = None
    max: float | None = None
    argmax: int | None = None
    values: list[float] | None = None
    classes: list[Score] | None = None
    segments: list[Score] | None = None
    """For a score of each class at each pixel: the share of the pixels that each class wins."""


@frozen
class Findings:
    outputs: list[Summary]
    detections: list[Detection] | None = None


def _detections(values: Sequence[Array], labels: Labels | None, min_score: float) -> list[Detection] | None:
    """The four outputs of a detector's post-processing, whose order differs between exporters."""
    ordered = sorted(values, key=lambda array: array.ndim)
    if len(ordered) != 4 or ordered[1].ndim != 2:
        return None
    count, classes, scores, boxes = ordered
    if [array.shape for array in ordered] != [(1,), *[(1, classes.shape[1])] * 2, (1, classes.shape[1], 4)]:
        return None
    whole = [bool(np.all(array % 1 == 0)) for array in (classes, scores)]
    if not any(whole) or not np.isfinite(count[0]):
        return None
    if not whole[0] or (whole[1] and values[0] is not boxes):
        classes, scores = scores, classes
    found = zip(classes[0].astype(int).tolist(), scores[0].tolist(), boxes[0, : int(count[0])].tolist(), strict=False)
    return [Detection(index, labels and labels[index], score, box) for index, score, box in found if score >= min_score]


def _best(scores: Array, count: int, labels: Labels | None) -> list[Score]:
    order = np.argsort(-scores, kind="stable")[:count].tolist()
    return [Score(index, labels and labels[index], float(scores[index])) for index in order]


def _are_probabilities(values: Array, tensor: TensorInfo) -> bool:
    rounding = values.size * tensor.scale / 2  # quantised scores lose or gain up to half a step each
    return bool(values.min() >= 0 and values.max() <= 1 and abs(values.sum() - 1) <= 0.01 + rounding and values.any())


def _summary(stored: Array, tensor: TensorInfo, labels: Labels | None, top: int | None) -> Summary:
    heading = (tensor.name, str(stored.dtype), list(stored.shape))
    if stored.size == 0 or stored.dtype.kind not in "fiub":
        return Summary(*heading)
    values = to_real(stored, tensor).astype(np.float64)
    flat = values.ravel()
    classes = segments = None
    if flat.size > 1 and flat.size in values.shape:
        if labels or top or _are_probabilities(flat, tensor):
            classes = _best(flat, top or DEFAULT_TOP, labels)
    elif labels and values.ndim == 4:
        shares = np.bincount(values.argmax(axis=-1).ravel()) / (flat.size // values.shape[-1])
        segments = [segment for segment in _best(shares, top or DEFAULT_TOP, labels) if segment.score]
    with np.errstate(all="ignore"):
        figures = (float(flat.min()), float(flat.mean()), float(flat.max()), int(flat.argmax()))
    return Summary(*heading, *figures, flat.tolist() if flat.size <= LISTED_VALUES else None, classes, segments)


def _class_count(array: Array) -> int:
    return array.size if array.size in array.shape or array.ndim == 0 else array.shape[-1]


def interpret(
    outputs: Sequence[Array], tensors: Sequence[TensorInfo], labels: Labels | None, top: int | None, min_score: float
) -> Findings:
    """Raises if there are labels and they fit no output."""
    real = [to_real(array, tensor) for array, tensor in zip(outputs, tensors, strict=True)]
    detections = _detections(real, labels, min_score)
    if detections is not None:
        return Findings(
            [_summary(*output, None, None) for output in zip(outputs, tensors, strict=True)], detections[:top]
        )

    fitted = [labels and labels.fitted(_class_count(array)) for array in outputs]
    if labels and outputs and not any(fitted):
        position = min(range(len(outputs)), key=lambda at: abs(_class_count(outputs[at]) - labels.count))
        classes = _class_count(outputs[position])
        advice = {
            1: "; if it lacks the first class, such as 'background', give --label-offset=1",
            -1: "; if its first line is not a class, give --label-offset=-1",
        }
        raise invalid(
            f"{labels.source} has {labels.count} labels, but output {tensors[position].name!r}"
            f" ({describe(outputs[position])}) has {classes} classes{advice.get(classes - labels.count, '')}"
        )
    return Findings([_summary(*output, top) for output in zip(outputs, tensors, fitted, strict=True)])
