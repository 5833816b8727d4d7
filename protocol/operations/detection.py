"""Operations on boxes: regions of interest, decoding and non-maximum suppression.

Boxes are (x1, y1, x2, y2) unless a kind says otherwise, and `batch` gives each box's image. Any tensor of real values
may be float or quantised.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from attrs import field, frozen
from attrs.converters import optional

from ..graph import UNKNOWN, Kind, Node, Shape
from ..graph.kind import flag, integer, integers, kind, real, reals
from ..limits import within
from ..status import require
from .checks import require_at_least, require_length, require_rank, require_shape
from .typed import FLOATS, NARROW, require_scaled, require_type

MAX_ROI_SAMPLES = 1024
"""Along one axis of one output element."""


def _require_positive(values: Sequence[float], count: int, name: str) -> None:
    require_length(values, count, name)
    require(all(0 < value < math.inf for value in values), f"{name} must be positive, got {list(values)}")


@frozen
class Detecting(Kind):
    index_inputs: ClassVar[tuple[int, ...]] = ()
    """Positions that hold indexes or counts. All others hold real values."""
    index_outputs: ClassVar[tuple[int, ...]] = ()
    index_types: ClassVar[tuple[str, ...]] = ("int32",)

    def check(self, node: Node[Any]) -> None:
        for side, tensors, indexes in (
            ("input", node.inputs, self.index_inputs),
            ("output", node.outputs, self.index_outputs),
        ):
            for position, tensor in enumerate(tensors):
                role = f"{side} at position {position}"
                require_type(tensor, self.index_types if position in indexes else (*FLOATS, *NARROW, "uint16"), role)
                if position not in indexes and not tensor.is_float:
                    require_scaled(tensor, role)


@frozen
class Roi(Detecting):
    """Inputs: feature maps, boxes in image coordinates, and batch. Each box is resampled to `size`."""

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 3
    index_inputs: ClassVar[tuple[int, ...]] = (2,)
    size: tuple[int, ...] = field(default=(1, 1), converter=integers)
    ratios: tuple[float, ...] = field(default=(1.0, 1.0), converter=reals)
    """The image's height and width, divided by the feature map's."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        maps, boxes, batch = node.inputs
        require_rank(maps, 4)
        require_at_least(maps.shape[1:3], 1, "the feature map's height and width")
        require_shape(boxes, (UNKNOWN, 4), "boxes")
        require_shape(batch, boxes.shape[:1], "batch indexes")
        _require_positive(self.size, 2, "the output's height and width")
        _require_positive(self.ratios, 2, "the ratios")
        return [(boxes.shape[0], *self.size, maps.shape[3])]


@kind("ROI_POOLING")
class RoiPooling(Roi):
    pass


@kind("ROI_ALIGN")
class RoiAlign(Roi):
    samples: tuple[int, ...] = field(default=(0, 0), converter=integers)
    """For each output element, down and across; 0 takes about one for each input element."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        shapes = super().shapes(node)
        require_length(self.samples, 2, "the sample counts")
        require_at_least(self.samples, 0, "the sample counts")
        within(max(self.samples), MAX_ROI_SAMPLES, "the number of samples along an axis")
        return shapes


@kind("AXIS_ALIGNED_BBOX_TRANSFORM")
class AxisAlignedBboxTransform(Detecting):
    """Inputs: boxes, (dx, dy, dw, dh) for each class, batch, and each image's height and width."""

    required_inputs: ClassVar[int] = 4
    max_inputs: ClassVar[int | None] = 4
    index_inputs: ClassVar[tuple[int, ...]] = (2,)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        boxes, deltas, batch, images = node.inputs
        require_shape(boxes, (UNKNOWN, 4), "boxes")
        require_shape(deltas, (boxes.shape[0], UNKNOWN), "deltas")
        require(deltas.shape[1] % 4 == 0, f"each class needs 4 deltas, got {deltas.shape[1]} in all")
        require_shape(batch, boxes.shape[:1], "batch indexes")
        require_shape(images, (UNKNOWN, 2), "image sizes")
        return [deltas.shape]


