import numpy as np
import pytest

from support.commands import nnloop
from support.litert import Constant, Graph, Input, Output, Quantization, litert, schema, tflite_file

LAYERS = 20


def twenty_convolutions(dtype):
    rng, graph = np.random.default_rng(0), Graph()
    unit, fine = (Quantization(0.05), Quantization(1 / 420)) if dtype == "int8" else (None, None)
    x = Input(rng.integers(-60, 60, (1, 8, 8, 4)).astype(dtype), unit, name="image")
    for layer in range(LAYERS):
        weights = rng.integers(-127, 128, (4, 3, 3, 4)) / (1 if fine else 420)
        bias = Constant(np.zeros(4, "int32" if fine else dtype), fine and Quantization(unit.scales[0] * fine.scales[0]))
        output = Output(dtype, unit, (1, 8, 8, 4), f"model/conv_{layer};fused")
        operands = [x, Constant(weights.astype(dtype), fine), bias]
        x = graph.apply("CONV_2D", operands, output, schema.Conv2DOptionsT(strideW=1, strideH=1))
    graph.outputs = [x]
    return graph


def litert_tensors(graph, key="name"):
    interpreter = litert(tflite_file(graph), experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(graph.inputs[0], graph.values[0])
    interpreter.invoke()
    details = interpreter.get_tensor_details()[: len(graph.tensors)]
    return {str(detail[key]): interpreter.get_tensor(detail["index"]) for detail in details}


def faulty(dtype, layer, bias=2000):
    """The same network with a wrong bias in one layer, as a board with a fault would run it."""
    graph = twenty_convolutions(dtype)
    graph.data[graph.operators[layer][2].inputs[2]] = np.array(
        [bias, 0, 0, 0], "int32" if dtype == "int8" else dtype
    ).tobytes()
    return graph


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for dtype in ("int8", "float32"):
        (tmp_path / f"{dtype}.tflite").write_bytes(tflite_file(graph := twenty_convolutions(dtype)))
        np.save(f"{dtype}.npy", graph.values[0])


def diff(arrays, *arguments, dtype="int8"):
    np.savez("dump.npz", **arrays)
    return nnloop("diff", f"{dtype}.tflite", *arguments, "--against", "dump.npz")


def findings(*arguments, **settings):
    return diff(*arguments, "--json", **settings)._replace(status=0).json


@pytest.mark.parametrize("key", ["name", "index"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_layer_with_a_planted_error_is_the_one_named(dtype, key):
    found = findings(litert_tensors(faulty(dtype, 12), key), f"{dtype}.npy", dtype=dtype)
    assert found["first"] == 12 and [layer["index"] for layer in found["layers"] if layer["diverges"]] == [12]
    assert [layer["accumulated"] > 1e-3 for layer in found["layers"]] == [False] * 12 + [True] * 8


def test_the_table_and_the_exit_status():
    status, out, _ = diff(litert_tensors(faulty("int8", 7)))
    assert status == 1 and "First divergence: operation 7 (CONV_2D)" in out and max(map(len, out.splitlines())) <= 80
    status, out, _ = diff(litert_tensors(twenty_convolutions("int8")))
    assert status == 0 and "No layer diverges, of 20" in out


def test_a_tolerance_passes_over_rounding():
    tensors = litert_tensors(faulty("int8", 3, bias=100))
    assert findings(tensors)["first"] == 3 and findings(tensors, "--tolerance", 1)["first"] is None


def test_an_error_in_a_layer_that_was_not_dumped_shows_in_the_next():
    tensors = litert_tensors(faulty("int8", 5))
    del tensors["model/conv_5;fused"]
    found = findings(tensors)
    assert (found["first"], found["missing"]) == (6, [5])


def test_flat_and_dequantised_tensors_are_understood():
    tensors = litert_tensors(faulty("int8", 9))
    assert findings({name: array.ravel() * np.float32(0.05) for name, array in tensors.items()})["first"] == 9


def test_a_different_input_is_blamed_and_not_the_first_layer():
    found = findings(litert_tensors(twenty_convolutions("int8")), "random")
    assert (found["first"], found["different_inputs"]) == (None, ["image"])


def test_run_dumps_what_litert_computes_in_the_format_that_diff_reads():
    assert nnloop("run", "int8.tflite", "int8.npy", "--devices", "cpu", "--dump", "own.npz").status == 0
    own, expected = dict(np.load("own.npz")), litert_tensors(twenty_convolutions("int8"), "index")
    assert own.pop("__nnloop_dump__") == 1 and len(own) == LAYERS + 1
    np.testing.assert_equal(own, {index: expected[index] for index in own})
    assert len(nnloop("diff", "int8.tflite", "--against", "own.npz", "--json").json["layers"]) == LAYERS


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"__nnloop_dump__": 2}, "version 2"),
        ({"other": np.zeros(3)}, "it has 'other'"),
        (
            {"model/conv_0;fused": np.zeros((1, 4, 8, 8), np.int8)},
            "int8[1, 8, 8, 4] in the model, but int8[1, 4, 8, 8]",
        ),
        ({"model/conv_0;fused": np.zeros((1, 8, 8, 4), np.uint8)}, "but uint8[1, 8, 8, 4]"),
        ({"image": np.zeros((1, 8, 8, 4), np.int8)}, "none of the tensors that the model computes"),
    ],
)
def test_a_dump_that_cannot_be_compared_is_refused(arrays, words):
    status, _, err = diff(arrays, "int8.npy")
    assert status != 0 and words in " ".join(err.split())
