import json
import re

import numpy as np
import pytest
from PIL import Image

from support.commands import colour_classifier, nnloop
from support.data import needs_data, zoo_expected, zoo_input, zoo_path
from support.litert import Graph, Input, Output, run_litert, tflite_file
from support.pictures import FORMS

pytestmark = pytest.mark.usefixtures("samples")

MOBILENETS = ["mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq"]
IMAGENET_CATS = range(282, 287)


def run(*arguments):
    return nnloop("run", *arguments, "--devices", "cpu")


def best(document):
    return document["outputs"][0]["classes"][0]


def test_it_says_what_it_did_and_found(server):
    ran = nnloop(
        "run", "model.tflite", "cat.jpg", "--labels", "labels.txt", "--connect", server.tcp, "--partition=greedy"
    )
    assert (ran.status, ran.err) == (0, "")
    assert "cat.jpg -> input: 40x30 RGB JPEG, stretched to 8x8, NHWC, pixel bytes as" in ran.out
    assert re.search(r"─\n0\.9\d\d +0  red", ran.out)
    assert re.search(r"Time on device +Time in driver.*\n.*\n +0  vsi-npu +[\d.]+ .s +[\d.]+ .s", ran.out)
    assert max(map(len, ran.out.splitlines())) <= 80


def test_a_servers_model_by_name(server):
    assert best(nnloop("run", "colours", "photos/blue.png", "--json", "--connect", server.unix).json)["index"] == 2


def test_output_and_dump_hold_what_litert_gives(samples):
    image = np.random.default_rng(0).integers(0, 256, (1, 8, 8, 3), np.uint8)
    np.save("image.npy", image)
    assert run("model.tflite", "image.npy", "--output", "out.npz", "--dump", "dump.npz").status == 0
    (expected,) = run_litert(colour_classifier(), [image])
    np.testing.assert_array_equal(np.load("out.npz")["output_0"], expected, strict=True)
    assert any(np.array_equal(tensor, expected) for tensor in np.load("dump.npz").values())


def test_inputs_by_their_signatures_names(samples):
    graph = Graph()
    operands = [Input(np.zeros(2, np.float32), name=f"serving_default_{name}:0") for name in "ab"]
    graph.outputs = [graph.apply("SUB", operands, Output(np.float32))]
    signature = (0, dict(zip("ab", graph.inputs, strict=True)), {"difference": graph.outputs[0]})
    (samples / "sub.tflite").write_bytes(tflite_file(graph, signatures={"serving_default": signature}))
    np.save("a.npy", [5.0, 7.0])
    np.save("b.npy", [1.0, 2.0])
    np.savez("both.npz", b=[1.0, 2.0], a=[5.0, 7.0])
    for arguments in (["b=b.npy", "serving_default_a:0=a.npy"], ["both.npz"]):
        assert run("sub.tflite", *arguments, "--json").json["outputs"][0]["values"] == [4, 5]


