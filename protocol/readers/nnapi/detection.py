"""NNAPI's operations on boxes. They take height before width."""

from ...operations import detection
from ...status import require
from .call import Call, reads
from .operands import BOOL, FLOAT, I32, INT, QUANT8, REAL, S16, SAME, U16, Type


def _coordinates(op: Call, quantized: Type = U16) -> Type:
    """The type of boxes and image sizes, which are counted in eighths of a pixel in a quantised model."""
    for operand in (*op.inputs, *op.outputs):
        scale, zero_point = operand.tensor.scale, operand.tensor.zero_point
        require(
            operand.type not in quantized or (scale, zero_point) == (0.125, 0),
            f"operand {operand.index} must have scale 0.125 and zero point 0, got {scale} and {zero_point}",
        )
    return SAME if op[0].type in FLOAT else quantized


@reads("ROI_ALIGN")
def _roi_align(op: Call) -> None:
    op.expect(FLOAT | QUANT8, _coordinates(op), I32, INT, INT, REAL, REAL, INT, INT, BOOL)
    pairs = op.inputs[3:5], op.inputs[5:7], op.inputs[7:9]
    op.emit(detection.RoiAlign, *op.inputs[:3], size=pairs[0], ratios=pairs[1], samples=pairs[2], nchw=op[9])


@reads("ROI_POOLING")
def _roi_pooling(op: Call) -> None:
    op.expect(FLOAT | QUANT8, _coordinates(op), I32, INT, INT, REAL, REAL, BOOL)
    op.keeps_quantization()
    op.emit(detection.RoiPooling, *op.inputs[:3], size=op.inputs[3:5], ratios=op.inputs[5:7], nchw=op[7])


@reads("AXIS_ALIGNED_BBOX_TRANSFORM")
def _bbox_transform(op: Call) -> None:
    op.expect(FLOAT | U16, SAME if op[0].type in FLOAT else QUANT8, I32, _coordinates(op))
    op.emit(detection.AxisAlignedBboxTransform, *op.inputs)


@reads("BOX_WITH_NMS_LIMIT")
def _box_with_nms_limit(op: Call) -> None:
    boxes = _coordinates(op)
    op.expect(FLOAT | QUANT8, boxes, I32, REAL, INT, INT, REAL, REAL, REAL, outputs=[SAME, boxes, I32, I32])
    op.keeps_quantization()
    op.emit(
        detection.BoxWithNmsLimit,
        *op.inputs[:3],
        score_threshold=op[3],
        limit=op[4],
        kernel=op[5],
        iou_threshold=op[6],
        sigma=op[7],
        keep_threshold=op[8],
    )


@reads("GENERATE_PROPOSALS")
def _generate_proposals(op: Call) -> None:
    boxes, anchors = _coordinates(op), _coordinates(op, S16)
    op.expect(FLOAT | QUANT8, SAME, anchors, boxes, REAL, REAL, INT, INT, REAL, REAL, BOOL, outputs=[SAME, boxes, I32])
    op.keeps_quantization()
    op.emit(
        detection.GenerateProposals,
        *op.inputs[:4],
        ratios=op.inputs[4:6],
        limit_before=op[6],
        limit_after=op[7],
        iou_threshold=op[8],
        min_size=op[9],
        nchw=op[10],
        nchw_inputs=(0, 1),
        nchw_outputs=(),
    )


@reads("HEATMAP_MAX_KEYPOINT")
def _heatmap_max_keypoint(op: Call) -> None:
    boxes = _coordinates(op)
    op.expect(FLOAT | QUANT8, boxes, BOOL, outputs=[SAME, boxes])
    op.emit(detection.HeatmapMaxKeypoint, op[0], op[1], nchw=op[2], nchw_outputs=())


@reads("DETECTION_POSTPROCESSING")
def _detection_postprocessing(op: Call) -> None:
    op.expect(FLOAT, SAME, SAME, *[REAL] * 4, BOOL, INT, INT, INT, REAL, REAL, BOOL, outputs=[SAME, SAME, I32, I32])
    scores, boxes, classes, count = op.outputs
    op.emit(
        detection.DetectionPostprocessing,
        op[1],
        op[0],
        op[2],
        outputs=[boxes, classes, scores, count],
        scales=op.inputs[3:7],
        regular=op[7],
        max_detections=op[8],
        classes_per_detection=op[9],
        detections_per_class=op[10],
        score_threshold=op[11],
        iou_threshold=op[12],
        background_in_labels=op[13],
        nnapi_rules=True,
    )
