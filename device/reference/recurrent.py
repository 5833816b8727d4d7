"""Plain recurrent layers and SVDF, and the walk through time that the LSTM shares."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...protocol.graph import Activation, Array, Node, Tensor
from ...protocol.operations.recurrent import Recurrent, Rnn, Svdf, UnidirectionalSequenceRnn
from ..gil import share_gil
from .fixed_point import saturate
from .registry import reference
from .stored import centred, store, widened
from .weighted import quantize_rows

Memory = TypeVar("Memory")
Product = Callable[[Array], Array]


def sigmoid(values: Array) -> Array:
    return 1 / (1 + np.exp(-values))


def activate(activation: Activation, values: Array) -> Array:
    if activation is Activation.TANH:
        return np.tanh(values)
    return sigmoid(values) if activation is Activation.SIGMOID else np.clip(values, *activation.limits)


def real_weights(tensor: Tensor, values: Array) -> Array:
    return widened(values) if tensor.is_float else values.view(np.int8) * np.float32(tensor.scale)


def real_product(tensor: Tensor, weights: Array, asymmetric: bool) -> Product:
    """Multiplication of float rows by the transposed weights. For 8-bit weights, each row is quantised first."""
    if tensor.is_float:
        matrix = widened(weights).T
        return lambda rows: rows * matrix if matrix.ndim == 1 else rows @ matrix
    exact = weights.view(np.int8).astype(np.float64).T

    def hybrid(rows: Array) -> Array:
        steps, scales = quantize_rows(rows, asymmetric)
        return (steps @ exact).astype(np.float32) * (scales * np.float32(tensor.scale))

    return hybrid


def integer_product(weights: Array) -> Product:
    matrix = weights.astype(np.float64).T  # exact, and much faster than numpy's integer product
    return lambda rows: (rows @ matrix).astype(np.int64)


def through_time(
    node: Node[Recurrent],
    x: Array,
    aux: Array | None,
    memory: Memory,
    step: Callable[[Array, Any, Memory], tuple[Array, Memory]],
) -> tuple[Array, Memory]:
    """Call `step(x, aux, memory) -> (y, memory)` for each time, and give the sequence of y and the last memory."""

    def by_time(sequence: Array) -> Array:
        view = sequence[None] if x.ndim == 2 else sequence if node.kind.time_major else sequence.swapaxes(0, 1)
        return view[::-1] if node.kind.backward else view

    y = np.empty(node.output.shape, node.output.dtype)
    for time, row in enumerate(by_time(widened(x)) if y.size else ()):
        share_gil()
        by_time(y)[time], memory = step(row, None if aux is None else widened(by_time(aux)[time]), memory)
    return y, memory


@reference(Rnn, UnidirectionalSequenceRnn)
def rnn(node: Node[Rnn], *given: Array | None) -> tuple[Array, Array]:
    inputs: list[Any] = [*given, None, None]
    x, _, _, bias, state, aux, aux_weights = inputs[:7]
    x, aux = node.kind.sources(x, aux, aux_weights)
    products = {
        position: real_product(node.inputs[position], inputs[position], node.kind.asymmetric_inputs)
        for position in ((1, 2) if aux is None else (1, 2, 6))
    }

    def step(row: Array, aux_row: Array | None, hidden: Array) -> tuple[Array, Array]:
        total = bias + products[1](row)
        if aux_row is not None:
            total += products[6](aux_row)
        hidden = activate(node.kind.activation, total + products[2](hidden))
        return hidden, hidden

    return through_time(node, x, aux, widened(state), step)


@reference(Svdf)
def svdf(node: Node[Svdf], x: Array, features: Array, times: Array, bias: Array | None, state: Array) -> list[Array]:
    kind, (batch, units) = node.kind, node.output.shape

    def filtered(latest: Array, weights: Array) -> tuple[Array, Array]:
        past = state.reshape(batch, *times.shape)
        memory = np.concatenate([past[..., :-1] if kind.stores_shifted else past[..., 1:], latest[..., None]], axis=-1)
        total = (memory * weights).sum(axis=-1).reshape(batch, units, kind.rank).sum(axis=-1)
        if kind.stores_shifted:
            memory = np.pad(memory[..., 1:], ((0, 0), (0, 0), (0, 1)))
        return total if bias is None else total + bias, memory.reshape(state.shape)

    if node.input.is_float:
        latest = real_product(node.inputs[1], features, kind.asymmetric_inputs)(widened(x))
        total, memory = filtered(latest, real_weights(node.inputs[2], times))
        return [activate(kind.activation, total), memory]
    to_state, to_output = kind.multipliers(node)
    total, memory = filtered(saturate(to_state(integer_product(features)(centred(node.input, x))), 16), times)
    return [store(node.output, to_output(total)), memory]
