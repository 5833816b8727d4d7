"""Reductions along axes."""

import tflite

from ...graph import Operation
from ...operations import reduction
from .registry import builtin
from .source import SourceOperator

_REDUCTIONS = {
    "MEAN": reduction.Mean,
    "SUM": reduction.Sum,
    "REDUCE_PROD": reduction.ReduceProd,
    "REDUCE_MAX": reduction.ReduceMax,
    "REDUCE_MIN": reduction.ReduceMin,
    "REDUCE_ALL": reduction.ReduceAll,
    "REDUCE_ANY": reduction.ReduceAny,
}


@builtin(*_REDUCTIONS)
def _reduction(source: SourceOperator) -> Operation:
    return source.operation(
        _REDUCTIONS[source.name](keep_dims=source.options(tflite.ReducerOptions).KeepDims()), axes=1
    )


@builtin("ARG_MAX", "ARG_MIN")
def _search(source: SourceOperator) -> Operation:
    return source.operation(reduction.ArgMax() if source.name == "ARG_MAX" else reduction.ArgMin(), axis=1)


@builtin("CUMSUM")
def _cumsum(source: SourceOperator) -> Operation:
    options = source.options(tflite.CumsumOptions)
    return source.operation(reduction.Cumsum(exclusive=options.Exclusive(), reverse=options.Reverse()), axis=1)
