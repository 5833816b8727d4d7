"""Writing NNAPI models as maps, for what the vectors do not hold.

mapping, inputs = one_operation("RESHAPE", [given(x), constant([3, -1])], [result("TENSOR_FLOAT32")])
"""

import numpy as np

from nnloop.device.lowering import evaluate
from nnloop.protocol import Model

_NAMES = {"float32": "FLOAT32", "float16": "FLOAT16", "int32": "INT32", "uint8": "QUANT8_ASYMM"}


def operand(type_name, dimensions, lifetime, **fields):
    return {
        "type": type_name,
        "dimensions": list(dimensions),
        "scale": 0.0,
        "zero_point": 0,
        "lifetime": lifetime,
    } | fields


def _described(value, lifetime, fields):
    """A Python number is a scalar operand. Python's floats and integers become 32 bits wide."""
    array = np.asarray(value)
    array = array.astype({"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype))
    name = _NAMES.get(array.dtype.name, "BOOL8" if array.ndim else "BOOL")
    return operand(f"TENSOR_{name}" if array.ndim else name, array.shape, lifetime) | fields, array


def constant(value, **fields):
    described, array = _described(value, "CONSTANT_COPY", fields)
    return {"data": array.tobytes()} | described


def given(value, **fields):
    """A model input, with the value that the request gives it."""
    described, array = _described(value, "SUBGRAPH_INPUT", fields)
    return {"value": array} | described


def omitted(type_name):
    return operand(type_name, [0], "NO_VALUE")


def result(type_name="TENSOR_FLOAT32", dimensions=(), **fields):
    return operand(type_name, dimensions, "SUBGRAPH_OUTPUT", **fields)


def one_operation(name, inputs, outputs):
    """The model's map, and the request's inputs. An input that is no map is a constant."""
    operands = [dict(each) if isinstance(each, dict) else constant(each) for each in (*inputs, *outputs)]
    reads, writes = list(range(len(inputs))), list(range(len(inputs), len(operands)))
    sources = [index for index in reads if "value" in operands[index]]
    operations = [{"type": name, "inputs": reads, "outputs": writes}]
    subgraph = {"operands": operands, "operations": operations, "inputs": sources, "outputs": list(writes)}
    return {"relaxed": False, "subgraphs": [subgraph]}, [operands[index].pop("value") for index in sources]


def run(name, inputs, outputs=None):
    mapping, values = one_operation(name, inputs, outputs or [result()])
    return evaluate(Model.from_nnapi(mapping), values)
