"""TFLite's operators that move elements, or make tensors from shapes."""

from collections.abc import Sequence

import tflite

from ...graph import KINDS, UNKNOWN, Kind, Operation
from ...limits import MAX_RANK, within
from ...operations import construction, movement
from ...operations.typed import INDEXES, require_one_type, require_same_quantization, require_type
from ...status import require
from .registry import builtin
from .source import SourceOperator


def with_indexes(source: SourceOperator, kind: Kind, inputs: Sequence[int] | None = None, **operands: int) -> Operation:
    """The operator as `kind`, for attributes whose operands must hold integers."""
    for name, position in operands.items():
        require_type(source.input(position), ("int8", "int16", *INDEXES), name)
    return source.operation(kind, inputs, **operands)


def plain(*names: str, **operands: int) -> None:
    """Register operators that need no options, with the operand that holds each attribute."""
    builtin(*names)(lambda source: with_indexes(source, KINDS[source.name](), None, **operands))


plain("SHAPE", "RANK", "ZEROS_LIKE", "BITCAST", "BROADCAST_ARGS")
plain("DYNAMIC_UPDATE_SLICE", "MATRIX_DIAG", "MATRIX_SET_DIAG")
plain("EXPAND_DIMS", axis=1)
plain("TRANSPOSE", permutation=1)
plain("SLICE", begin=1, size=2)
plain("TILE", multiples=1)
plain("BROADCAST_TO", shape=1)
plain("REVERSE_V2", axes=1)
plain("SPLIT", axis=0)
plain("SPLIT_V", sizes=1, axis=2)
plain("BATCH_TO_SPACE_ND", block=1, crops=2)
plain("SPACE_TO_BATCH_ND", block=1, paddings=2)
plain("PAD", paddings=1)
plain("FILL", shape=0)


@builtin("RESHAPE")
def _reshape(source: SourceOperator) -> Operation:
    # Old converters put the shape in the options, and may add an operand that is no vector beside it.
    if source.has(1) and source.input(1).admits((UNKNOWN,)) and source.input(1).dtype.name in INDEXES:
        return source.operation(movement.Reshape(), [0], shape=1)
    options = source.options(tflite.ReshapeOptions)
    within(options.NewShapeLength(), MAX_RANK, "the rank")
    shape = [options.NewShape(axis) for axis in range(options.NewShapeLength())]
    return source.operation(movement.Reshape([] if shape == [0] else shape), [0])  # [0] is their way to say scalar


@builtin("SQUEEZE")
def _squeeze(source: SourceOperator) -> Operation:
    options = source.options(tflite.SqueezeOptions)
    within(options.SqueezeDimsLength(), MAX_RANK, "the number of axes")
    return source.operation(movement.Squeeze([options.SqueezeDims(at) for at in range(options.SqueezeDimsLength())]))


@builtin("STRIDED_SLICE")
def _strided_slice(source: SourceOperator) -> Operation:
    options = source.options(tflite.StridedSliceOptions)
    kind = movement.StridedSlice(
        begin_mask=options.BeginMask(),
        end_mask=options.EndMask(),
        ellipsis_mask=options.EllipsisMask(),
        new_axis_mask=options.NewAxisMask(),
        shrink_axis_mask=options.ShrinkAxisMask(),
        offset=options.Offset(),
    )
    return with_indexes(source, kind, begin=1, end=2, strides=3)


@builtin("CONCATENATION")
def _concatenation(source: SourceOperator) -> Operation:
    options = source.options(tflite.ConcatenationOptions)
    activation = options.FusedActivationFunction()
    require(
        activation == tflite.ActivationFunctionType.NONE, f"it cannot have a fused activation, got code {activation}"
    )
    return source.operation(movement.Concatenation(options.Axis()))


@builtin("PACK")
def _pack(source: SourceOperator) -> Operation:
    return source.operation(movement.Pack(source.options(tflite.PackOptions).Axis()))


@builtin("UNPACK")
def _unpack(source: SourceOperator) -> Operation:
    return source.operation(movement.Unpack(source.options(tflite.UnpackOptions).Axis()))


@builtin("PADV2")
def _pad_v2(source: SourceOperator) -> Operation:
    if not source.has(2):
        return with_indexes(source, movement.Pad(), [0], paddings=1)
    require_type(source.input(1), INDEXES, "paddings")
    require_one_type(source.input(), source.input(2))
    require_same_quantization(source.input(2), source.output())
    return source.operation(movement.PadV2(), paddings=1, value=2)


@builtin("MIRROR_PAD")
def _mirror_pad(source: SourceOperator) -> Operation:
    return with_indexes(source, movement.MirrorPad(mode=source.options(tflite.MirrorPadOptions).Mode()), paddings=1)


@builtin("REVERSE_SEQUENCE")
def _reverse_sequence(source: SourceOperator) -> Operation:
    options = source.options(tflite.ReverseSequenceOptions)
    kind = movement.ReverseSequence(sequence_axis=options.SeqDim(), batch_axis=options.BatchDim())
    return with_indexes(source, kind, lengths=1)


@builtin("DEPTH_TO_SPACE")
def _depth_to_space(source: SourceOperator) -> Operation:
    return source.operation(movement.DepthToSpace(source.options(tflite.DepthToSpaceOptions).BlockSize()))


@builtin("SPACE_TO_DEPTH")
def _space_to_depth(source: SourceOperator) -> Operation:
    return source.operation(movement.SpaceToDepth(source.options(tflite.SpaceToDepthOptions).BlockSize()))


@builtin("RANGE")
def _range(source: SourceOperator) -> Operation:
    require_one_type(source.input(0), source.input(1), source.input(2), source.output())
    return source.operation(construction.Range(), start=0, limit=1, delta=2)
