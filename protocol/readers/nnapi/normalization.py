"""Softmax and the normalisations."""

from ...operations import normalization
from ...operations.typed import require_unit_range
from ...status import require
from .call import Call, reads
from .operands import BOOL, FLOAT, INT, QUANT8, REAL


@reads("SOFTMAX")
def _softmax(op: Call) -> None:
    op.expect(FLOAT | QUANT8, REAL, INT, counts=(2, 3), max_rank=4)
    require_unit_range(op.outputs[0].tensor)
    if op[1].tensor.is_constant:
        require(op[1].tensor.value > 0, f"beta must be positive, got {op[1].tensor.value}")
    op.emit(normalization.Softmax, op[0], beta=op[1], axis=op.get(2))


@reads("LOG_SOFTMAX")
def _log_softmax(op: Call) -> None:
    op.expect(FLOAT, REAL, INT)
    op.emit(normalization.LogSoftmax, op[0], beta=op[1], axis=op[2])


@reads("L2_NORMALIZATION")
def _l2_normalization(op: Call) -> None:
    op.expect(FLOAT | QUANT8, INT, counts=(1, 2), max_rank=4)
    op.emit(normalization.L2Normalization, op[0], axis=op.get(1))


@reads("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(op: Call) -> None:
    op.expect(FLOAT, INT, REAL, REAL, REAL, INT, counts=(5, 6), max_rank=4)
    kind = normalization.LocalResponseNormalization
    op.emit(kind, op[0], radius=op[1], bias=op[2], alpha=op[3], beta=op[4], axis=op.get(5))


@reads("INSTANCE_NORMALIZATION")
def _instance_normalization(op: Call) -> None:
    op.expect(FLOAT, REAL, REAL, REAL, BOOL)
    op.emit(normalization.InstanceNormalization, op[0], gamma=op[1], beta=op[2], epsilon=op[3], nchw=op[4])
