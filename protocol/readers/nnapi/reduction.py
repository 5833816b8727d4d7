"""Reductions along axes."""

from ...operations import reduction
from .call import Call, reads
from .operands import BOOL, BOOL8, FLOAT, I32, INT, QUANT8

_REDUCTIONS = {
    "MEAN": (reduction.Mean, FLOAT | QUANT8),
    "REDUCE_ALL": (reduction.ReduceAll, BOOL8),
    "REDUCE_ANY": (reduction.ReduceAny, BOOL8),
    "REDUCE_MAX": (reduction.ReduceMax, FLOAT | QUANT8),
    "REDUCE_MIN": (reduction.ReduceMin, FLOAT | QUANT8),
    "REDUCE_PROD": (reduction.ReduceProd, FLOAT),
    "REDUCE_SUM": (reduction.Sum, FLOAT),
}
_SEARCHES = {"ARGMAX": reduction.ArgMax, "ARGMIN": reduction.ArgMin}


@reads(*_REDUCTIONS)
def _reduction(op: Call) -> None:
    kind, types = _REDUCTIONS[op.name]
    op.expect(types, I32, INT if kind is reduction.Mean else BOOL, max_rank=4)
    op.keeps_quantization()
    zero_wins = kind is reduction.ReduceProd or None
    op.emit(kind, op[0], axes=op[1], keep_dims=op[2], scalar_as_vector=True, zero_wins=zero_wins)


@reads(*_SEARCHES)
def _search(op: Call) -> None:
    op.expect(FLOAT | I32 | QUANT8, INT, outputs=(I32,))
    op.emit(_SEARCHES[op.name], op[0], axis=op[1], scalar_as_vector=True)
