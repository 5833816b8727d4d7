"""NNAPI's data-movement operations."""

from typing import Any

from ...graph import KINDS, UNKNOWN
from ...operations import construction, movement
from ...operations.checks import require_shape
from ...status import require
from .call import Call, reads
from .operands import ANY_TENSOR, BOOL, F16, F32, FLOAT, I32, INT, OPTIONAL, QUANT8, REAL, SAME, Operand, Type

NUMBERS = FLOAT | QUANT8 | I32


def _moves(op: Call, *inputs: Type, counts: tuple[int, ...] = (), max_rank: int | None = None) -> None:
    op.expect(*inputs, counts=counts, max_rank=max_rank)
    op.keeps_quantization()


def _require_shape(operand: Operand, shape: tuple[int, ...], role: str) -> None:
    """Check a parameter's declared shape, which is lost when it becomes an attribute."""
    if not operand.omitted:
        require_shape(operand.tensor, shape, role)


def _require_not_negative(axis: Operand) -> None:
    if axis.tensor.is_constant:
        require((axis.tensor.value >= 0).all(), f"the axis cannot be negative, got {axis.tensor.value}")


@reads("RESHAPE")
def _reshape(op: Call) -> None:
    _moves(op, NUMBERS, I32, max_rank=4)
    op.emit(movement.Reshape, op[0], shape=op[1])


@reads("SQUEEZE")
def _squeeze(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, I32 | OPTIONAL, max_rank=4)
    _require_shape(op[1], (UNKNOWN,), "axes")
    op.emit(movement.Squeeze, op[0], axes=op[1], at_least_1d=True)


@reads("EXPAND_DIMS")
def _expand_dims(op: Call) -> None:
    _moves(op, NUMBERS, INT)
    op.emit(movement.ExpandDims, op[0], axis=op[1])


@reads("TRANSPOSE")
def _transpose(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, I32 | OPTIONAL, max_rank=4)
    _require_shape(op[1], (UNKNOWN,), "permutation")
    op.emit(movement.Transpose, op[0], permutation=op[1])


@reads("CONCATENATION")
def _concatenation(op: Call) -> None:
    op.expect(FLOAT | QUANT8, *[SAME] * (len(op) - 2), INT)
    rank = max(operand.tensor.rank for operand in op.inputs)
    require(rank <= 4, f"the inputs must have rank 4 or less, got {rank}")
    _require_not_negative(op[-1])
    op.emit(movement.Concatenation, *op.inputs[:-1], axis=op[-1])


@reads("PACK")
def _pack(op: Call) -> None:
    op.expect(INT, NUMBERS, *[SAME] * (len(op) - 2), main=1)
    for position in range(1, len(op)):
        op.keeps_quantization(position)
    _require_not_negative(op[0])
    op.emit(movement.Pack, *op.inputs[1:], axis=op[0])


@reads("SPLIT")
def _split(op: Call) -> None:
    op.expect(NUMBERS, INT, INT, outputs=[SAME] * max(len(op.outputs), 1))
    for position in range(len(op.outputs)):
        op.keeps_quantization(output=position)
    op.emit(movement.Split, op[0], axis=op[1], count=op[2])


@reads("REVERSE")
def _reverse(op: Call) -> None:
    _moves(op, NUMBERS, I32, max_rank=8)
    _require_shape(op[1], (1,), "axis")
    _require_not_negative(op[1])
    op.emit(movement.ReverseV2, op[0], axes=op[1])


@reads("TILE")
def _tile(op: Call) -> None:
    _moves(op, NUMBERS, I32)
    op.emit(movement.Tile, op[0], multiples=op[1])


@reads("SLICE")
def _slice(op: Call) -> None:
    _moves(op, NUMBERS, I32, I32)
    op.emit(movement.Slice, op[0], begin=op[1], size=op[2])


@reads("STRIDED_SLICE")
def _strided_slice(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, I32, I32, I32, INT, INT, INT, max_rank=4)
    names = ("begin", "end", "strides", "begin_mask", "end_mask", "shrink_axis_mask")
    attributes: dict[str, Any] = dict(zip(names, op.inputs[1:], strict=True))
    op.emit(movement.StridedSlice, op[0], strict=True, at_least_1d=True, **attributes)


@reads("PAD")
def _pad(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, I32, max_rank=4)
    _require_shape(op[1], (UNKNOWN, 2), "paddings")
    op.emit(movement.Pad, op[0], paddings=op[1])


@reads("PAD_V2")
def _pad_v2(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, I32, REAL if op[0].type in FLOAT else INT, max_rank=4)
    _require_shape(op[1], (UNKNOWN, 2), "paddings")
    op.emit(movement.PadV2, op[0], paddings=op[1], value=op[2])


@reads("MIRROR_PAD")
def _mirror_pad(op: Call) -> None:
    _moves(op, NUMBERS, I32, INT)
    _require_shape(op[1], (UNKNOWN, 2), "paddings")
    op.emit(movement.MirrorPad, op[0], paddings=op[1], mode=op[2])


@reads("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _depth_and_space(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, INT, BOOL, counts=(2, 3))
    op.emit(KINDS[op.name], op[0], block_size=op[1], nchw=op.get(2))


@reads("SPACE_TO_BATCH_ND")
def _space_to_batch(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, I32, I32, BOOL, counts=(3, 4))
    _require_shape(op[0], (UNKNOWN,) * 4, "input")
    _require_shape(op[1], (2,), "block")
    _require_shape(op[2], (2, 2), "paddings")
    op.emit(movement.SpaceToBatchNd, op[0], block=op[1], paddings=op[2], nchw=op.get(3))


@reads("BATCH_TO_SPACE_ND")
def _batch_to_space(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, I32, BOOL, counts=(2, 3))
    _require_shape(op[0], (UNKNOWN,) * 4, "input")
    _require_shape(op[1], (2,), "block")
    op.emit(movement.BatchToSpaceNd, op[0], block=op[1], nchw=op.get(2))


@reads("CHANNEL_SHUFFLE")
def _channel_shuffle(op: Call) -> None:
    _moves(op, FLOAT | QUANT8, INT, INT, max_rank=4)
    op.emit(movement.ChannelShuffle, op[0], groups=op[1], axis=op[2])


@reads("FILL")
def _fill(op: Call) -> None:
    output = {Type.FLOAT32: F32, Type.FLOAT16: F16}.get(op[1].type, I32)
    op.expect(I32, Type.FLOAT32 | Type.FLOAT16 | INT, outputs=[output])
    _require_shape(op[0], (UNKNOWN,), "shape")
    op.emit(construction.Fill, op[1], shape=op[0])


@reads("RANK")
def _rank(op: Call) -> None:
    op.expect(ANY_TENSOR, outputs=[INT])
    op.emit(construction.Rank, op[0])