@kind("BOX_WITH_NMS_LIMIT")
class BoxWithNmsLimit(Detecting):
    """Inputs: scores and boxes for each class, of which 0 is background, and batch.

    Outputs: the scores, boxes, classes and batch of those that survive.
    """

    HARD: ClassVar[int] = 0
    LINEAR: ClassVar[int] = 1
    GAUSSIAN: ClassVar[int] = 2

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 3
    output_count: ClassVar[int | None] = 4
    index_inputs: ClassVar[tuple[int, ...]] = (2,)
    index_outputs: ClassVar[tuple[int, ...]] = (2, 3)
    score_threshold: float = field(default=0.0, converter=real)
    limit: int = field(default=-1, converter=integer)
    """For each image; negative for none."""
    kernel: int = field(default=HARD, converter=integer)
    iou_threshold: float = field(default=0.5, converter=real)
    sigma: float = field(default=1.0, converter=real)
    keep_threshold: float = field(default=0.0, converter=real)
    """A box goes once its reduced score is below this."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        scores, boxes, batch = node.inputs
        require_rank(scores, 2, "scores")
        count, classes = scores.shape
        require(classes >= 2, f"there must be a class besides the background, got {classes} in all")
        require_shape(boxes, (count, 4 * classes), "boxes")
        require_shape(batch, (count,), "batch indexes")
        require(self.HARD <= self.kernel <= self.GAUSSIAN, f"the kernel must be 0, 1 or 2, got {self.kernel}")
        return [(UNKNOWN,), (UNKNOWN, 4), (UNKNOWN,), (UNKNOWN,)]


@kind("GENERATE_PROPOSALS")
class GenerateProposals(Detecting):
    """Inputs: scores and deltas for each cell and anchor, the anchors, and each image's height and width.

    Outputs: the scores, boxes and batch of the proposals.
    """

    required_inputs: ClassVar[int] = 4
    max_inputs: ClassVar[int | None] = 4
    output_count: ClassVar[int | None] = 3
    index_outputs: ClassVar[tuple[int, ...]] = (2,)
    ratios: tuple[float, ...] = field(default=(1.0, 1.0), converter=reals)
    limit_before: int = field(default=-1, converter=integer)
    """For each image, before suppression; 0 or less for none."""
    limit_after: int = field(default=-1, converter=integer)
    iou_threshold: float = field(default=0.5, converter=real)
    min_size: float = field(default=0.0, converter=real)

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        scores, deltas, anchors, images = node.inputs
        require_rank(scores, 4, "scores")
        require_shape(deltas, (*scores.shape[:3], 4 * scores.shape[3]), "deltas")
        require_shape(anchors, (scores.shape[3], 4), "anchors")
        require_shape(images, (scores.shape[0], 2), "image sizes")
        _require_positive(self.ratios, 2, "the ratios")
        return [(UNKNOWN,), (UNKNOWN, 4), (UNKNOWN,)]


@kind("HEATMAP_MAX_KEYPOINT")
class HeatmapMaxKeypoint(Detecting):
    """Inputs: square heat maps, and the box that each covers. Outputs: each channel's peak, and its (x, y)."""

    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 2
    output_count: ClassVar[int | None] = 2

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        maps, boxes = node.inputs
        require_rank(maps, 4, "heat maps")
        count, height, width, points = maps.shape
        require(height == width >= 2, f"the heat maps must be square and at least 2 x 2, got {height} x {width}")
        require_shape(boxes, (count, 4), "boxes")
        return [(count, points), (count, points, 2)]


