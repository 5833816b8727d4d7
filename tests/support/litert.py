"""Generating .tflite files, and holding nnloop to LiteRT's reference kernels on them.

One operator:

    assert_operator_matches(
        "ADD", [Input(x, Quantization(0.5, 3)), Constant(y, Quantization(0.25))], Output("int8", Quantization(1.0)),
        schema.AddOptionsT(fusedActivationFunction=1),
    )

Several, or several subgraphs:

    graph = Graph()
    total = graph.apply("ADD", [Input(x), Constant(y)], Output("float32"))
    graph.outputs = [graph.apply("ABS", [total], Output("float32"))]
    assert_matches_litert(tflite_file(graph), graph.values)
"""

import os
import zlib
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from attrs import frozen

from nnloop.device import CompileOptions
from nnloop.device.lowering import evaluate
from nnloop.protocol import Model, Quantization

from .compared import COMPARED

__all__ = [
    "Constant",
    "Graph",
    "Input",
    "Output",
    "Quantization",
    "assert_close",
    "assert_gives",
    "assert_matches_litert",
    "assert_operator_matches",
    "litert",
    "one_operator",
    "pack",
    "random_array",
    "random_quantization",
    "run_litert",
    "schema",
    "tflite_file",
    "unpack",
]


@frozen(eq=False)
class Input:
    """A model input, with the value that the test gives it."""

    value: np.ndarray
    quantization: Quantization | None = None
    signature: tuple[int, ...] | None = None
    name: str = ""


@frozen(eq=False)
class Constant:
    value: np.ndarray
    quantization: Quantization | None = None


@frozen
class Output:
    """An operator's result. Both runtimes infer its shape, so it seldom needs one."""

    dtype: object
    quantization: Quantization | None = None
    shape: tuple[int, ...] = ()
    name: str = ""


class Graph:
    """One subgraph. Tensors are indexes; `tensors[index]` is the schema object, for fields that have no argument."""

    def __init__(self):
        self.tensors, self.inputs, self.outputs, self.operators = [], [], [], []
        self.values = []
        """The value of each input."""
        self.data = {}

    def tensor(self, dtype, shape=(), quantization=None, name="", **fields):
        """`dtype` is numpy's, or a name in the schema such as "resource"; `fields` are those of `schema.TensorT`."""
        type_name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
        tensor = schema.TensorT(
            shape=list(shape),
            type=getattr(schema.TensorType, type_name.upper()),
            name=name or f"tensor_{len(self.tensors)}",
            **fields,
        )
        if quantization is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=list(quantization.scales),
                zeroPoint=np.broadcast_to(quantization.zero_points, len(quantization.scales)).tolist(),
                quantizedDimension=quantization.axis or 0,
            )
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add(self, operand):
        """The index for an Input, a Constant, an Output, a bare array (a constant), an index or None (omitted)."""
        if operand is None or type(operand) is int:
            return -1 if operand is None else operand
        if isinstance(operand, Output):
            return self.tensor(operand.dtype, operand.shape, operand.quantization, operand.name)
        if not isinstance(operand, Input | Constant):
            operand = Constant(operand)
        value = np.asarray(operand.value)
        if isinstance(operand, Constant):
            index = self.tensor(value.dtype, value.shape, operand.quantization)
            self.data[index] = value.tobytes()
            return index
        index = self.tensor(
            value.dtype, value.shape, operand.quantization, operand.name, shapeSignature=operand.signature
        )
        self.inputs.append(index)
        self.values.append(value)
        return index

    def apply(self, name, inputs, outputs, options=None, *, intermediates=(), version=1):
        """Add an operator; give its output, or a list if `outputs` is one.

        `options` is a `schema.…OptionsT`, or the bytes of a custom operator. Any name that is no builtin is custom.
        """
        several = isinstance(outputs, list | tuple)
        operator = schema.OperatorT(
            inputs=[self.add(operand) for operand in inputs],
            outputs=[self.add(operand) for operand in (outputs if several else [outputs])],
            intermediates=[self.add(operand) for operand in intermediates] or None,
        )
        if isinstance(options, bytes | bytearray):
            operator.customOptions = list(options)
        elif options is not None:
            table = type(options).__name__.removesuffix("T")
            if hasattr(schema.BuiltinOptions, table):
                operator.builtinOptionsType, operator.builtinOptions = getattr(schema.BuiltinOptions, table), options
            else:
                operator.builtinOptions2Type, operator.builtinOptions2 = getattr(schema.BuiltinOptions2, table), options
        self.operators.append((name, version, operator))
        return operator.outputs if several else operator.outputs[0]