def test_no_input_means_seeded_random_data():
    first, again, other = (run("model.tflite", "--json", "--seed", seed).json["outputs"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_folder_goes_on_past_a_bad_file(samples):
    (samples / "photos/broken.jpg").write_text("not a picture")
    ran = run("model.tflite", "photos", "--labels", "labels.txt", "--output", "all.npz")
    assert ran.status == 1
    assert re.findall(r"(\w+)\.png +0\.\d+  (\w+)", ran.out) == [(name, name) for name in ("blue", "green", "red")]
    assert "skipped broken.jpg" in ran.err
    assert np.load("all.npz")["green.png/output_0"].argmax() == 1


def test_a_folder_shows_progress_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    ran = run("model.tflite", "photos", "--json")
    assert [best(document)["index"] for document in ran.json] == [2, 1, 0]
    assert "━" in ran.err


def test_a_label_count_that_does_not_fit_is_reported(samples):
    (samples / "two.txt").write_text("green\nblue\n")
    ran = run("model.tflite", "photos/blue.png", "--labels", "two.txt")
    assert ran.status == 1
    assert "two.txt has 2 labels, but output 'colour' (uint8[1, 3]) has 3 classes" in ran.err
    shifted = run("model.tflite", "photos/blue.png", "--labels", "two.txt", "--label-offset", 1, "--json")
    assert best(shifted.json)["label"] == "blue"


def test_names_from_files_stay_text(samples):
    (samples / "odd.tflite").write_bytes(colour_classifier("[/b]\x1b[2J"))
    (samples / "odd.txt").write_text("[/red] :cat: \x1b]0;x\x07\nb\nc\n")
    assert r"[/red] :cat: \x1b]0;x\x07" in run("odd.tflite", "cat.jpg", "--labels", "odd.txt").out
    assert r"[/b]\x1b[2J" in nnloop("inspect", "odd.tflite").out


def test_inspect():
    described = nnloop("inspect", "model.tflite", "--json").json
    assert described["operators"] == {"MEAN": 1, "SOFTMAX": 1}
    assert described["file_bytes"] == len(colour_classifier())
    assert re.search(r"colour +uint8\[1, 3\] +0.00390625 +0", nnloop("inspect", "model.tflite").out)


@needs_data
@pytest.mark.parametrize("model", MOBILENETS)
def test_the_cat_is_a_cat_however_it_was_saved(server, samples, model):
    (samples / "cats").mkdir()
    for name, save in FORMS.items():
        save(Image.open(zoo_input("cat.bmp")), samples / "cats" / name)
    labels = zoo_input("imagenet_labels.txt")
    documents = nnloop("run", zoo_path(model), "cats", "--labels", labels, "--connect", server.tcp, "--json").json
    found = {document["inputs"][0]["file"]: best(document) for document in documents}
    assert len(found) == len(FORMS)
    assert not {
        file: top for file, top in found.items() if top["index"] not in IMAGENET_CATS or "cat" not in top["label"]
    }


@needs_data
@pytest.mark.parametrize(
    ("model", "arguments", "shown"),
    [
        ("tf2_mobilenet_v2_1.0_224_ptq", ["cat.bmp"], "cat"),
        ("coco_ssd_mobilenet_v1_1.0_quant_2018_06_29", ["pets.jpg"], "dog"),
        ("yamnet_audio_classifier_with_metadata", ["yes_1000ms.wav"], "Speech"),
        ("trained_lstm", ["digit7.png", "--range=0,1"], " 7"),
    ],
)
def test_real_files_give_the_zoos_outputs(server, model, arguments, shown):
    file, *options = arguments
    ran = nnloop("run", zoo_path(model), zoo_input(file), *options, "--connect", server.unix, "--output", "out.npz")
    assert shown in " ".join(ran.out.split("─\n")[1].splitlines()[:2])
    for actual, expected in zip(np.load("out.npz").values(), zoo_expected(model)[1], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_tracing_a_running_server(server, samples):
    def requests_in(name):
        return json.loads((samples / name).read_text())["otherData"]["inferences"]

    assert "not recording" in nnloop("trace", "stop", "none.json", "--connect", server.unix).err
    assert "owner" in nnloop("trace", "start", "--connect", server.tcp).err
    assert nnloop("trace", "start", "--connect", server.unix).status == 0
    nnloop("run", "colours", "photos", "--connect", server.tcp)
    assert nnloop("trace", "stop", "server.bin", "--connect", server.unix).status == 0
    assert nnloop("trace", "convert", "server.bin", "server.json").status == 0
    assert nnloop("run", "colours", "--connect", server.unix, "--trace", "one.json").status == 0
    assert run("model.tflite", "cat.jpg", "cat.jpg", "--trace", "two.json").status == 0
    assert [requests_in(name) for name in ("server.json", "one.json", "two.json")] == [3, 1, 2]
