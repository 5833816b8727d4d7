"""The rule for the LSTM in its common forms, float, hybrid and integer, which follows `reference.lstm`.

One product gives every step's input terms for all gates. Each step is then the recurrent product and two element-wise
tasks, and all steps share their code.
"""

from collections.abc import Callable

import numpy as np

from ....protocol.graph import Activation, Array, Node
from ....protocol.operations.lstm import Lstm
from ...reference.lstm import sigmoid_table, tanh_table
from .. import functions
from ..arithmetic import rescale, rescaler, rounding_shift
from ..expressions import UNLIMITED
from ..ir import Value
from ..kernel import Kernel
from ..kernels.elementwise import Elementwise
from ..views import View, stored_offset, stored_zero
from .context import Lowering, look_up
from .hybrid import contract_hybrid
from .matrix import multiply_rows
from .rules import lowers
from .sums import Sums

_MOST_STEPS = 2048
_INT16 = (-32768, 32767)


def _is_common(node: Node[Lstm]) -> bool:
    lstm = node.kind.tensors(node)
    if lstm.aux or lstm.projection or len(node.outputs) != 3 or "input" not in lstm.gates:
        return False
    kind = lstm.gates["forget"].weights.dtype
    plain = all(
        not (gate.peephole or gate.norm)
        and all(tensor.is_constant for tensor in gate[:3])
        and gate.weights.dtype == gate.recurrent.dtype == kind
        and gate.recurrent.rank == 2
        for gate in lstm.gates.values()
    )
    steps = node.input.size // node.input.shape[-1] // node.kind.batch(lstm.x, None)
    return (
        plain
        and kind != np.uint8
        and steps <= _MOST_STEPS
        and (node.kind.activation is Activation.TANH or not node.input.is_float)
    )


class _RealCell:
    gate_limits = hidden_limits = UNLIMITED

    def __init__(self, node: Node[Lstm]) -> None:
        self._node, clip = node, node.kind.cell_clip
        self.cell_limits = (-clip, clip) if clip > 0 else UNLIMITED

    def multiply(self, lowering: Lowering, role: str, rows: View, weights: Array, bias: Array) -> View:
        def contract(rows: View, sums: Sums) -> View:
            return multiply_rows(lowering, rows, weights, sums)

        if weights.dtype.kind == "f":
            return contract(rows, Sums(np.float32, bias, View.constant(0, np.float32)))
        gates = self._node.kind.tensors(self._node).gates.values()
        scales = np.repeat(
            [(gate.weights if role == "input" else gate.recurrent).scale for gate in gates], len(bias) // 4
        )
        return contract_hybrid(
            lowering, rows, contract, scales, View.constant(bias), asymmetric=self._node.kind.asymmetric_inputs
        )

    def next_cell(self, kernel: Kernel, admit: Value, forget: Value, candidate: Value, cell: Value) -> Value:
        return functions.logistic(forget) * cell + functions.logistic(admit) * functions.tanh(candidate)

    def next_hidden(self, kernel: Kernel, gate: Value, cell: Value) -> Value:
        return functions.logistic(gate) * functions.tanh(cell)


class _IntegerCell:
    gate_limits = _INT16
    hidden_limits = (0, 255)

    def __init__(self, node: Node[Lstm]) -> None:
        self._node, self._scaling = node, node.kind.scaling(node)
        clip = self._scaling.cell_clip
        self.cell_limits = (-clip, clip) if clip > 0 else _INT16
        tables = sigmoid_table(), tanh_table(3), tanh_table(15 + self._scaling.cell_exponent)
        self._sigmoid, self._tanh, self._cell_tanh = map(View.constant, tables)

    def multiply(self, lowering: Lowering, role: str, rows: View, weights: Array, bias: Array) -> View:
        lstm = self._node.kind.tensors(self._node)
        zero = stored_zero(lstm.x if role == "input" else lstm.hidden)
        multipliers = np.repeat([getattr(gate, role) for gate in self._scaling.gates.values()], len(bias) // 4, axis=0)
        limits = _INT16 if role == "input" else (-(2**16), 2**16)
        sums = Sums(np.int32, bias, View.constant(zero, np.uint8), zero, lambda part: rescaler(*multipliers.T), limits)
        return multiply_rows(lowering, rows, weights, sums)

    def next_cell(self, kernel: Kernel, admit: Value, forget: Value, candidate: Value, cell: Value) -> Value:
        added = look_up(kernel, self._sigmoid, admit) * look_up(kernel, self._tanh, candidate)
        kept = look_up(kernel, self._sigmoid, forget) * cell
        return rounding_shift(kept, 15) + rounding_shift(added, 30 + self._scaling.cell_exponent)

    def next_hidden(self, kernel: Kernel, gate: Value, cell: Value) -> Value:
        product = look_up(kernel, self._sigmoid, gate) * look_up(kernel, self._cell_tanh, cell)
        return rescale(
            kernel, product, self._scaling.hidden, self._scaling.hidden_zero_point + stored_offset(self._node.output)
        )


@lowers(Lstm, when=_is_common)
def _lstm(lowering: Lowering, node: Node[Lstm]) -> list[View]:
    kind, lstm = node.kind, node.kind.tensors(node)
    arithmetic = _RealCell(node) if node.input.is_float else _IntegerCell(node)
    by_role = zip(*((gate.weights, gate.recurrent, gate.bias) for gate in lstm.gates.values()), strict=True)
    weights, recurrent, bias = (np.concatenate([tensor.value for tensor in tensors]) for tensors in by_role)
    batch, units, depth = kind.batch(lstm.x, None), len(bias) // 4, lstm.x.shape[-1]
    steps = lstm.x.size // depth // batch
    by_time: Callable[[View], View] = (
        (lambda view: view.reshaped(steps, batch, view.shape[-1]))
        if kind.time_major
        else (lambda view: view.reshaped(batch, steps, view.shape[-1]).transpose(1, 0, 2))
    )

    rows = lowering.reshape(lowering.view(lstm.x), steps * batch, depth)
    from_input = by_time(arithmetic.multiply(lowering, "input", rows, weights, bias))
    hidden, cell = (lowering.reshape(lowering.view(state), batch, units) for state in (lstm.hidden, lstm.cell))
    output = View.empty(node.output.dtype, node.output.shape)
    for step in range(steps)[:: -1 if kind.backward else 1]:
        terms = (
            arithmetic.multiply(lowering, "recurrent", hidden, recurrent, np.zeros_like(bias)),
            from_input.at(0, step),
        )
        gates = lowering.map(from_input.dtype, lambda kernel, a, b: a + b, *terms, limits=arithmetic.gate_limits)
        admit, forget, candidate, emit = (gates.slice(1, n * units, (n + 1) * units) for n in range(4))
        cell = lowering.map(
            cell.dtype, arithmetic.next_cell, admit, forget, candidate, cell, limits=arithmetic.cell_limits
        )
        hidden = lowering.map(hidden.dtype, arithmetic.next_hidden, emit, cell, limits=arithmetic.hidden_limits)
        lowering.add(Elementwise.copy(hidden, by_time(output).at(0, step)))
    return [output, hidden.reshaped(*lstm.hidden.shape), cell.reshaped(*lstm.cell.shape)]
