"""The recurrent operations. A bidirectional one becomes a forward and a backward layer."""

from collections.abc import Sequence
from typing import Any

from ...graph import Kind
from ...operations.lstm import BasicLstm, Lstm, UnidirectionalSequenceLstm
from ...operations.movement import Concatenation
from ...operations.recurrent import Rnn, Svdf, UnidirectionalSequenceRnn
from ...status import require
from .call import Call, reads
from .operands import BOOL, FLOAT, I32, INT, OPTIONAL, QS8, QU8, REAL, S8, S16, SAME, Operand, Type

_MAYBE = SAME | OPTIONAL


def _lstm_weights(matrix: Type, peephole: Type, bias: Type) -> list[Type]:
    """The 17 operands from the input gate's weights to the projection bias."""

    def gates(type_: Type) -> list[Type]:
        return [type_ | OPTIONAL, type_, type_, type_]

    return [*gates(matrix) * 2, *[peephole | OPTIONAL] * 3, *gates(bias), matrix | OPTIONAL, bias | OPTIONAL]


_FLOAT_WEIGHTS = _lstm_weights(SAME, SAME, SAME)
_FLOAT_LSTM = (FLOAT, *_FLOAT_WEIGHTS, SAME, SAME, INT, REAL, REAL)


def _require_rank(op: Call, rank: int) -> None:
    x = op[0].tensor
    require(x.rank == rank or not x.ranked, f"input 0 must have rank {rank}, got {x.rank}")


def _or_unused(op: Call, outputs: Sequence[Operand], count: int) -> list[Operand]:
    return [*outputs, *(op.temporary(op[0]) for _ in range(count - len(outputs)))]


def _lstm_options(op: Call, position: int) -> dict[str, Any]:
    return {"activation": op[position], "cell_clip": op[position + 1], "projection_clip": op[position + 2]}


@reads("RNN")
def _rnn(op: Call) -> None:
    op.expect(FLOAT, SAME, SAME, SAME, SAME, INT, outputs=(SAME, SAME))
    _require_rank(op, 2)
    op.emit(Rnn, *op.inputs[:5], outputs=op.outputs[::-1], activation=op[5])


@reads("UNIDIRECTIONAL_SEQUENCE_RNN")
def _sequence_rnn(op: Call) -> None:
    op.expect(FLOAT, SAME, SAME, SAME, SAME, INT, INT, outputs=(SAME, SAME), output_counts=(1, 2))
    _require_rank(op, 3)
    outputs = _or_unused(op, op.outputs, 2)
    op.emit(UnidirectionalSequenceRnn, *op.inputs[:5], outputs=outputs, activation=op[5], time_major=op[6])


@reads("BIDIRECTIONAL_SEQUENCE_RNN")
def _bidirectional_rnn(op: Call) -> None:
    op.expect(FLOAT, *[SAME] * 8, *[_MAYBE] * 3, INT, BOOL, BOOL, outputs=[SAME] * 4, output_counts=(1, 2, 3, 4))
    layers = [op[0], *op.inputs[1:5], op[9], op[10]], [op[0], *op.inputs[5:9], op[9], op[11]]
    _both_ways(op, UnidirectionalSequenceRnn, layers, 1, merge=op[14], activation=op[12], time_major=op[13])


@reads("SVDF")
def _svdf(op: Call) -> None:
    op.expect(FLOAT, SAME, SAME, _MAYBE, SAME, INT, INT, outputs=(SAME, SAME))
    op.emit(Svdf, *op.inputs[:5], outputs=op.outputs[::-1], rank=op[5], activation=op[6], stores_shifted=True)


@reads("LSTM")
def _lstm(op: Call) -> None:
    op.expect(*_FLOAT_LSTM, *[_MAYBE] * 4, counts=(23, 27), outputs=[SAME] * 4)
    _require_rank(op, 2)
    scratch, hidden, cell, y = op.outputs
    op.emit(Lstm, *op.inputs[:20], *op.inputs[23:], outputs=(y, hidden, cell, scratch), **_lstm_options(op, 20))


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _sequence_lstm(op: Call) -> None:
    op.expect(*_FLOAT_LSTM, BOOL, *[_MAYBE] * 4, outputs=[SAME] * 3, output_counts=(1, 3))
    _require_rank(op, 3)
    inputs, outputs = (*op.inputs[:20], *op.inputs[24:]), _or_unused(op, op.outputs, 3)
    op.emit(UnidirectionalSequenceLstm, *inputs, outputs=outputs, time_major=op[23], **_lstm_options(op, 20))


