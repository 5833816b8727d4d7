"""The recurrent operators against LiteRT, over several steps so that their state counts too."""

import numpy as np
import pytest

from nnloop.device.lowering import specialize
from nnloop.protocol import Model, NNLoopError
from support.litert import Constant, Graph, Input, Output, Quantization, random_array, schema, tflite_file
from support.sequences import assert_steps_match_litert

ACTIVATIONS = (0, 1, 2, 3, 4, 4, 4)
REAL_FORMS = ["float", "hybrid", "hybrid-asymmetric", "hybrid-uint8"]


class Layer:
    """A graph with random sizes, and random operands in one numeric form."""

    def __init__(self, form, seed):
        self.rng = np.random.default_rng([seed, len(form)])
        self.form, self.graph = form, Graph()
        self.integer = form == "integer"
        self.batch, self.time, self.depth, self.units = (int(self.rng.choice([1, 2, 3, 17])) for _ in range(4))
        self.time_major = self.coin()
        self.shared = {
            "fusedActivationFunction": int(self.rng.choice(ACTIVATIONS)),
            "asymmetricQuantizeInputs": form == "hybrid-asymmetric",
        }

    def coin(self):
        return bool(self.rng.random() < 0.5)

    def quantization(self, span, zero_point=True):
        return Quantization(span / 256 * self.rng.uniform(0.7, 1.4), self.rng.integers(-30, 30) if zero_point else 0)

    def input(self, *shape):
        if self.integer:
            return self.graph.add(Input(random_array(self.rng, "int8", shape), self.quantization(4)))
        return self.graph.add(Input(random_array(self.rng, "float32", shape)))

    def sequence(self, depth):
        return self.input(*((self.time, self.batch) if self.time_major else (self.batch, self.time)), depth)

    def real(self, *shape):
        return random_array(self.rng, "float32", shape) / 4

    def weights(self, *shape):
        if self.form == "float":
            return self.real(*shape)
        values = self.rng.integers(-127, 128, shape).astype(np.int8)
        return Constant(values.view(np.uint8) if self.form == "hybrid-uint8" else values, self.quantization(1, False))

    def wide(self, scale, *shape):
        return Constant(random_array(self.rng, "int16", shape), Quantization(scale * self.rng.uniform(0.7, 1.4)))

    def bias(self, size):
        return random_array(self.rng, "int32", size) * 4 if self.integer else self.real(size)

    def state(self, size, dtype="float32", quantization=None):
        return self.graph.tensor(dtype, (self.batch, size), quantization, isVariable=True)

    def finish(self, name, inputs, outputs, options, **details):
        self.graph.outputs = self.graph.apply(name, inputs, outputs, options, **details)
        return tflite_file(self.graph)

    def check(self, *operator, **details):
        steps = [[random_array(self.rng, x.dtype, x.shape) for x in self.graph.values] for _ in range(3)]
        # In a hybrid layer, a last-bit difference can move a quantised state by a whole step.
        tolerance = 1e-4 if self.form == "float" else 2e-3
        return assert_steps_match_litert(self.finish(*operator, **details), steps, tolerance)


