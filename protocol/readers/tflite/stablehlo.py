"""The StableHLO operators that converters leave in a file, and the two builtins made for them.

A scatter or window names a subgraph that combines two values. It is replaced here by the one operation that it holds.
"""

from typing import Any

import tflite
from attrs import evolve, frozen

from ...graph import Kind, Operation, blaming
from ...limits import MAX_RANK, within
from ...operations import binary, stablehlo
from ...status import invalid, require
from .registry import builtin, rewrite
from .source import ModelDraft, SourceOperator, SubgraphDraft

_ELEMENTWISE = {
    "STABLEHLO_ADD": binary.Add,
    "STABLEHLO_MULTIPLY": binary.Mul,
    "STABLEHLO_MAXIMUM": binary.Maximum,
    "STABLEHLO_MINIMUM": binary.Minimum,
    "STABLEHLO_AND": binary.LogicalAnd,
    "STABLEHLO_OR": binary.LogicalOr,
}
_FUNCTIONS = tflite.ReduceWindowFunction
_REDUCE_FUNCTIONS = {
    _FUNCTIONS.ADD: binary.Add,
    _FUNCTIONS.MUL: binary.Mul,
    _FUNCTIONS.MAXIMUM: binary.Maximum,
    _FUNCTIONS.MINIMUM: binary.Minimum,
    _FUNCTIONS.ALL: binary.LogicalAnd,
    _FUNCTIONS.ANY: binary.LogicalOr,
}


@frozen
class _AwaitingCombiner(Kind):
    """Stands for an operation until every subgraph has been read."""

    name = ""
    kind: stablehlo.StablehloScatter | stablehlo.StablehloReduceWindow
    subgraph: int


def _vectors(options: Any, **fields: str) -> dict[str, Any]:
    lengths = {attribute: getattr(options, f"{field}Length")() for attribute, field in fields.items()}
    within(max(lengths.values()), 2 * MAX_RANK, "the length of a list of axes or sizes")
    return {attribute: list(map(getattr(options, fields[attribute]), range(n))) for attribute, n in lengths.items()}


@builtin(*_ELEMENTWISE)
def _elementwise(source: SourceOperator) -> Operation:
    return source.operation(_ELEMENTWISE[source.name]())


@builtin("DILATE")
def _dilate(source: SourceOperator) -> Operation:
    return source.operation(stablehlo.Dilate(), dilations=1)


@builtin("STABLEHLO_PAD")
def _pad(source: SourceOperator) -> Operation:
    attributes = _vectors(
        source.options(tflite.StablehloPadOptions),
        edge_padding_low="EdgePaddingLow",
        edge_padding_high="EdgePaddingHigh",
        interior_padding="InteriorPadding",
    )
    return source.operation(stablehlo.StablehloPad(**attributes))


@builtin("STABLEHLO_GATHER")
def _gather(source: SourceOperator) -> Operation:
    options = source.options(tflite.StablehloGatherOptions)
    attributes = _vectors(
        options,
        start_index_map="StartIndexMap",
        offset_dims="OffsetDims",
        collapsed_slice_dims="CollapsedSliceDims",
        slice_sizes="SliceSizes",
    )
    return source.operation(stablehlo.StablehloGather(index_vector_dim=options.IndexVectorDim(), **attributes))


@builtin("STABLEHLO_SCATTER")
def _scatter(source: SourceOperator) -> Operation:
    options = source.options(tflite.StablehloScatterOptions)
    attributes = _vectors(
        options,
        start_index_map="ScatterDimsToOperandDims",
        update_window_dims="UpdateWindowDims",
        inserted_window_dims="InsertedWindowDims",
    )
    kind = stablehlo.StablehloScatter(index_vector_dim=options.IndexVectorDim(), **attributes)
    return source.operation(_AwaitingCombiner(kind, options.UpdateComputationSubgraphIndex()))


@builtin("STABLEHLO_REDUCE_WINDOW")
def _reduce_window(source: SourceOperator) -> Operation:
    options = source.options(tflite.StablehloReduceWindowOptions)
    attributes = _vectors(
        options,
        window_dimensions="WindowDimensions",
        window_strides="WindowStrides",
        base_dilations="BaseDilations",
        window_dilations="WindowDilations",
        padding="Padding",
    )
    kind = stablehlo.StablehloReduceWindow(**attributes)
    return source.operation(_AwaitingCombiner(kind, options.BodySubgraphIndex()))


@builtin("REDUCE_WINDOW")
def _unpadded_reduce_window(source: SourceOperator) -> Operation:
    code = source.options(tflite.ReduceWindowOptions).ReduceFunction()
    require(code in _REDUCE_FUNCTIONS, f"the reduce function must have a code in 1..6, got {code}")
    kind = stablehlo.StablehloReduceWindow(combiner=_REDUCE_FUNCTIONS[code])
    return source.operation(kind, window_dimensions=2, window_strides=3, window_dilations=4)


@rewrite
def _resolve_combiners(draft: ModelDraft) -> None:
    for graph in draft.subgraphs:
        for position, operation in enumerate(graph.operations):
            waiting = operation.kind
            if isinstance(waiting, _AwaitingCombiner):
                with blaming(operation):
                    count = len(draft.subgraphs)
                    require(0 <= waiting.subgraph < count, f"it names subgraph {waiting.subgraph} of {count}")
                    may_replace = isinstance(waiting.kind, stablehlo.StablehloScatter)
                    combiner = _combiner(draft.subgraphs[waiting.subgraph], may_replace)
                graph.operations[position] = evolve(operation, kind=evolve(waiting.kind, combiner=combiner))


def _combiner(body: SubgraphDraft, may_replace: bool) -> type[Kind] | None:
    if may_replace and len(body.inputs) == 2 and body.outputs == body.inputs[1:]:
        return None
    if len(body.operations) == 1:
        (only,) = body.operations
        is_plain = type(only.kind) in stablehlo.COMBINERS and not getattr(only.kind, "activation", None)
        if is_plain and sorted(only.inputs) == sorted(body.inputs) and list(only.outputs) == body.outputs:
            return type(only.kind)
    names = ", ".join(combiner.name for combiner in stablehlo.COMBINERS)
    raise invalid(f"its subgraph must apply one of {names} to its two inputs, got {len(body.operations)} operations")