@reads("BIDIRECTIONAL_SEQUENCE_LSTM")
def _bidirectional_lstm(op: Call) -> None:
    tensors = (FLOAT, *_FLOAT_WEIGHTS * 2, *[SAME] * 4, *[_MAYBE] * 9)
    op.expect(*tensors, INT, REAL, REAL, BOOL, BOOL, *[_MAYBE] * 8, outputs=[SAME] * 6, output_counts=(1, 2, 5, 6))
    given = op.inputs
    layers = (
        [op[0], *given[1:18], *given[35:37], *given[53:57], op[39], *given[40:44]],
        [op[0], *given[18:35], *given[37:39], *given[57:61], op[39], *given[44:48]],
    )
    _both_ways(op, UnidirectionalSequenceLstm, layers, 2, merge=op[51], time_major=op[52], **_lstm_options(op, 48))


def _both_ways(
    op: Call, kind: type[Kind], layers: Sequence[Sequence[Operand]], state_count: int, merge: Operand, **options: Any
) -> None:
    _require_rank(op, 3)
    merged = len(op.outputs) % 2 == 1
    if merge.tensor.is_constant:
        require(merged == merge.tensor.value, f"with merge_outputs {not merged}, {len(op.outputs)} outputs are wrong")
    ys = _or_unused(op, () if merged else op.outputs[:2], 2)
    states = _or_unused(op, op.outputs[2 - merged :], 2 * state_count)
    for side, inputs in enumerate(layers):
        outputs = (ys[side], *states[side * state_count : (side + 1) * state_count])
        op.emit(kind, *inputs, outputs=outputs, backward=bool(side), **options)
    if merged:
        op.emit(Concatenation, *ys, outputs=op.outputs[:1], axis=2)


@reads("QUANTIZED_LSTM")
def _quantized_lstm(op: Call) -> None:
    tensors = (QS8, *_lstm_weights(S8, S16, I32), QS8, S16, *[S16 | OPTIONAL] * 4)
    op.expect(*tensors, *[REAL] * 6, INT, REAL, outputs=(QS8, S16, QS8))
    _require_rank(op, 2)
    for source, result in ((18, 0), (19, 1), (18, 2)):
        op.keeps_quantization(source, result)
    hidden, cell, y = op.outputs
    op.emit(
        Lstm,
        *op.inputs[:24],
        outputs=(y, hidden, cell),
        cell_clip=op[24],
        projection_clip=op[25],
        gate_scales=tuple(op.inputs[26:30]),
        hidden_zero_point=op[30],
        hidden_scale=op[31],
    )


@reads("QUANTIZED_16BIT_LSTM")
def _quantized_16bit_lstm(op: Call) -> None:
    op.expect(QU8, *[QU8] * 8, *[I32] * 4, S16, QU8, outputs=(S16, QU8))

    def joined(parts: Sequence[Operand], axis: int) -> Operand:
        require(
            all(part.tensor.quantization == parts[0].tensor.quantization for part in parts),
            f"the gates must share one scale and zero point, got scales {[part.tensor.scale for part in parts]}",
        )
        whole = op.temporary(parts[0])
        op.emit(Concatenation, *parts, outputs=[whole], axis=axis)
        return whole

    order = (0, 2, 1, 3)  # NNAPI lists the forget gate before the cell gate
    # Android joins the recurrent weights first although it joins x first, and its vectors depend on that.
    weights = joined([joined([op[5 + gate], op[1 + gate]], axis=1) for gate in order], axis=0)
    bias = joined([op[9 + gate] for gate in order], axis=0)
    op.emit(BasicLstm, op[0], op[14], weights, bias, op[13], outputs=op.outputs[::-1], ties_up=False)
