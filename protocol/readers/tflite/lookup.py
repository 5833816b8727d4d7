"""TFLite's operators that select elements by index, key or order."""

import tflite

from ...graph import Operation
from ...operations import lookup
from .movement import plain, with_indexes
from .registry import builtin
from .source import SourceOperator

plain("GATHER_ND", "EMBEDDING_LOOKUP", "HASHTABLE_LOOKUP", "WHERE", "UNIQUE", "SEGMENT_SUM")
plain(*(f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN")), segments=2)
plain("SCATTER_ND", shape=2)
plain("SPARSE_TO_DENSE", shape=1)
plain("TOPK_V2", k=1)


@builtin("GATHER")
def _gather(source: SourceOperator) -> Operation:
    options = source.options(tflite.GatherOptions)
    return source.operation(lookup.Gather(options.Axis(), options.BatchDims()))


@builtin("ONE_HOT")
def _one_hot(source: SourceOperator) -> Operation:
    return with_indexes(source, lookup.OneHot(axis=source.options(tflite.OneHotOptions).Axis()), depth=1)


@builtin("LSH_PROJECTION")
def _lsh_projection(source: SourceOperator) -> Operation:
    mode = source.options(tflite.LSHProjectionOptions).Type()
    sparse = mode == tflite.LSHProjectionType.SPARSE
    return source.operation(lookup.LshProjection(lookup.LshProjection.SPARSE_WITH_OFFSET if sparse else mode))


@builtin("BUCKETIZE")
def _bucketize(source: SourceOperator) -> Operation:
    options = source.options(tflite.BucketizeOptions)
    return source.operation(lookup.Bucketize(options.BoundariesAsNumpy() if options.BoundariesLength() else ()))


@builtin("MULTINOMIAL")
def _multinomial(source: SourceOperator) -> Operation:
    options = source.options(tflite.RandomOptions)
    return with_indexes(source, lookup.RandomMultinomial(seeds=(options.Seed(), options.Seed2())), samples=1)
