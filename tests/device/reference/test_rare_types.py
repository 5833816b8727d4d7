"""The types that an operator's own tests leave out, mostly because LiteRT has no kernel for them.

Each model is written in float32, with values that the type holds exactly, and is then retyped. nnloop on the retyped
file must give LiteRT's float32 result in that type, and also LiteRT's result on the same file if it runs it.
"""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from support.control_flow import counting_loop, like, subgraph
from support.elementwise import cases, trials
from support.litert import (
    Graph,
    Input,
    Output,
    assert_gives,
    one_operator,
    pack,
    run_litert,
    schema,
    tflite_file,
    unpack,
)

EVERY_TYPE = "float16 uint8 int8 int16 int32 int64 bool complex64"
REAL, INDEX = Output("float32"), Output("int32")
STEP = 1 / 8
"""The scale of the quantised forms."""
STRIDES = {"strideH": 1, "strideW": 2}
POOL = schema.Pool2DOptionsT(**STRIDES, filterHeight=2, filterWidth=3)
VOLUME = schema.Conv3DOptionsT(**STRIDES, strideD=1)
TANH = {"fusedActivationFunction": 4}


def ints(*values):
    return np.int32(values)


def single(inputs, options=None, outputs=REAL):
    """A model of one operator. `inputs` is given `x`, which makes random values of a shape."""

    def build(name, x):
        first, *others = inputs(x)
        return one_operator(name, [Input(first), *others], outputs, options)

    return build


def recurrent(inputs, states, options, sequence=False):
    def build(name, x):
        graph = Graph()
        data = graph.add(Input(x(2, 3, 4) if sequence else x(2, 4)))
        variables = [graph.tensor("float32", (2, size), isVariable=True) for size in states]
        graph.outputs = [graph.apply(name, [data, *inputs(lambda *shape: x(*shape) / 8), *variables], REAL, options)]
        return tflite_file(graph), graph.values

    return build


def rnn_cell(x):
    return [x(5, 4), x(5, 5), x(5)]


def lstm_cell(x):
    return [*x(4, 5, 4), *x(4, 5, 5), None, None, None, *x(4, 5), None, None]


def transposer(sample):
    graph, tensor = subgraph(sample)
    graph.outputs = [graph.apply("TRANSPOSE", [tensor, ints(1, 0)], like(sample))]
    return graph


def calling(options, *leading):
    def build(name, x):
        graph, sample = Graph(), x(3, 3)
        graph.outputs = [graph.apply(name, [*leading, Input(sample)], like(sample), options)]
        return tflite_file(graph, transposer(sample)), graph.values

    return build


def loop(name, x):
    sample = x(3, 3)
    graph, tensor = subgraph(sample)
    graph.outputs, callees = counting_loop(
        graph,
        Input(np.int32(3)),
        [(tensor, sample)],
        lambda body, t: [body.apply("TRANSPOSE", [t, ints(1, 0)], like(sample))],
    )
    return tflite_file(graph, *callees), graph.values


def combining(inputs, options, operator=None):
    """A StableHLO operator whose body applies `operator`, or else gives its second input."""

    def build(name, x):
        graph, (first, *others) = Graph(), inputs(x)
        graph.outputs = [graph.apply(name, [Input(first), *others], REAL, options)]
        body, old, new = subgraph(np.float32(0), np.float32(0))
        body.outputs = [body.apply(operator, [old, new], REAL) if operator else new]
        return tflite_file(graph, body), graph.values

    return build


def densify(name, x):
    graph = Graph()
    stored = graph.add(x(3))
    starts, columns = schema.Int32VectorT([0, 1, 3]), schema.Int32VectorT([2, 0, 3])
    vector = schema.SparseIndexVector.Int32Vector
    levels = [
        schema.DimensionMetadataT(denseSize=2),
        schema.DimensionMetadataT(schema.DimensionType.SPARSE_CSR, 0, vector, starts, vector, columns),
    ]
    graph.tensors[stored].shape = [2, 4]
    graph.tensors[stored].sparsity = schema.SparsityParametersT([0, 1], [], levels)
    graph.outputs = [graph.apply(name, [stored], REAL)]
    return tflite_file(graph), []


