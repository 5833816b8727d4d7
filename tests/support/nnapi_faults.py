"""Damaged NNAPI models, for the fuzzer and for its seeded stand-in. `pick(choices)` makes every decision."""

import copy
import math
import warnings

import numpy as np

from nnloop.device import CompileOptions, RunControl
from nnloop.device.lowering import evaluate, specialize
from nnloop.protocol import ErrorStatus, Model, NNLoopError
from nnloop.protocol.readers.nnapi import READERS
from nnloop.protocol.readers.nnapi.operands import DTYPES, Lifetime

from .vectors import FILES, arrays_of, load

_SMALL = 2**14
"""Models whose tensors all have fewer elements than this are also run."""
_INTEGERS = (0, 1, 2, 3, 4, 5, 7, -1, -2, -5, 127, 255, 2**15, 2**30, 2**31 - 1, -(2**31))
_SIZES = (0, 0, 1, 1, 2, 3, 4, 5, 8, 2**16, 2**31, 2**64)
_REALS = (0.0, -1.0, 1e-45, 1e-20, 2.0**-11, 0.125, 1.0, 1e4, 1e20, 3e38, math.inf, -math.inf, math.nan)
_JUNK = (
    None,
    True,
    -1,
    2**70,
    10**5000,
    1.5,
    math.nan,
    "",
    "ADD",
    b"",
    b"abc",
    [],
    [[]],
    [-1],
    [None],
    {},
    {"type": 1},
)
_ALLOWED = {ErrorStatus.INVALID_ARGUMENT, ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT}


def seed_cases():
    """A case for each signature of each operation."""
    chosen = {}
    for file in FILES:
        for case in load(file):
            main = case["model"]["subgraphs"][0]
            last = main["operations"][-1]
            types = tuple(main["operands"][index]["type"] for index in last["inputs"] + last["outputs"])
            if not case["expect_failure"]:
                chosen.setdefault((last["type"], types), case)
    return list(chosen.values())


def check_damaged(case, pick, compile="never"):
    """Damage a case, then read, specialise and run it, any of which may refuse it for a reason. Give the outputs."""
    mapping, inputs = copy.deepcopy(case["model"]), arrays_of(case, "inputs")
    if pick((True, False)):  # declared shapes would stop most damage early
        for subgraph in mapping["subgraphs"]:
            for operand in subgraph["operands"]:
                if operand["lifetime"] in ("TEMPORARY_VARIABLE", "SUBGRAPH_OUTPUT"):
                    operand["dimensions"] = []
    for _ in range(pick((0, 1, 1, 1, 2, 3))):
        subgraph = pick(mapping["subgraphs"])
        pick(_DAMAGES)(pick, subgraph, pick(subgraph["operands"]))
    if pick(range(8)) == 7:
        _put_junk(pick, mapping)
    try:
        with warnings.catch_warnings(action="error"):
            return _run(Model.from_nnapi(mapping), inputs, pick, compile)
    except NNLoopError as error:
        if error.status not in _ALLOWED and "loop" not in error.message:
            raise
        return None


def _run(model, inputs, pick, compile):
    specialize(model)
    declared = [model.main.tensors[index] for index in model.main.inputs]
    if any(abs(tensor.size) > _SMALL for tensor in declared):
        return None
    inputs = [_request_input(pick, tensor, value) for tensor, value in zip(declared, inputs, strict=False)]
    tensors = (tensor for subgraph in specialize(model, inputs).subgraphs for tensor in subgraph.tensors)
    if any(math.prod(max(size, 1) for size in tensor.shape) > _SMALL for tensor in tensors):
        return None
    return evaluate(model, inputs, CompileOptions(compile=compile), control=RunControl(loop_timeout=0.02))


def _request_input(pick, tensor, value):
    damage = pick(range(16))
    if value is None or damage == 15:
        return None
    shape = value.shape if not tensor.ranked else [pick((0, 1, 2, 3)) if size < 0 else size for size in tensor.shape]
    value = np.resize(value if value.dtype == tensor.dtype else np.ones(1, tensor.dtype), shape)
    return _with_edge_value(pick, value) if damage > 12 else value


def _with_edge_value(pick, values):
    values = values.copy()
    if values.size:
        with np.errstate(all="ignore"):
            edge = np.array(pick(_REALS if values.dtype.kind == "f" else _INTEGERS)).astype(values.dtype)
        values.reshape(-1)[pick(range(values.size))] = edge
    return values


def _edited(pick, values, choices):
    at = pick(range(len(values) + 1))
    return values[:at] + [pick(choices)] * pick((1, 1, 1, 0)) + values[at + pick((1, 1, 1, 0)) :]


def _refill(operand):
    """Keep a constant's data the length that its shape implies, so that the damage gets further."""
    length = math.prod(operand["dimensions"]) * DTYPES[operand["type"]].itemsize
    if operand.get("data") and length < 4 * _SMALL:
        operand["data"] = np.resize(np.frombuffer(operand["data"], np.uint8), length).tobytes()


def _shape(pick, subgraph, operand):
    tensors = [each for each in subgraph["operands"] if each["dimensions"]] or [operand]
    before = pick(tensors)["dimensions"]
    after = _edited(pick, before, _SIZES)
    for each in tensors if pick((True, False)) else [pick(tensors)]:
        if each["dimensions"] == before:
            each["dimensions"] = after
            _refill(each)


def _type(pick, subgraph, operand):
    before, after = operand["type"], pick(list(DTYPES))
    for each in subgraph["operands"] if pick((True, False)) else [operand]:
        if each["type"] == before:
            each.update(type=after, scale=0.125 * ("QUANT" in after), zero_point=0)
            _refill(each)


def _quantization(pick, subgraph, operand):
    key, choices = pick((("scale", _REALS), ("scale", _REALS), ("zero_point", _INTEGERS), ("channel_dim", _INTEGERS)))
    operand[key] = pick(choices)


def _constant(pick, subgraph, operand):
    operand = pick([each for each in subgraph["operands"] if each.get("data")] or [operand])
    dtype = DTYPES[operand["type"]]
    if operand.get("data") and len(operand["data"]) % dtype.itemsize == 0:
        operand["data"] = _with_edge_value(pick, np.frombuffer(operand["data"], dtype)).tobytes()


def _lifetime(pick, subgraph, operand):
    operand.update(lifetime=pick(["NO_VALUE"] * 6 + list(Lifetime.__members__)), data=None)
    subgraph["inputs"] = [index for index in subgraph["inputs"] if subgraph["operands"][index] is not operand]


def _operands(pick, subgraph, operand):
    operation, side = pick(subgraph["operations"]), pick(("inputs", "inputs", "outputs"))
    operation[side] = _edited(pick, operation[side], range(len(subgraph["operands"]) + 1))


def _operation(pick, subgraph, operand):
    pick(subgraph["operations"])["type"] = pick(sorted(READERS))


def _callee(pick, subgraph, operand):
    pick([each for each in subgraph["operands"] if "subgraph" in each] or [operand])["subgraph"] = pick(range(4))


def _put_junk(pick, holder):
    key = pick(list(holder) if isinstance(holder, dict) else range(len(holder)))
    if isinstance(holder[key], dict | list) and holder[key] and pick(range(6)):
        _put_junk(pick, holder[key])
    elif pick(range(6)):
        holder[key] = pick(_JUNK)
    else:
        del holder[key]


_DAMAGES = (*[_shape, _constant] * 4, _type, _quantization, _quantization, _lifetime, _operands, _operation, _callee)