class LstmLayer(Layer):
    def __init__(self, form, seed):
        super().__init__(form, seed)
        self.coupled, self.peephole, self.projected, self.normed = (self.coin() for _ in range(4))
        # LiteRT's integer peephole runs over the projection's width, and so is right only if that is the cell's.
        self.width = (self.units + 1) // 2 if self.projected and not (self.integer and self.peephole) else self.units
        self.shared["fusedActivationFunction"] = self.shared["fusedActivationFunction"] or 4  # NONE reads stale memory
        self.shared |= {"cellClip": self.rng.choice([0, 0.7, 10]), "projClip": self.rng.choice([0, 0.3])}

    def gates(self, make, present=True, count=4):
        return [make() if present and (gate or not self.coupled) else None for gate in range(count)]

    def cell(self, depth):
        """The 17 operands from the input gate's weights to the projection bias."""
        units = self.units
        return [
            *self.gates(lambda: self.weights(units, depth)),
            *self.gates(lambda: self.weights(units, self.width)),
            *self.gates(lambda: self.wide(2**-15, units) if self.integer else self.weights(units), self.peephole, 3),
            *self.gates(lambda: self.bias(units)),
            self.weights(self.width, units) if self.projected else None,
            self.bias(self.width) if self.projected and self.coin() else None,
        ]

    def operator(self, sequence):
        x = self.sequence(self.depth) if sequence else self.input(self.batch, self.depth)
        if self.integer:
            hidden, cell = self.quantization(2), Quantization(2.0 ** self.rng.integers(-15, -8))
            states = [self.state(self.width, "int8", hidden), self.state(self.units, "int16", cell)]
            norms = self.gates(lambda: self.wide(2**-14, self.units), self.normed)
            inner = [Output("int16", Quantization(2**-12 * self.rng.uniform(0.5, 2))) for _ in range(4)]
            inner.append(Output("int8", self.quantization(2) if self.projected else hidden))
            output = Output("int8", hidden)
        else:
            states, inner, output = [self.state(self.width), self.state(self.units)], [], Output("float32")
            # Normalising two or three values magnifies rounding errors without bound.
            norms = self.gates(lambda: self.real(self.units), self.normed and self.units > 3)
        if sequence:
            name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
            options = schema.UnidirectionalSequenceLSTMOptionsT(timeMajor=self.time_major, **self.shared)
        else:
            name, options = "LSTM", schema.LSTMOptionsT(**self.shared)
        return (name, [x, *self.cell(self.depth), *states, *norms], [output], options), {"intermediates": inner}


@pytest.mark.parametrize("sequence", [False, True])
@pytest.mark.parametrize(
    ("form", "seed"), [(f, s) for f in REAL_FORMS for s in range(4)] + [("integer", s) for s in range(16)]
)
def test_lstm(form, seed, sequence):
    layer = LstmLayer(form, seed + 100 * sequence)
    operator, details = layer.operator(sequence)
    layer.check(*operator, **details)


@pytest.mark.parametrize("form", ["float", "hybrid"])
def test_lstm_with_diagonal_recurrent_weights(form):
    layer = LstmLayer(form, 0)
    layer.projected, layer.width = False, layer.units
    (name, inputs, outputs, options), _ = layer.operator(sequence=True)
    inputs[5:9] = layer.gates(lambda: layer.real(layer.units))
    options.diagonalRecurrentTensors = True
    layer.check(name, inputs, outputs, options)


@pytest.mark.parametrize("aux", ["none", "weighted", "for the backward layer"])
@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("form", REAL_FORMS[:3])
@pytest.mark.parametrize("cell", ["LSTM", "RNN"])
def test_bidirectional(cell, form, merge, aux):
    layer = LstmLayer(form, len(aux) + merge)
    # Where LiteRT is wrong: batch-major, it steps through a merged LSTM's state by the merged width, and gives a
    # backward RNN the forward input; time-major, it runs a hybrid RNN once for each step, and crashes on a batch.
    layer.time_major |= merge if cell == "LSTM" else aux == "for the backward layer"
    if cell == "RNN" and form != "float" and layer.time_major:
        layer.time = layer.batch = 1
    depth, units = layer.depth, layer.units
    x, second = layer.sequence(depth), None if aux == "none" else layer.sequence(depth)
    settings = layer.shared | {"mergeOutputs": merge, "timeMajor": layer.time_major}
    if cell == "LSTM":
        states = [layer.state(size) for size in (layer.width, units) * 2]
        extra = [w for _ in range(2) for w in layer.gates(lambda: layer.weights(units, depth), aux == "weighted")]
        inputs = [x, *layer.cell(depth), *layer.cell(depth), *states, second, *extra]
        options = schema.BidirectionalSequenceLSTMOptionsT(**settings)
    else:
        extra = [layer.weights(units, depth) if aux == "weighted" else None for _ in range(2)]
        inputs = [x, *rnn_cell(layer), *rnn_cell(layer), second, *extra]
        options = schema.BidirectionalSequenceRNNOptionsT(**{k: v for k, v in settings.items() if "Clip" not in k})
    layer.check(f"BIDIRECTIONAL_SEQUENCE_{cell}", inputs, [Output("float32")] * (2 - merge), options)


