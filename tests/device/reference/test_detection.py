"""TFLite's operators on boxes, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from nnloop.device.lowering import evaluate
from nnloop.protocol import Model, NNLoopError
from support.litert import (
    Constant,
    Input,
    Output,
    Quantization,
    assert_matches_litert,
    assert_operator_matches,
    one_operator,
    run_litert,
)

SSD_OPTIONS = {
    "max_detections": 10,
    "max_classes_per_detection": 1,
    "nms_score_threshold": 1e-8,
    "nms_iou_threshold": 0.6,
    "num_classes": 20,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def ssd(seed, dtype, count, columns=21, spread=1.0, background=None, **options):
    """The file and its inputs. A small `spread` crowds the boxes, so that most are suppressed."""
    rng = np.random.default_rng(seed)
    anchors = np.concatenate([rng.uniform(0, spread, (count, 2)), rng.uniform(0.2, 0.4, (count, 2))], 1)
    deltas, scores = rng.normal(0, 1, (1, count, 6)), rng.random((1, count, columns)) ** 8
    if background is not None:
        scores[..., 0] = background
    operands = []
    for wrap, values, scale, zero in (
        (Input, deltas, 0.04, 130),
        (Input, scores, 1 / 255, 0),
        (Constant, anchors, 0.004, 0),
    ):
        stored = np.clip(values / scale + zero, 0, 255) if dtype == "uint8" else values
        operands.append(wrap(stored.astype(dtype), Quantization(scale, zero) if dtype == "uint8" else None))
    present = {key: value for key, value in (SSD_OPTIONS | options).items() if value is not None}
    return one_operator("TFLite_Detection_PostProcess", operands, [Output("float32")] * 4, flexbuffers.Dumps(present))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "settings",
    [
        {"count": 90},
        {"count": 1917},
        {"count": 1917, "background": 1.0},
        {"count": 700, "columns": 20},
        {"count": 700, "spread": 0.05, "nms_iou_threshold": 0.45, "max_detections": 6},
        {"count": 700, "max_detections": 100},
        {"count": 300, "use_regular_nms": True},
        {"count": 300, "use_regular_nms": True, "detections_per_class": 2, "max_detections": 45, "spread": 0.1},
        {"count": 30, "use_regular_nms": True, "nms_score_threshold": 0.95},
    ],
    ids=str,
)
def test_ssd_is_exact(dtype, settings):
    for seed in range(3):
        assert_matches_litert(*ssd(seed, dtype, **settings), tolerance=0)


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("uint8", {"count": 400, "nms_score_threshold": 0.999}),
        ("float32", {"count": 400, "nms_score_threshold": 2.0}),
        ("float32", {"count": 400, "spread": 0.01, "nms_iou_threshold": 0.2}),
        ("float32", {"count": 400, "max_classes_per_detection": 3}),
        ("float32", {"count": 40, "max_classes_per_detection": 3, "columns": 3, "num_classes": 2}),
    ],
    ids=str,
)
def test_places_that_litert_leaves_unwritten_are_zero(dtype, settings):
    content, inputs = ssd(0, dtype, **settings)
    *expected, count = run_litert(content, inputs)
    *actual, actual_count = evaluate(Model.from_tflite(content), inputs)
    assert actual_count == count
    detection, rank = np.divmod(np.arange(expected[1].size), settings.get("max_classes_per_detection", 1))
    written = (detection < count) & (rank < settings.get("num_classes", 20))
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours[0, written], theirs[0, written], strict=True)
        assert not ours[0, ~written].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": None}, "lack num_classes"),
        ({"num_classes": 5}, "21 scores do not fit 5 classes"),
        ({"y_scale": 0.0}, "scales must be positive"),
        ({"max_detections": -1}, "at least 1"),
        ({"max_detections": 2**31 - 1}, "the limit is"),
    ],
)
def test_bad_ssd_options_are_refused(options, message):
    content, inputs = ssd(0, "float32", 8, **options)
    with pytest.raises(NNLoopError, match=message):
        evaluate(Model.from_tflite(content), inputs)


@pytest.mark.parametrize("sigma", [None, 0.0, 0.4])
@pytest.mark.parametrize(
    ("count", "limit", "wrap"), [(20, 30, Constant), (300, 150, Constant), (50, 4, Input), (9, 30, Input)]
)
def test_non_max_suppression(sigma, count, limit, wrap):
    rng = np.random.default_rng(count)
    corners = rng.random((count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(-0.4, 0.4, (count, 2))], 1).astype(np.float32)
    if count == 20:
        boxes[1, 2] = boxes[1, 0]  # an empty box
    operands = [
        Input(boxes),
        Input(rng.random(count, np.float32)),
        wrap(np.int32(limit)),
        np.float32(0.3),
        np.float32(0.2),
    ]
    if sigma is None:
        assert_operator_matches("NON_MAX_SUPPRESSION_V4", operands, [Output("int32")] * 2)
    else:
        outputs = [Output("int32"), Output("float32"), Output("int32")]
        assert_operator_matches("NON_MAX_SUPPRESSION_V5", [*operands, np.float32(sigma)], outputs)
