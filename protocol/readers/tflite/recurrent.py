"""The recurrent operators. Each updates variable tensors in place; here it yields their next values."""

from collections.abc import Iterable, Sequence
from typing import Any

import tflite
from attrs import evolve

from ...graph import Kind, Operation, Tensor
from ...operations.lstm import BasicLstm, Lstm, UnidirectionalSequenceLstm
from ...operations.movement import Concatenation
from ...operations.recurrent import Recurrent, Rnn, Svdf, UnidirectionalSequenceRnn
from ...status import require
from .registry import builtin
from .source import SourceOperator, fused_activation, unshaped
from .variables import Update

_NONE = 1 << 30
"""A position past every operator's inputs, which therefore reads as omitted."""


def _add_like(source: SourceOperator, like: Tensor) -> int:
    return source.subgraph.add(unshaped(like, f"{like.name}/next"))


def _layer(
    source: SourceOperator, kind: Kind, inputs: Iterable[int], states: Sequence[int], y: int | None = None
) -> list[Operation]:
    """The layer, then an update of the state at each of the positions `states`."""
    if y is None:
        require(len(source.outputs) == 1, f"expected 1 output, got {len(source.outputs)}")
        y = source.outputs[0]
    following = [_add_like(source, source.input(position)) for position in states]
    layer = evolve(source.operation(kind, inputs), outputs=(y, *following))
    return [layer] + [
        Operation(Update(), (source.inputs[position], value), (), index=source.index)
        for position, value in zip(states, following, strict=True)
    ]


def _both_ways(
    source: SourceOperator, kind: Recurrent, layers: Sequence[tuple[Sequence[int], Sequence[int]]], merge: bool
) -> list[Operation]:
    count = 1 if merge else 2
    require(len(source.outputs) == count, f"expected {count} outputs, got {len(source.outputs)}")
    ys = tuple(_add_like(source, source.output()) for _ in layers) if merge else source.outputs
    operations = [
        operation
        for side, (inputs, states) in enumerate(layers)
        for operation in _layer(source, evolve(kind, backward=bool(side)), inputs, states, ys[side])
    ]
    if merge:
        operations.append(evolve(source.operation(Concatenation(axis=2)), inputs=ys))
    return operations


def _shared(options: Any) -> dict[str, Any]:
    activation = fused_activation(options.FusedActivationFunction())
    return {"activation": activation, "asymmetric_inputs": options.AsymmetricQuantizeInputs()}


def _lstm_options(source: SourceOperator, options: Any) -> dict[str, Any]:
    attributes = _shared(options) | {"cell_clip": options.CellClip(), "projection_clip": options.ProjClip()}
    if source.input().is_float:
        return attributes
    inner = source.intermediates
    require(len(inner) == 5, f"expected an integer LSTM with 16-bit gates and 5 intermediate tensors, got {len(inner)}")
    return attributes | {
        "gate_scales": [tensor.scale for tensor in inner[:4]],
        "hidden_scale": inner[4].scale,
        "hidden_zero_point": inner[4].zero_point,
    }


@builtin("RNN")
def _rnn(source: SourceOperator) -> list[Operation]:
    return _layer(source, Rnn(**_shared(source.options(tflite.RNNOptions))), range(5), [4])


@builtin("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(source: SourceOperator) -> list[Operation]:
    options = source.options(tflite.SequenceRNNOptions)
    return _layer(source, UnidirectionalSequenceRnn(time_major=options.TimeMajor(), **_shared(options)), range(5), [4])


@builtin("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(source: SourceOperator) -> list[Operation]:
    options = source.options(tflite.BidirectionalSequenceRNNOptions)
    kind = UnidirectionalSequenceRnn(time_major=options.TimeMajor(), **_shared(options))
    layers = ([0, 1, 2, 3, 4, 9, 10], [4]), ([0, 5, 6, 7, 8, 9, 11], [8])
    return _both_ways(source, kind, layers, options.MergeOutputs())


@builtin("SVDF")
def _svdf(source: SourceOperator) -> list[Operation]:
    options = source.options(tflite.SVDFOptions)
    return _layer(source, Svdf(rank=options.Rank(), **_shared(options)), range(5), [4])


@builtin("LSTM")
def _lstm(source: SourceOperator) -> list[Operation]:
    options = source.options(tflite.LSTMOptions)
    if options.KernelType() == tflite.LSTMKernelType.BASIC:
        require(len(source.inputs) == 5 and len(source.outputs) == 4, "the basic kernel has 5 inputs and 4 outputs")
        pairs = zip((source.inputs[1], source.inputs[4]), source.outputs, strict=False)
        return [source.operation(BasicLstm()), *(Operation(Update(), pair, (), index=source.index) for pair in pairs)]
    return _layer(source, Lstm(**_lstm_options(source, options)), range(24), [18, 19])


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(source: SourceOperator) -> list[Operation]:
    options = source.options(tflite.UnidirectionalSequenceLSTMOptions)
    kind = UnidirectionalSequenceLstm(time_major=options.TimeMajor(), **_lstm_options(source, options))
    return _layer(source, kind, range(24), [18, 19])


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(source: SourceOperator) -> list[Operation]:
    options = source.options(tflite.BidirectionalSequenceLSTMOptions)
    kind = UnidirectionalSequenceLstm(time_major=options.TimeMajor(), **_lstm_options(source, options))
    layers = (
        ([0, *range(1, 18), 35, 36, *[_NONE] * 4, 39, *range(40, 44)], [35, 36]),
        ([0, *range(18, 35), 37, 38, *[_NONE] * 4, 39, *range(44, 48)], [37, 38]),
    )
    return _both_ways(source, kind, layers, options.MergeOutputs())