def rnn_cell(layer):
    units = layer.units
    return [layer.weights(units, layer.depth), layer.weights(units, units), layer.bias(units), layer.state(units)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", REAL_FORMS)
def test_rnn(form, seed):
    layer = Layer(form, seed)
    inputs = [layer.input(layer.batch, layer.depth), *rnn_cell(layer)]
    layer.check("RNN", inputs, [Output("float32")], schema.RNNOptionsT(**layer.shared))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", REAL_FORMS)
def test_sequence_rnn(form, seed):
    layer = Layer(form, seed)
    options = schema.SequenceRNNOptionsT(timeMajor=layer.time_major, **layer.shared)
    inputs = [layer.sequence(layer.depth), *rnn_cell(layer)]
    layer.check("UNIDIRECTIONAL_SEQUENCE_RNN", inputs, [Output("float32")], options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", [*REAL_FORMS, "integer"])
def test_svdf(form, seed):
    layer = Layer(form, seed)
    rank, memory = 1 + seed % 2, layer.time
    filters = rank * layer.units
    inputs = [layer.input(layer.batch, layer.depth), layer.weights(filters, layer.depth)]
    bias = layer.bias(layer.units) if layer.coin() else None
    if layer.integer:
        layer.shared["fusedActivationFunction"] = 1  # the only one that LiteRT accepts
        inputs += [
            layer.wide(2**-16, filters, memory),
            bias,
            layer.state(filters * memory, "int16", Quantization(3e-4)),
        ]
        output = Output("int8", layer.quantization(4))
    else:
        inputs += [layer.weights(filters, memory), bias, layer.state(filters * memory)]
        output = Output("float32")
    layer.check("SVDF", inputs, [output], schema.SVDFOptionsT(rank=rank, **layer.shared))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_basic_lstm(dtype, seed):
    layer = Layer("float", seed)
    rng, batch, units, joined = layer.rng, layer.batch, layer.units, layer.depth + layer.units
    wide, bias = ("int16", "int32") if dtype == "uint8" else (dtype, dtype)
    unit, cell, gates = (
        (Quantization(2**-7, 128), Quantization(2**-11), Quantization(2**-12)) if dtype == "uint8" else [None] * 3
    )
    inputs = [
        Input(random_array(rng, dtype, (batch, layer.depth)), unit),
        Input(random_array(rng, dtype, (batch, units)), unit),
        Constant(random_array(rng, dtype, (4 * units, joined)), unit and Quantization(0.01, 120)),
        Constant(random_array(rng, bias, 4 * units), unit and Quantization(0.01 / 128)),
        Input(random_array(rng, wide, (batch, units)), cell),
    ]
    outputs = [Output(dtype, unit), Output(wide, cell), Output(dtype, unit), Output(wide, gates)]
    content = layer.finish("LSTM", inputs, outputs, schema.LSTMOptionsT(4, kernelType=schema.LSTMKernelType.BASIC))
    assert_steps_match_litert(content, [layer.graph.values])


@pytest.mark.parametrize(
    ("position", "operand", "message"),
    [
        (2, None, "input 2 is required"),
        (3, np.zeros((2, 9), "float32"), r"cell gate's weights must have shape \[\d+, \d+\], got \[2, 9\]"),
        (12, None, "input gate's weights and bias go together"),
        (10, np.zeros(1, "float32"), "peepholes go together"),
        (14, np.zeros(1, "int32"), "cell gate's bias must be float32, not int32"),
        (17, np.zeros(1, "float32"), "projection bias needs projection weights"),
        (19, np.zeros((5, 7), "float32"), "cell state must have shape"),
    ],
)
def test_a_malformed_lstm_is_refused(position, operand, message):
    layer = LstmLayer("float", 0)
    layer.coupled = layer.peephole = layer.projected = False
    layer.width = layer.units
    (name, inputs, outputs, options), _ = layer.operator(sequence=True)
    inputs[position] = operand
    with pytest.raises(NNLoopError, match=rf"operation 0 \({name}\).*{message}"):
        specialize(Model.from_tflite(layer.finish(name, inputs, outputs, options)))
