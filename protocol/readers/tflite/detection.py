"""TFLite's operators on boxes."""

import numpy as np
from attrs import evolve

from ...graph import KINDS, Operation
from ...operations import detection
from ...status import require
from .registry import builtin, custom
from .source import SourceOperator

_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_THRESHOLDS = ("nms_score_threshold", "nms_iou_threshold")
_REQUIRED = (*_SCALES, *_THRESHOLDS, "max_detections", "max_classes_per_detection", "num_classes")


@custom("TFLite_Detection_PostProcess")
def _detection_postprocess(source: SourceOperator) -> Operation:
    options = source.flexbuffer_options(*_REQUIRED, "detections_per_class", "use_regular_nms")
    missing = [key for key in _REQUIRED if key not in options]
    require(not missing, f"its options lack {', '.join(missing)}")
    # The results are float32, whatever the file declares.
    tensors = source.subgraph.tensors
    for index in source.outputs:
        tensors[index] = evolve(tensors[index], dtype=np.float32, quantization=None)
    with np.errstate(over="ignore"):
        *scales, score_threshold, iou_threshold = np.array([options[key] for key in _SCALES + _THRESHOLDS], np.float32)
    kind = detection.DetectionPostprocessing(
        scales=scales,
        regular=options.get("use_regular_nms", False),
        max_detections=options["max_detections"],
        classes_per_detection=options["max_classes_per_detection"],
        detections_per_class=options.get("detections_per_class", 100),
        score_threshold=score_threshold,
        iou_threshold=iou_threshold,
        classes=options["num_classes"],
    )
    return source.operation(kind)


@builtin("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(source: SourceOperator) -> Operation:
    sigma = {"sigma": 5} if source.name == detection.NonMaxSuppressionV5.name else {}
    return source.operation(KINDS[source.name](), None, limit=2, iou_threshold=3, score_threshold=4, **sigma)
