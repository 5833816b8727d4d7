"""The LSTM. The cell is written once, over an arithmetic that is real (float and hybrid) or integer."""

import functools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.graph.quantized import rescale, rounding_shift
from ...protocol.operations.lstm import BasicLstm, Lstm, LstmOperands, UnidirectionalSequenceLstm
from . import fixed_point
from .binary import truncating_divide
from .fixed_point import multiply, saturate
from .recurrent import Product, activate, integer_product, real_product, real_weights, sigmoid, through_time
from .registry import reference
from .stored import centred, store, widened

_ONE = 32767
"""The nearest that a gate of 16 bits gets to 1."""


@functools.cache
def sigmoid_table() -> Array:
    """The gates' sigmoid of every int16 with three integer bits, indexed by its bits as uint16 or by its value."""
    return fixed_point.logistic(np.arange(1 << 16).astype(np.int16), 3).astype(np.int16)


@functools.cache
def tanh_table(integer_bits: int) -> Array:
    """As `sigmoid_table`."""
    return fixed_point.tanh(np.arange(1 << 16).astype(np.int16), integer_bits).astype(np.int16)


class _Cell(ABC):
    one: float

    def __init__(self, node: Node[Lstm], arrays: LstmOperands[Array]) -> None:
        self.kind = node.kind
        self.tensors: Any = node.kind.tensors(node)
        self.arrays = arrays

    def step(self, x: Array, aux: Array | None, memory: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        hidden, cell = memory
        forget = self.gate("forget", x, aux, hidden, cell)
        admit = self.gate("input", x, aux, hidden, cell) if "input" in self.arrays.gates else self.one - forget
        cell = self.next_cell(forget, cell, admit, self.gate("cell", x, aux, hidden, cell))
        hidden = self.next_hidden(self.gate("output", x, aux, hidden, cell), cell)
        return hidden, (hidden, cell)

    @abstractmethod
    def gate(self, name: str, x: Array, aux: Array | None, hidden: Array, cell: Array) -> Array: ...

    @abstractmethod
    def next_cell(self, forget: Array, cell: Array, admit: Array, candidate: Array) -> Array: ...

    @abstractmethod
    def next_hidden(self, output_gate: Array, cell: Array) -> Array: ...


def _clipped(values: Array, limit: float) -> Array:
    return np.clip(values, -limit, limit) if limit > 0 else values


class _RealCell(_Cell):
    one = 1

    def __init__(self, node: Node[Lstm], arrays: LstmOperands[Array]) -> None:
        super().__init__(node, arrays)
        self.products: dict[tuple[str, str], Product] = {
            (name, role): real_product(getattr(self.tensors.gates[name], role), weights, self.kind.asymmetric_inputs)
            for name, gate in arrays.gates.items()
            for role in ("weights", "recurrent", "aux_weights")
            if (weights := getattr(gate, role)) is not None
        }
        self.project = None
        if arrays.projection is not None:
            self.project = real_product(self.tensors.projection, arrays.projection, self.kind.asymmetric_inputs)

    def gate(self, name: str, x: Array, aux: Array | None, hidden: Array, cell: Array) -> Array:
        gate = self.arrays.gates[name]
        total = self.products[name, "weights"](x) + (gate.bias if gate.norm is None else 0)
        if aux is not None:
            total += self.products[name, "aux_weights"](aux)
        total += self.products[name, "recurrent"](hidden)
        if gate.peephole is not None:
            total += real_weights(self.tensors.gates[name].peephole, gate.peephole) * cell
        if gate.norm is not None:
            deviation = np.sqrt(total.var(axis=-1, keepdims=True) + 1e-8)
            total = (total - total.mean(axis=-1, keepdims=True)) / deviation * gate.norm + gate.bias
        return activate(self.kind.activation, total) if name == "cell" else sigmoid(total)

    def next_cell(self, forget: Array, cell: Array, admit: Array, candidate: Array) -> Array:
        return _clipped(forget * cell + admit * candidate, self.kind.cell_clip)

    def next_hidden(self, output_gate: Array, cell: Array) -> Array:
        hidden = output_gate * activate(self.kind.activation, cell)
        if self.project is None:
            return hidden
        bias = self.arrays.projection_bias
        return _clipped(self.project(hidden) + (0 if bias is None else bias), self.kind.projection_clip)


class _IntegerCell(_Cell):
    """Gates have 15 fractional bits. Like LiteRT, it uses tanh whatever activation the model names."""

    one = _ONE

    def __init__(self, node: Node[Lstm], arrays: LstmOperands[Array]) -> None:
        super().__init__(node, arrays)
        self.scaling = node.kind.scaling(node)
        self.products = {
            name: (integer_product(gate.weights), integer_product(gate.recurrent))
            for name, gate in arrays.gates.items()
        }
        self.project = None if arrays.projection is None else integer_product(arrays.projection)

    def gate(self, name: str, x: Array, aux: Array | None, hidden: Array, cell: Array) -> Array:
        gate, scaling, (of_x, of_hidden) = self.arrays.gates[name], self.scaling.gates[name], self.products[name]
        total = saturate(scaling.input(of_x(centred(self.tensors.x, x)) + (gate.bias if gate.norm is None else 0)), 16)
        total = saturate(total + scaling.recurrent(of_hidden(centred(self.tensors.hidden, hidden))), 16)
        if gate.peephole is not None and scaling.peephole:
            total = saturate(total + scaling.peephole(gate.peephole * cell.astype(np.int64)), 16)
        if gate.norm is not None and scaling.norm:
            weighted = (_normalised(total, scaling.least_variance) * gate.norm + gate.bias).astype(np.int32)
            total = saturate(scaling.norm(rounding_shift(weighted.astype(np.int64), 10)), 16)
        return (tanh_table(3) if name == "cell" else sigmoid_table())[total].astype(np.int64)

    def next_cell(self, forget: Array, cell: Array, admit: Array, candidate: Array) -> Array:
        added = rounding_shift(admit * candidate, 30 + self.scaling.cell_exponent)
        return _clipped(saturate(rounding_shift(forget * cell, 15) + added, 16), self.scaling.cell_clip)

    def next_hidden(self, output_gate: Array, cell: Array) -> Array:
        scaling, bias = self.scaling, self.arrays.projection_bias
        squashed = tanh_table(15 + scaling.cell_exponent)[cell]
        hidden = saturate(scaling.hidden(output_gate * squashed) + scaling.hidden_zero_point, 8)
        if self.project is None or scaling.projection is None:
            return hidden
        total = self.project(hidden - scaling.hidden_zero_point) + (0 if bias is None else bias)
        return _clipped(store(self.tensors.hidden, scaling.projection(total)), scaling.projection_clip)


def _normalised(rows: Array, least_variance: int) -> Array:
    """Each row less its mean and over its deviation, with ten fractional bits. Divisions truncate, as C's do."""
    count = rows.shape[-1]
    mean = truncating_divide(rows.sum(axis=-1, keepdims=True) << 10, count)
    mean_square = (rows * rows).sum(axis=-1, keepdims=True) * ((1 << 20) // count)
    variance = truncating_divide(mean_square - mean * mean, 1 << 20)
    return rescale((rows << 10) - mean, *fixed_point.inverse_sqrt(np.where(variance < 1, least_variance, variance)))


@reference(Lstm, UnidirectionalSequenceLstm)
def lstm(node: Node[Lstm], *inputs: Array | None) -> list[Array]:
    arrays = node.kind.operands(inputs)
    cell = (_RealCell if node.input.is_float else _IntegerCell)(node, arrays)
    batch = node.kind.batch(cell.tensors.x, None)
    hidden_state = widened(arrays.hidden).reshape(batch, node.output.shape[-1])
    cell_state = widened(arrays.cell).reshape(batch, arrays.gates["forget"].bias.size)
    y, states = through_time(node, arrays.x, arrays.aux, (hidden_state, cell_state), cell.step)
    shaped = [state.reshape(tensor.shape) for state, tensor in zip(states, node.outputs[1:], strict=False)]
    return [y, *shaped, *(np.zeros(scratch.shape) for scratch in node.outputs[3:])]


@reference(BasicLstm)
def basic_lstm(node: Node[BasicLstm], x: Array, hidden: Array, weights: Array, bias: Array, cell: Array) -> list[Array]:
    joined = np.concatenate([x, hidden], axis=1)
    if node.input.is_float:
        gates = joined @ weights.T + bias
        admit, candidate, forget, output = np.split(gates, 4, axis=1)
        cell = sigmoid(admit) * np.tanh(candidate) + sigmoid(forget) * cell
        hidden = sigmoid(output) * np.tanh(cell)
    else:
        total = integer_product(centred(node.inputs[2], weights))(centred(node.input, joined)) + bias
        mantissa, exponent = node.kind.multiplier(node)
        total, shift = rescale(total, mantissa, max(exponent, 0)), max(-exponent, 0)
        gates = saturate(
            (total + (1 << shift >> 1)) >> shift if node.kind.ties_up else rounding_shift(total, shift), 16
        )
        admit, _, forget, output = np.split(sigmoid_table()[gates], 4, axis=1)
        candidate = tanh_table(3)[np.split(gates, 4, axis=1)[1]]
        cell = saturate(rounding_shift(multiply(admit, candidate, 16), 4) + multiply(forget, cell, 16), 16)
        hidden = store(node.output, rounding_shift(multiply(output, tanh_table(3)[saturate(2 * cell, 16)], 16), 8))
    return [hidden, cell, joined, gates][: len(node.outputs)]
