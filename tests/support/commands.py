"""Running the command line in this process, and files to give it."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

from nnloop.protocol import Quantization
from nnloop.runtime.cli import main
from support.litert import Graph, Input, Output, tflite_file


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def nnloop(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main([str(argument) for argument in arguments])
    return Ran(status, out.getvalue(), err.getvalue())


def colour_classifier(output_name="colour"):
    """A .tflite file that says whether an image is mostly red, green or blue."""
    graph, unit = Graph(), Quantization(1 / 255, 0)
    image = Input(np.zeros((1, 8, 8, 3), np.uint8), unit, name="input")
    mean = graph.apply(
        "MEAN", [image, np.int32([1, 2])], Output(np.uint8, unit, shape=(1, 3)), schema.ReducerOptionsT()
    )
    scores = Output(np.uint8, Quantization(1 / 256, 0), shape=(1, 3), name=output_name)
    graph.outputs = [graph.apply("SOFTMAX", [mean], scores, schema.SoftmaxOptionsT(beta=4.0))]
    return tflite_file(graph)


def write_samples(folder: Path):
    """model.tflite, labels.txt, a red cat.jpg, and photos/ with one picture of each colour."""
    (folder / "model.tflite").write_bytes(colour_classifier())
    (folder / "labels.txt").write_text("red\ngreen\nblue\n")
    Image.new("RGB", (40, 30), "red").save(folder / "cat.jpg")
    (folder / "photos").mkdir()
    for colour in ("red", "green", "blue"):
        Image.new("RGB", (40, 30), colour).save(folder / f"photos/{colour}.png")
