"""Branches, loops, composites and users' operators."""

import tflite

from ...graph import Operation
from ...operations.control import Composite, Custom, If, While
from ...status import require
from .registry import ANY_CUSTOM, builtin, custom
from .source import SourceOperator


@builtin("IF")
def _if(source: SourceOperator) -> Operation:
    options = source.options(tflite.IfOptions)
    return source.operation(If(options.ThenSubgraphIndex(), options.ElseSubgraphIndex()))


@builtin("WHILE")
def _while(source: SourceOperator) -> Operation:
    options = source.options(tflite.WhileOptions)
    inputs, outputs = len(source.inputs), len(source.outputs)
    require(inputs == outputs, f"expected an output for each of the {inputs} inputs, got {outputs}")
    return source.operation(While(options.CondSubgraphIndex(), options.BodySubgraphIndex()))


@builtin("STABLEHLO_COMPOSITE")
def _composite(source: SourceOperator) -> Operation:
    return source.operation(Composite(source.options(tflite.StableHLOCompositeOptions).DecompositionSubgraphIndex()))


@custom(ANY_CUSTOM)
def _custom(source: SourceOperator) -> Operation:
    return source.operation(Custom(source.name, source.custom_options))
