"""Reading .tflite files: what is kept, and what is refused."""

import numpy as np
import pytest

from nnloop.device.lowering import evaluate
from nnloop.protocol import ErrorStatus, Model, NNLoopError
from nnloop.protocol.graph import UNKNOWN
from support.layers import FORMS, weighted_operands
from support.litert import (
    Constant,
    Graph,
    Input,
    Output,
    Quantization,
    assert_matches_litert,
    one_operator,
    pack,
    random_array,
    schema,
    tflite_file,
    unpack,
)

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FLOAT = Output("float32")


def refusal(content, signature=None, status=ErrorStatus.INVALID_ARGUMENT):
    with pytest.raises(NNLoopError) as caught:
        Model.from_tflite(content, signature)
    assert caught.value.status is status
    return caught.value.message


def dense_layer(form="int8-per-channel"):
    """An editable model whose tensors are the input, the weights, the bias and the output; and its input."""
    *inputs, output = weighted_operands(np.random.default_rng(3), FORMS[form], (2, 9), (5, 9), 0, 9)
    content, values = one_operator("FULLY_CONNECTED", inputs, output, schema.FullyConnectedOptionsT())
    return unpack(content), values


def chain(*names):
    graph = Graph()
    tensor = graph.add(Input(X))
    for name in names:
        tensor = graph.apply(name, [tensor], FLOAT)
    graph.outputs = [tensor]
    return graph


def test_tensors_keep_their_indexes_names_and_quantisation():
    graph = Graph()
    graph.tensor("int32", (7,), name="unused")
    given = Input(np.zeros((1, 4), np.int8), Quantization(0.5, -3), signature=(-1, 4), name="größe")
    graph.outputs = [graph.apply("RELU", [given], Output("int8", Quantization(0.5, -3)))]
    main = Model.from_tflite(tflite_file(graph)).main
    assert (main.inputs, main.outputs) == ((1,), (2,))
    tensor = main.tensors[1]
    assert (tensor.name, tensor.scale, tensor.zero_point) == ("größe", 0.5, -3)
    assert (tensor.shape, tensor.default_shape) == ((UNKNOWN, 4), (1, 4))


def test_constants_are_read_only_views_of_the_file():
    content = pack(dense_layer()[0])
    weights = Model.from_tflite(content).main.tensors[1].value
    assert np.shares_memory(weights, np.frombuffer(content, np.uint8))
    assert not weights.flags.writeable


def test_a_model_does_not_change_with_the_buffer_that_it_came_from():
    model, values = dense_layer()
    content = bytearray(pack(model))
    read = Model.from_tflite(content)
    before = evaluate(read, values)
    content[:] = bytes(len(content))
    np.testing.assert_array_equal(evaluate(read, values), before)


def test_inference_overrules_a_stale_declared_shape():
    assert_matches_litert(*one_operator("ABS", [Input(X)], Output("float32", shape=(1, 1, 9))))


@pytest.mark.parametrize("start", [4096, 4099])
def test_buffers_may_follow_the_flatbuffer(start):
    model, values = dense_layer()
    oracle, tail = pack(model), b""
    for buffer in model.buffers[1:]:
        buffer.offset, buffer.size = start + len(tail), len(buffer.data)
        tail, buffer.data = tail + bytes(buffer.data), None
    content = pack(model).ljust(start, b"\0") + tail
    assert_matches_litert(content, values, oracle=oracle)
    assert f"at least {len(content):,} bytes, got {len(content) - 1:,}" in refusal(content[:-1])


@pytest.mark.parametrize("form", ["int8", "int8-per-channel", "int16", "hybrid", "hybrid-per-channel"])
def test_int4_weights(form):
    model, values = dense_layer(form)
    nibbles = np.random.default_rng(0).integers(0, 16, 46, np.uint8)
    model.subgraphs[0].tensors[1].type = schema.TensorType.INT4
    model.buffers[1].data = nibbles[::2] | nibbles[1::2] << 4
    assert_matches_litert(pack(model), values)


