"""What preparing MobileNet v2 costs, and how time and memory grow with the batch and the image.

python benchmarks/preparing.py
"""

import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
from attrs import evolve
from tables import print_table
from timing import interleaved

from nnloop.device import RunControl
from nnloop.device.compiler import compile_graph
from nnloop.device.lowering import specialize
from nnloop.device.native import NativeExecutable
from nnloop.protocol import Model
from nnloop.protocol.operations.movement import Reshape
from support.data import zoo_path

MODELS = ("mobilenet_v2_1.0_224_quant", "tf2_mobilenet_v2_1.0_224_ptq")
ROUNDS = 5

PREPARE = """
import sys, time
from nnloop.runtime.blocking import open_sandbox
with open_sandbox(devices=sys.argv[2].split(",")) as sandbox:
    start = time.perf_counter()
    sandbox.prepare(sys.argv[1])
    print(1e3 * (time.perf_counter() - start))
"""


def prepare_ms(name, devices):
    """The first `prepare` of a new process: with an empty cache, and again with what that left."""
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", PREPARE, zoo_path(name), devices]
            environment = os.environ | {"NNLOOP_CACHE_DIR": cache}
            rounds.append([float(subprocess.check_output(command, env=environment)) for _ in ("cold", "cached")])
    return [f"{statistics.median(times):.0f}" for times in zip(*rounds, strict=True)]


def compiled(name, shape=None):
    model = Model.from_tflite(zoo_path(name).read_bytes())
    tensors, (source,) = list(model.main.tensors), model.main.inputs
    tensors[source] = evolve(tensors[source], shape=shape or tensors[source].shape)
    # The file reshapes its logits to a batch of one.
    operations = tuple(
        evolve(op, kind=Reshape((-1, 1001))) if op.type == "RESHAPE" else op for op in model.main.operations
    )
    graph = evolve(model.main, tensors=tuple(tensors), operations=operations)
    return compile_graph(specialize(evolve(model, subgraphs=(graph,))).main, None)


def mebibytes(program):
    return (
        len(program.weights.array) + program.arena_bytes + program.scratch_bytes + sum(map(len, program.kernels))
    ) / 2**20


def main():
    rows = [
        [name, devices, *prepare_ms(name, devices), f"{mebibytes(compiled(name)):.1f}"]
        for name in MODELS
        for devices in ("cpu", "vsi-npu,cpu")
    ]
    print_table(["Model", "Devices", "Cold, ms", "From the cache, ms", "Weights, arena and code, MiB"], rows)

    programs = {shape: compiled(MODELS[1], shape) for shape in ((1, 224, 224, 3), (10, 224, 224, 3), (1, 708, 708, 3))}
    rng, control = np.random.default_rng(0), RunControl()
    runs = {
        shape: (NativeExecutable(each), [rng.integers(0, 256, shape, np.uint8)]) for shape, each in programs.items()
    }
    us = interleaved({shape: lambda run=run: run[0].run(run[1], control) for shape, run in runs.items()}, 3)
    print()
    rows = [[list(shape), f"{us[shape]:.0f}", f"{each.arena_bytes / 2**20:.1f}"] for shape, each in programs.items()]
    print_table([f"Input of {MODELS[1]}", "Time, us", "Arena, MiB"], rows)


if __name__ == "__main__":
    main()