@kind("DETECTION_POSTPROCESSING")
class DetectionPostprocessing(Detecting):
    """An SSD's last step. Inputs: deltas (dy, dx, dh, dw), class scores, and anchors (y, x, height, width).

    Outputs: boxes (y1, x1, y2, x2), classes, scores and a count, with zeros in the unused places.
    """

    required_inputs: ClassVar[int] = 3
    max_inputs: ClassVar[int | None] = 3
    output_count: ClassVar[int | None] = 4
    index_outputs: ClassVar[tuple[int, ...]] = (1, 3)
    index_types: ClassVar[tuple[str, ...]] = ("int32", "float32")
    scales: tuple[float, ...] = field(default=(1.0,) * 4, converter=reals)
    """What each delta is divided by."""
    regular: bool = field(default=False, converter=flag)
    """Suppress within each class, not once on each anchor's best score."""
    max_detections: int = field(default=1, converter=integer)
    classes_per_detection: int = field(default=1, converter=integer)
    detections_per_class: int = field(default=100, converter=integer)
    score_threshold: float = field(default=0.0, converter=real)
    iou_threshold: float = field(default=0.5, converter=real)
    classes: int | None = field(default=None, converter=optional(integer))
    """How many of the last scores are classes. None: all but the first, which is the background."""
    background_in_labels: bool = field(default=False, converter=flag)
    nnapi_rules: bool = field(default=False, converter=flag)
    """A score at its threshold is dropped, an overlap at its threshold suppresses, and the results leave no gaps."""

    def first_class(self, columns: int) -> int:
        return 1 if self.classes is None else columns - self.classes

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        deltas, scores, anchors = node.inputs
        require_rank(scores, 3, "scores")
        images, count, columns = scores.shape
        require_shape(deltas, (images, count, UNKNOWN), "deltas")
        require(deltas.shape[2] >= 4, f"each anchor needs at least 4 deltas, got {deltas.shape[2]}")
        require_shape(anchors, (count, 4), "anchors")
        first = self.first_class(columns)
        require(first in (0, 1) and first < columns, f"{columns} scores do not fit {columns - first} classes")
        _require_positive(self.scales, 4, "the scales")
        require(self.iou_threshold >= 0, f"the overlap threshold cannot be negative, got {self.iou_threshold}")
        each = self.detections_per_class if self.regular else self.classes_per_detection
        require_at_least((self.max_detections, each), 1, "the limits on detections")
        places = self.max_detections * (1 if self.regular and self.nnapi_rules else self.classes_per_detection)
        require(places >= self.max_detections, f"{self.classes_per_detection} classes for a detection are too few")
        return [(images, places, 4), (images, places), (images, places), (images,)]


@frozen
class NonMaxSuppression(Detecting):
    """Inputs: boxes, as two opposite corners, and scores. Outputs: indexes, padded with zeros; last, their count."""

    required_inputs: ClassVar[int] = 2
    max_inputs: ClassVar[int | None] = 2
    limit: int = field(default=0, converter=integer)
    iou_threshold: float = field(default=0.5, converter=real)
    score_threshold: float = field(default=0.0, converter=real)
    sigma: float = field(default=0.0, converter=real)
    """If positive, an overlap below the threshold multiplies a score by exp(-overlap**2 / (2 * sigma))."""

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        boxes, scores = node.inputs
        require_shape(boxes, (UNKNOWN, 4), "boxes")
        require_shape(scores, boxes.shape[:1], "scores")
        require(self.limit >= 0, f"the limit cannot be negative, got {self.limit}")
        require(self.sigma >= 0, f"sigma cannot be negative, got {self.sigma}")
        return [(self.limit,)] * (len(node.outputs) - 1) + [()]


@kind("NON_MAX_SUPPRESSION_V4")
class NonMaxSuppressionV4(NonMaxSuppression):
    output_count: ClassVar[int | None] = 2
    index_outputs: ClassVar[tuple[int, ...]] = (0, 1)


@kind("NON_MAX_SUPPRESSION_V5")
class NonMaxSuppressionV5(NonMaxSuppression):
    """Also gives the reduced scores."""

    output_count: ClassVar[int | None] = 3
    index_outputs: ClassVar[tuple[int, ...]] = (0, 2)