def image(x):
    return [x(2, 4, 6, 4)]


def pair(x):
    return [x(3, 17), Input(np.abs(x(3, 17)) + 1)]


def boxes(x):
    corners, scores = np.abs(x(9, 2)), np.arange(9, dtype=np.float32)[np.argsort(x(9))]
    return [np.hstack([corners, corners + 2]), Input(scores), np.int32(9)]


MODELS = {
    "ABS CEIL ELU EXP HARD_SWISH LOG_SOFTMAX RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 SIGN SQUARE": single(image),
    "L2_NORMALIZATION MATRIX_DIAG ZEROS_LIKE": single(image),
    "LOG RSQRT SQRT": single(lambda x: [np.abs(x(3, 17)) + 1]),
    "ADD_N DIV FLOOR_DIV FLOOR_MOD PRELU SQUARED_DIFFERENCE SUB": single(pair),
    "POW": single(lambda x: [np.abs(x(3, 17)) + 1, x(3, 17)]),
    "ARG_MAX": single(lambda x: [x(3, 17), ints(1)], schema.ArgMaxOptionsT(schema.TensorType.INT32), INDEX),
    "ARG_MIN": single(lambda x: [x(3, 17), ints(1)], schema.ArgMinOptionsT(schema.TensorType.INT32), INDEX),
    "MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM": single(lambda x: [x(17, 2), ints(1)], schema.ReducerOptionsT()),
    "CUMSUM": single(lambda x: [x(3, 17), np.int32(1)], schema.CumsumOptionsT()),
    "FAKE_QUANT": single(image, schema.FakeQuantOptionsT(-1, 2, 4)),
    "LEAKY_RELU": single(image, schema.LeakyReluOptionsT(0.3)),
    "LOCAL_RESPONSE_NORMALIZATION": single(image, schema.LocalResponseNormalizationOptionsT(1, 1, 0.5, 0.75)),
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": single(image, POOL),
    "RESIZE_BILINEAR": single(lambda x: [*image(x), ints(7, 9)], schema.ResizeBilinearOptionsT()),
    "CONV_2D": single(lambda x: [*image(x), x(3, 2, 2, 4), x(3)], schema.Conv2DOptionsT(**STRIDES)),
    "DEPTHWISE_CONV_2D": single(
        lambda x: [*image(x), x(1, 2, 2, 4), x(4)], schema.DepthwiseConv2DOptionsT(**STRIDES, depthMultiplier=1)
    ),
    "TRANSPOSE_CONV": single(
        lambda x: [ints(2, 4, 12, 3), x(3, 2, 2, 4), Input(*image(x))], schema.TransposeConvOptionsT(**STRIDES)
    ),
    "CONV_3D": single(lambda x: [x(1, 3, 3, 4, 2), x(2, 2, 2, 2, 3)], VOLUME),
    "CONV_3D_TRANSPOSE": single(lambda x: [ints(1, 3, 3, 8, 3), x(2, 2, 2, 3, 2), Input(x(1, 3, 3, 4, 2))], VOLUME),
    "FULLY_CONNECTED": single(lambda x: [x(3, 17), x(5, 17), x(5)], schema.FullyConnectedOptionsT()),
    "BATCH_MATMUL": single(lambda x: [x(2, 3, 17), x(17, 5)], schema.BatchMatMulOptionsT()),
    "RNN": recurrent(rnn_cell, [5], schema.RNNOptionsT(**TANH)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": recurrent(rnn_cell, [5], schema.SequenceRNNOptionsT(**TANH), True),
    "SVDF": recurrent(lambda x: [x(5, 4), x(5, 3), x(5)], [15], schema.SVDFOptionsT(1)),
    "LSTM": recurrent(lstm_cell, [5, 5], schema.LSTMOptionsT(**TANH)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": recurrent(
        lstm_cell, [5, 5], schema.UnidirectionalSequenceLSTMOptionsT(**TANH), True
    ),
    "LSH_PROJECTION": single(lambda x: [x(3, 8), np.int32(8 * x(5, 2))], schema.LSHProjectionOptionsT(1), INDEX),
    "TOPK_V2": single(lambda x: [x(3, 17), np.int32(4)], outputs=[REAL, INDEX]),
    "NON_MAX_SUPPRESSION_V4": single(lambda x: [*boxes(x), *np.float32([0.5, 1])], outputs=[INDEX, INDEX]),
    "NON_MAX_SUPPRESSION_V5": single(lambda x: [*boxes(x), *np.float32([0.5, 1, 0])], outputs=[INDEX, REAL, INDEX]),
    "CONCATENATION": single(lambda x: [x(3, 2), Input(x(3, 5))], schema.ConcatenationOptionsT(1)),
    "PACK": single(lambda x: [x(3, 2), Input(x(3, 2))], schema.PackOptionsT(2, 1)),
    "UNPACK": single(lambda x: [x(3, 2, 4)], schema.UnpackOptionsT(2, 1), [REAL, REAL]),
    "SPLIT": single(lambda x: [np.int32(1), Input(x(3, 4))], schema.SplitOptionsT(2), [REAL, REAL]),
    "SPLIT_V": single(lambda x: [x(3, 4), ints(1, 3), np.int32(1)], schema.SplitVOptionsT(2), [REAL, REAL]),
    "DEPTH_TO_SPACE": single(image, schema.DepthToSpaceOptionsT(2)),
    "SPACE_TO_DEPTH": single(image, schema.SpaceToDepthOptionsT(2)),
    "DILATE": single(lambda x: [x(3, 4), ints(2, 3), x()], schema.DilateOptionsT()),
    "EMBEDDING_LOOKUP": single(lambda x: [ints(2, 0, 2), x(3, 4)]),
    "GATHER": single(lambda x: [x(3, 4), ints(3, 0, 3)], schema.GatherOptionsT(1)),
    "GATHER_ND": single(lambda x: [x(3, 4, 2), ints([2, 1], [0, 3])]),
    "SCATTER_ND": single(lambda x: [ints([2], [0]), Input(x(2, 4)), ints(3, 4)]),
    "SPARSE_TO_DENSE": single(lambda x: [ints([0, 3], [2, 1]), ints(3, 4), x(2), x()], schema.SparseToDenseOptionsT()),
    "MATRIX_SET_DIAG": single(lambda x: [x(2, 3, 4), x(2, 3)]),
    "ONE_HOT": single(lambda x: [ints(2, 0, 1), np.int32(4), x(), x()], schema.OneHotOptionsT(-1)),
    "PAD": single(lambda x: [x(3, 4), ints([1, 0], [2, 1])]),
    "PADV2": single(lambda x: [x(3, 4), ints([1, 0], [2, 1]), x()]),
    "REVERSE_V2": single(lambda x: [x(3, 4), ints(1)]),
    "REVERSE_SEQUENCE": single(lambda x: [x(3, 4), ints(2, 4, 3)], schema.ReverseSequenceOptionsT(1, 0)),
    "UNIQUE": single(lambda x: [x(17)], schema.UniqueOptionsT(), [REAL, INDEX]),
    "WHERE": single(image, outputs=Output("int64")),
    "DENSIFY": densify,
    "IF": calling(schema.IfOptionsT(1, 1), Input(np.array([True]))),
    "WHILE": loop,
    "STABLEHLO_COMPOSITE": calling(schema.StableHLOCompositeOptionsT("test.composite", 1, [0])),
    "STABLEHLO_PAD": single(lambda x: [x(3, 4), x()], schema.StablehloPadOptionsT([1, 0], [0, 2], [0, 1])),
    "STABLEHLO_GATHER": single(
        lambda x: [x(3, 4), ints([2], [0])],
        schema.StablehloGatherOptionsT([1], [0], [0], 1, [1, 4]),
        Output("float32", shape=(2, 4)),
    ),
    "STABLEHLO_SCATTER": combining(
        lambda x: [x(3, 4), ints([2], [0]), x(2, 4)], schema.StablehloScatterOptionsT(False, [1], [0], [0], 1, False, 1)
    ),
    "STABLEHLO_REDUCE_WINDOW": combining(
        lambda x: [x(5, 6), np.float32(0)],
        schema.StablehloReduceWindowOptionsT([2, 2], bodySubgraphIndex=1),
        "STABLEHLO_MAXIMUM",
    ),
}
BUILDERS = {name: build for names, build in MODELS.items() for name in names.split()}
MOVERS = (
    "CONCATENATION DENSIFY DEPTH_TO_SPACE DILATE EMBEDDING_LOOKUP GATHER GATHER_ND IF MATRIX_DIAG MATRIX_SET_DIAG "
    "ONE_HOT PACK PAD PADV2 REVERSE_SEQUENCE REVERSE_V2 SCATTER_ND SPACE_TO_DEPTH SPARSE_TO_DENSE SPLIT SPLIT_V "
    "STABLEHLO_COMPOSITE STABLEHLO_GATHER STABLEHLO_PAD STABLEHLO_SCATTER UNIQUE UNPACK WHERE WHILE ZEROS_LIKE"
)
PLAIN = {
    " ".join(BUILDERS): "float16",
    MOVERS: EVERY_TYPE.removeprefix("float16"),
    "ARG_MAX ARG_MIN": "int16",
    "FLOOR_DIV STABLEHLO_REDUCE_WINDOW": "int64",
}
QUANTISED = {
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5": "uint8 int8 int16",
    "RELU_0_TO_1 RELU_N1_TO_1": "int16",
    "REDUCE_PROD RSQRT": "uint8",
}


def stored(values, dtype, scale):
    """Float32 values in the type. Other arrays, such as indexes, stay as they are."""
    if values.dtype != np.float32:
        return values
    if scale:
        return np.round(values / scale).astype(dtype)
    return np.asarray(values * (1 + 2j) if dtype == "complex64" else values).astype(dtype)


def retyped(content, dtype, scale):
    model = unpack(content)
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            buffer = model.buffers[tensor.buffer]
            is_threshold = scale and tensor.buffer and not len(tensor.shape)
            if tensor.type == schema.TensorType.FLOAT32 and not is_threshold:
                tensor.type = getattr(schema.TensorType, dtype.upper())
                if scale:
                    tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
                if tensor.buffer:
                    buffer.data = stored(buffer.data.view(np.float32), dtype, scale).view(np.uint8)
    return pack(model)


def default_kernels(content):
    """These, unlike the reference set, include StableHLO's, and normalise over the whole of a local window."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_content=content, experimental_op_resolver_type=resolver)


def check(name, dtype, scale=None):
    _, rng = next(trials(name, dtype))

    def x(*shape):
        if dtype == "float16":
            return np.asarray(rng.standard_normal(shape), np.float16).astype(np.float32)
        low, high = {"bool": (0, 2), "uint8": (0, 6)}.get(dtype, (-5, 6))
        return np.asarray(rng.integers(low, high, shape), np.float32)

    content, values = BUILDERS[name](name, x)
    oracle = default_kernels if name.startswith(("STABLEHLO", "DILATE", "LOCAL")) else bytes
    expected = [stored(output, dtype, scale) for output in run_litert(oracle(content), values)]
    content, values = retyped(content, dtype, scale), [stored(value, dtype, scale) for value in values]
    assert_gives(content, values, expected, 2e-3)
    if name in ("FAKE_QUANT", "LSH_PROJECTION", "MATRIX_DIAG", "MATRIX_SET_DIAG"):
        return  # LiteRT takes a type that these do not know for float32, and goes out of bounds
    try:
        native = run_litert(oracle(content), values)
    except (RuntimeError, ValueError):
        return
    assert_gives(content, values, native, 2e-3)


@pytest.mark.parametrize(("name", "dtype"), cases(PLAIN))
def test_plain_type(name, dtype):
    check(name, dtype)


@pytest.mark.parametrize(("name", "dtype"), cases(QUANTISED))
def test_quantised_type(name, dtype):
    check(name, dtype, STEP)


def test_a_window_of_booleans():
    content, values = BUILDERS["STABLEHLO_REDUCE_WINDOW"](
        "STABLEHLO_REDUCE_WINDOW", lambda *shape: np.eye(*shape, dtype=np.float32)
    )
    (greatest,) = run_litert(default_kernels(content), values)
    model = unpack(retyped(content, "bool", None))
    model.operatorCodes[1].builtinCode = schema.BuiltinOperator.STABLEHLO_OR
    assert_gives(pack(model), [values[0] > 0], [greatest > 0])
