"""Damaged .tflite files, for the fuzzer and for its seeded stand-in."""

import numpy as np

from nnloop.device import RunControl
from nnloop.device.lowering import evaluate, specialize
from nnloop.protocol import ErrorStatus, Model, NNLoopError

from .litert import pack, schema, unpack

_SMALL = 2**16
"""Models whose tensors all have fewer elements than this are also run."""
_EDGES = (0, 1, -1, 2, 3, 4, 5, 7, -2, -3, 127, -128, 255, 2**15, 2**30, 2**31 - 1, -(2**31))
_SCALES = (0.0, -1.0, 1e-45, 1e-20, 1e20, 3e38, np.inf, np.nan, 1.0)


def check_any_file(content):
    """Read, specialise and run a file, any of which may refuse it, but only for a reason. Tell whether it ran."""
    try:
        model = Model.from_tflite(content)
        specialised = specialize(model)
        tensors = [tensor for subgraph in specialised.subgraphs for tensor in subgraph.tensors]
        if any(abs(tensor.size) > _SMALL for tensor in tensors):
            return False
        given = (specialised.main.tensors[index] for index in specialised.main.inputs)
        inputs = [np.ones(np.abs(tensor.shape).astype(int), tensor.dtype) for tensor in given]
        evaluate(model, inputs, control=RunControl(loop_timeout=0.02))
    except NNLoopError as error:
        if error.status is ErrorStatus.GENERAL_FAILURE:  # another exception in disguise
            raise
        return False
    return True


def with_damaged_bytes(rng, content):
    damaged = np.frombuffer(content, np.uint8).copy()
    places = rng.integers(8, len(damaged), rng.integers(1, 4))
    damaged[places] = rng.choice([0, 1, 2, 4, 127, 128, 255, *rng.integers(0, 256, 4)], len(places))
    return damaged.tobytes()


def with_damaged_fields(rng, content):
    """A well-formed flatbuffer that says something wrong, which reaches deeper than damaged bytes often do."""
    model = unpack(content)
    for _ in range(rng.integers(1, 3)):
        subgraph = _pick(rng, model.subgraphs)
        _pick(rng, _DAMAGES)(rng, model, subgraph, _pick(rng, subgraph.tensors))
    try:
        return pack(model)
    except TypeError:  # the value does not fit its field
        return content


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _edited(rng, values, choices):
    values = [] if values is None else np.asarray(values).tolist()
    at = rng.integers(len(values) + 1)
    return values[:at] + [_pick(rng, choices)] * (rng.random() < 0.8) + values[at + (rng.random() < 0.8) :]


def _shape(rng, model, subgraph, tensor):
    tensor.shape, tensor.shapeSignature = _edited(rng, tensor.shape, _EDGES), None


def _type(rng, model, subgraph, tensor):
    before, after = tensor.type, int(rng.integers(18))
    for each in subgraph.tensors if rng.random() < 0.5 else [tensor]:
        each.type = after if each.type == before else each.type


def _quantization(rng, model, subgraph, tensor):
    stored = tensor.quantization = tensor.quantization or schema.QuantizationParametersT()
    if rng.random() < 0.7:
        stored.scale = _edited(rng, stored.scale, _SCALES)
    else:
        stored.zeroPoint = _edited(rng, stored.zeroPoint, _EDGES)


def _constant(rng, model, subgraph, tensor):
    buffer = _pick(rng, model.buffers)
    if buffer.data is not None and len(buffer.data) >= 4:
        buffer.data = np.array(buffer.data)
        words = buffer.data[: len(buffer.data) // 4 * 4].view(np.int32)
        words[rng.integers(len(words))] = _pick(rng, _EDGES)


def _operands(rng, model, subgraph, tensor):
    if subgraph.operators:
        operator, side = _pick(rng, subgraph.operators), _pick(rng, ("inputs", "inputs", "outputs"))
        setattr(operator, side, _edited(rng, getattr(operator, side), range(-1, len(subgraph.tensors))))


def _option(rng, model, subgraph, tensor):
    options = subgraph.operators and _pick(rng, subgraph.operators).builtinOptions
    numbers = [name for name, value in vars(options).items() if isinstance(value, int | float)] if options else []
    if numbers:
        name = _pick(rng, numbers)
        setattr(options, name, _pick(rng, _SCALES if isinstance(getattr(options, name), float) else _EDGES))


def _operator(rng, model, subgraph, tensor):
    code = _pick(rng, model.operatorCodes)
    code.builtinCode, code.deprecatedBuiltinCode = int(rng.integers(162)), 0


_DAMAGES = (_shape, _shape, _type, _quantization, _constant, _operands, _option, _option, _operator)