def sparse_level(present):
    """The level that lists, for each row of a mask, the columns that are set."""
    segments, indexes = np.r_[0, present.sum(1).cumsum()], np.nonzero(present)[1]
    return schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(segments.tolist()),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(indexes.tolist()),
    )


def sparse_model(dtype, block):
    rng = np.random.default_rng(0)
    present = rng.random((6 // block[0], 8 // block[1])) < 0.4
    graph = Graph()
    stored = graph.add(Constant(random_array(rng, dtype, (present.sum(), *block))))
    blocked = [axis for axis in (0, 1) if block[axis] > 1]
    levels = [schema.DimensionMetadataT(denseSize=size) for size in (len(present), *(block[axis] for axis in blocked))]
    levels.insert(1, sparse_level(present))
    graph.tensors[stored].shape = [6, 8]
    graph.tensors[stored].sparsity = schema.SparsityParametersT(list(range(len(levels))), blocked, levels)
    graph.outputs = [graph.apply("DENSIFY", [stored], Output(dtype))]
    return graph


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 1), (3, 2)])
def test_sparse_constants(dtype, block):
    (dense,) = assert_matches_litert(tflite_file(sparse_model(dtype, block)), [], tolerance=0)
    assert 0 < np.count_nonzero(dense) < dense.size


def test_a_sparse_index_out_of_range_is_refused():
    graph = sparse_model("float32", (1, 1))
    graph.tensors[0].sparsity.dimMetadata[1].arrayIndices.values[0] = 8
    assert "sparse indexes below 8" in refusal(tflite_file(graph))


def test_a_small_file_cannot_claim_a_huge_sparse_constant():
    graph = sparse_model("float32", (1, 1))
    graph.tensors[0].shape = [6, 80_000_000]
    assert "more than it could hold" in refusal(tflite_file(graph))


def test_a_bias_may_carry_its_filters_quantised_axis():
    model, values = dense_layer()
    oracle = pack(model)
    model.subgraphs[0].tensors[2].quantization.quantizedDimension = 3
    assert_matches_litert(pack(model), values, oracle=oracle)


@pytest.mark.parametrize("form", ["uint8", "int8-per-channel"])
def test_a_bias_scale_may_be_off_by_rounding_but_no_more(form):
    model, values = dense_layer(form)
    quantization = model.subgraphs[0].tensors[2].quantization
    right = quantization.scale[-1]
    quantization.scale = [*quantization.scale[:-1], right * 1.0001]
    assert_matches_litert(pack(model), values)
    quantization.scale[-1] = right * 2
    message = refusal(pack(model))
    assert all(part in message for part in ("operation 0 (FULLY_CONNECTED)", f"{right * 2:.6g}", f"{right:.6g}"))


def test_a_per_channel_bias_of_zeros_may_carry_another_layers_scales():
    model, values = dense_layer("int8-per-channel")
    bias = model.subgraphs[0].tensors[2]
    model.buffers[bias.buffer].data = np.zeros(len(model.buffers[bias.buffer].data), np.uint8)
    bias.quantization.scale = [2 * scale for scale in bias.quantization.scale]
    assert_matches_litert(pack(model), values)


def test_a_signature_chooses_the_subgraph():
    signatures = {"absolute": (0, {"x": 0}, {"y": 1}), "negative": (1, {"value": 0}, {"result": 1})}
    content = tflite_file(chain("ABS"), chain("NEG"), signatures=signatures)
    assert Model.from_tflite(content).entry == 0
    model = Model.from_tflite(content, "negative")
    assert model.signatures["negative"].inputs == {"value": 0}
    np.testing.assert_array_equal(evaluate(model, [X])[0], -X)
    assert "['absolute', 'negative'], got 'other'" in refusal(content, "other")