def tflite_file(*graphs, signatures=None):
    """The file's bytes. `signatures` maps a key to (subgraph, {input name: tensor}, {output name: tensor})."""
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[])
    codes = {}
    for graph in graphs:
        for index, data in graph.data.items():
            graph.tensors[index].buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=np.frombuffer(data, np.uint8)))
        for name, version, operator in graph.operators:
            operator.opcodeIndex = codes.setdefault((name, version), len(codes))
        operators = [operator for *_, operator in graph.operators]
        model.subgraphs.append(schema.SubGraphT(graph.tensors, graph.inputs, graph.outputs, operators))
    for name, version in codes:
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
    for key, (subgraph, *sides) in (signatures or {}).items():
        inputs, outputs = ([schema.TensorMapT(name, tensor) for name, tensor in side.items()] for side in sides)
        model.signatureDefs.append(
            schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey=key, subgraphIndex=subgraph)
        )
    return pack(model)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(content):
    """A file as a `schema.ModelT`, to edit and `pack` again."""
    return schema.ModelT.InitFromPackedBuf(content, 0)


def one_operator(name, inputs, outputs, options=None, **details):
    """The file and the input values of a model with one operator. The arguments are those of `Graph.apply`."""
    graph = Graph()
    graph.outputs = graph.apply(
        name, inputs, outputs if isinstance(outputs, list | tuple) else [outputs], options, **details
    )
    return tflite_file(graph), graph.values


def litert(content, **settings):
    """An interpreter on LiteRT's reference kernels."""
    return Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, **settings)


def run_litert(content, inputs):
    """LiteRT's outputs. `content` may be an interpreter, which keeps its state from one call to the next."""
    interpreter = litert(content) if isinstance(content, bytes) else content
    details = interpreter.get_input_details()
    for detail, value in zip(details, inputs, strict=True):
        if tuple(detail["shape"]) != np.shape(value):
            interpreter.resize_tensor_input(detail["index"], np.shape(value))
    interpreter.allocate_tensors()
    for detail, value in zip(details, inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_close(actual, expected, tolerance=1e-5, label=""):
    """Same type and shape; integers bit for bit; floats to `tolerance` of the largest finite expected value."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind in "fc":
        largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * largest, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)


def assert_matches_litert(content, inputs, tolerance=1e-5, oracle=None):
    """Compare the reference and the kernels with LiteRT; give LiteRT's outputs.

    `oracle` is an equivalent file, or another interpreter, for LiteRT to run where it has no kernel for `content`.
    """
    return assert_gives(content, inputs, run_litert(oracle or content, inputs), tolerance)


def assert_gives(content, inputs, expected, tolerance=1e-5):
    """As `assert_matches_litert`, for outputs that LiteRT has already given."""
    model = Model.from_tflite(content)
    for mode in ("never", "always"):
        outputs = evaluate(model, inputs, CompileOptions(compile=mode))
        for index, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
            assert_close(actual, wanted, tolerance, f"output {index} with compile={mode!r}")
    COMPARED.update(operators_in(content))
    if corpus := os.environ.get("NNLOOP_FUZZ_CORPUS"):
        Path(corpus).mkdir(exist_ok=True)
        Path(corpus, f"{zlib.crc32(content):08x}").write_bytes(content)
    return expected


def assert_operator_matches(name, inputs, outputs, options=None, tolerance=1e-5, **details):
    return assert_matches_litert(*one_operator(name, inputs, outputs, options, **details), tolerance)


_BUILTIN_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}


def operators_in(content):
    """Each operator in a file, as "NAME", and as "NAME type" for the type of each of its operands."""
    model = unpack(content)
    for subgraph in model.subgraphs:
        for operator in subgraph.operators or ():
            code = model.operatorCodes[operator.opcodeIndex]
            name = code.customCode.decode() if code.customCode else _BUILTIN_NAMES[code.builtinCode]
            operands = [index for index in (*operator.inputs, *operator.outputs) if index >= 0]
            yield from (f"{name} {_TYPE_NAMES[subgraph.tensors[index].type]}" for index in operands)
            yield name


def random_array(rng, dtype, shape):
    """Integers over their whole range (int32 and wider: within 1000), or standard normal floats."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(rng.standard_normal(shape), dtype)
    if dtype.kind == "c":
        return np.asarray(rng.standard_normal(shape) + 1j * rng.standard_normal(shape), dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    info = np.iinfo(dtype)
    low, high = (info.min, info.max) if dtype.itemsize <= 2 else (max(info.min, -1000), 1000)
    return np.asarray(rng.integers(low, high, shape, endpoint=True), dtype)


def random_quantization(rng, dtype, span=8.0):
    """A quantisation covering about `span` real units; None unless `dtype` is uint8, int8 or int16.

    One scale in four is a power of two, which makes rounding ties. int16 is symmetric, as LiteRT requires.
    """
    dtype = np.dtype(dtype)
    if dtype.name not in ("uint8", "int8", "int16"):
        return None
    scale = span * 2.0 ** rng.uniform(-1, 1) / 2 ** (8 * dtype.itemsize)
    if rng.random() < 0.25:
        scale = 2.0 ** round(np.log2(scale))
    return Quantization(scale, 0 if dtype == np.int16 else random_array(rng, dtype, ()))