def test_every_unsupported_operator_is_listed_at_once():
    first = chain("ABS", "STABLEHLO_RNG_BIT_GENERATOR", "Mystery", "STABLEHLO_RNG_BIT_GENERATOR")
    model = unpack(tflite_file(first, chain("NEG", "SKIP_GRAM", "SIN")))
    model.operatorCodes[-1].builtinCode = 9999
    assert refusal(pack(model)) == (
        "unsupported operators: STABLEHLO_RNG_BIT_GENERATOR (operation 1, 3); custom operator 'Mystery' (operation 2); "
        "SKIP_GRAM (operation 1 of subgraph 1); builtin 9999 (operation 2 of subgraph 1)"
    )


@pytest.mark.parametrize(("name", "compiler"), [("ethos-u", "Vela"), ("edgetpu-custom-op", "Edge TPU")])
def test_a_model_compiled_for_other_hardware_is_told_apart(name, compiler):
    message = refusal(tflite_file(chain("ABS", name)))
    assert compiler in message and "bring the original" in message


def test_old_files_give_the_operator_in_the_narrow_field():
    model = unpack(tflite_file(chain("NEG")))
    model.operatorCodes[0].builtinCode = 0
    assert Model.from_tflite(pack(model)).main.operations[0].type == "NEG"


@pytest.mark.parametrize("content", [b"", b"TFL3", b"\x89PNG\r\n\x1a\n" + bytes(100), b"version https://git-lfs"])
def test_a_file_that_is_no_model_is_refused(content):
    message = refusal(content)
    assert "expected a .tflite model" in message and f"got {len(content)} bytes" in message


def test_a_file_cut_anywhere_is_refused():
    content = pack(dense_layer()[0])
    for length in range(8, len(content) - 8):
        assert "expected" in refusal(content[:length])


@pytest.mark.parametrize(
    ("part", "field", "value", "words"),
    [
        ("model", "version", 2, "schema 3, got schema 2"),
        ("model", "subgraphs", [], "with a subgraph, got none"),
        ("subgraph", "outputs", [4], "tensor index below 4, got 4"),
        ("operator", "opcodeIndex", 1, "operator code index below 1, got 1"),
        ("operator", "inputs", [0, -2], "operation 0 (FULLY_CONNECTED): expected a tensor index below 4, got -2"),
        ("operator", "inputs", [0], "input 1 is required"),
        ("operator", "inputs", [3, 1, 2], "reads tensor 3 before"),
        ("weights", "buffer", 9, "tensor 1 ('tensor_1'): expected a buffer index below 3, got 9"),
        ("weights", "shape", [5, 10], "expected 50 bytes for int8[5, 10], got 45"),
        ("weights", "shape", [4, 9], "along axis 0 of [4, 9], got 5"),
        ("weights", "shape", [5, -7], "not negative"),
        ("weights", "type", schema.TensorType.STRING, "the type STRING is not supported"),
    ],
)
def test_a_corrupt_field_is_named(part, field, value, words):
    model, _ = dense_layer()
    (subgraph,) = model.subgraphs
    parts = {"model": model, "subgraph": subgraph, "operator": subgraph.operators[0], "weights": subgraph.tensors[1]}
    setattr(parts[part], field, value)
    assert words in refusal(pack(model))


def test_a_huge_declared_tensor_is_refused_before_any_allocation():
    model, _ = dense_layer()
    model.subgraphs[0].tensors[0].shape = [2**30, 2**30]
    assert "limit" in refusal(pack(model), status=ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT)


def test_a_file_cannot_have_one_long_name_read_over_and_over():
    class Shared:
        """Packs its table once, however often it is listed."""

        offset = None

        def Pack(self, builder):
            self.offset = self.offset or schema.TensorT(name="n" * 100_000).Pack(builder)
            return self.offset

    model, _ = dense_layer()
    model.subgraphs[0].tensors += [Shared()] * 5000
    assert "more than it could hold" in refusal(pack(model))
