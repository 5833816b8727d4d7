"""Time models beside LiteRT's XNNPACK path, interleaved in one run.

    python benchmarks/models.py [ZOO_NAME | FILE.tflite ...] [--threads N] [--isa NAME] [--chart FILE.svg]

Ours is a whole `execute` call through the blocking door. LiteRT's is its set, invoke and get.
"""

import argparse
import ctypes
import statistics
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tables import print_table
from timing import interleaved, litert_calls

from nnloop.device.compiler.codegen import assemble, define
from nnloop.device.compiler.ir import F32, I32, PTR, Code, Pointer, Value
from nnloop.device.compiler.vector import VECTORS
from nnloop.device.native import host_isa
from nnloop.device.native.linking import Library
from nnloop.runtime.blocking import open_sandbox
from support.data import ZOO, zoo_expected, zoo_path

SMALL_US = 50
"""Below this a call is mostly overhead, so the device's time is set against LiteRT's invoke."""


class Row(NamedTuple):
    name: str
    quantised: bool
    us: dict

    @property
    def ratio(self):
        return self.us["litert"] / self.us["nnloop"]


def peak_gmacs(quantised):
    """The multiply-adds a nanosecond that one core does when it does nothing else."""
    vectors, code, rounds, chains = VECTORS[host_isa()], Code(), 100_000, 12
    memory = Pointer(Value(code, PTR, "%memory"), I32 if quantised else F32)
    factor, *sums = ((memory + n * vectors.lanes).load(vectors.lanes) for n in range(chains + 1))
    with code.loop(0, rounds, sums) as loop:
        loop.values = [
            vectors.dot(s, factor, factor) if quantised else factor.multiply_add(factor, s) for s in loop.values
        ]
    for number, total in enumerate(loop.values):
        (memory + number * vectors.lanes).store(total)
    code.leave(code.constant(I32, 0))
    library = Library(assemble([define("i32 @peak(ptr %memory)", code.text)], code.declarations, vectors))
    function, data = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("peak")), np.zeros(1024, np.int32)
    us = interleaved({"peak": lambda: function(data.ctypes.data)}, 0.2)["peak"]
    return rounds * chains * vectors.lanes * (vectors.dot_depth if quantised else 1) / us / 1e3


def measure(name, sandboxes, arguments):
    path = zoo_path(name) if name in ZOO else Path(name)
    models = {label: sandbox.prepare(path) for label, sandbox in sandboxes.items()}
    model, rng = models["nnloop"], np.random.default_rng(0)
    inputs = (
        zoo_expected(name)[0]
        if name in ZOO
        else [rng.integers(0, 2, np.abs(t.shape)).astype(t.dtype) for t in model.inputs]
    )
    whole, invoke = litert_calls(path, inputs, arguments.threads)
    rivals = {"litert": whole} | {label: lambda each=each: each.execute(inputs) for label, each in models.items()}
    if interleaved({"litert": whole}, 0.02)["litert"] < SMALL_US:
        rivals |= {"invoke": invoke, "device": lambda: model.execute(inputs).timing.time_on_device_us}
    us = interleaved(rivals, arguments.seconds, settle=arguments.threads > 1)
    for each in models.values():
        each.release()
    quantised = "int" in ZOO[name]["quantisation"] if name in ZOO else inputs[0].dtype.itemsize < 4
    return Row(path.stem, quantised, us)


def report(rows, others, threads):
    peaks = {quantised: peak_gmacs(quantised) for quantised in (True, False)}
    print(f"One core peaks at {peaks[True]:.0f} GMAC/s in 8 bits and {peaks[False]:.0f} in float32.\n")

    def share(row):
        about = ZOO.get(row.name, {})
        peak = peaks[row.quantised or "dynamic" in about.get("quantisation", "")] * threads
        return f"{about['macs'] / row.us['nnloop'] / 1e3 / peak:.0%}" if about.get("macs") else ""

    for quantised, title in ((True, "Quantised"), (False, "Float and dynamic range")):
        if group := [row for row in rows if row.quantised == quantised and "invoke" not in row.us]:
            cells = [
                [
                    *(row.name, f"{row.us['litert']:.0f}", f"{row.us['nnloop']:.0f}", f"{row.ratio:.2f}x", share(row)),
                    *(f"{row.us['litert'] / row.us[o]:.2f}x ({row.us[o] / row.us['nnloop']:.1f})" for o in others),
                ]
                for row in group
            ]
            print_table([title, "LiteRT, us", "nnloop, us", "Ratio", "Of peak", *others], cells)
            ratios = [row.ratio for row in group]
            print(f"\nMedian {statistics.median(ratios):.2f}x, least {min(ratios):.2f}x.\n")
    if small := [row for row in rows if "invoke" in row.us]:
        cells = [
            [row.name, *(f"{row.us[key]:.1f}" for key in ("invoke", "device", "litert", "nnloop"))] for row in small
        ]
        print_table(["Small, us", "LiteRT invoke", "On device", "LiteRT call", "nnloop call"], cells)


def draw(rows, path):
    import matplotlib.pyplot as plt

    rows = sorted((row for row in rows if "invoke" not in row.us), key=lambda row: (row.quantised, row.ratio))
    figure, axes = plt.subplots(figsize=(8, 0.26 * len(rows) + 1), layout="constrained")
    for quantised, label, colour in ((True, "quantised", "#2a6fb0"), (False, "float and dynamic range", "#d98a2b")):
        group = {place: row.ratio for place, row in enumerate(rows) if row.quantised == quantised}
        axes.bar_label(axes.barh(list(group), list(group.values()), color=colour, label=label), fmt="%.1fx", padding=3)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set(xlabel="nnloop's speed over LiteRT's, for a whole call", xscale="log", xlim=(0.7, None))
    axes.set_xticks([1, 2, 4, 8], ["1x", "2x", "4x", "8x"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "nnloop"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="by default, the whole zoo")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--isa", action="append", default=[], help="also time this instruction set")
    parser.add_argument("--npu", action="store_true", help="also time the default devices")
    parser.add_argument("--seconds", type=float, default=2, help="for each model")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()

    settings = {"nnloop": {"devices": ["cpu"]}} | {isa: {"devices": ["cpu"], "isa": isa} for isa in arguments.isa}
    settings |= {"with the NPU": {}} if arguments.npu else {}
    rows = []
    with ExitStack() as stack:
        sandboxes = {
            label: stack.enter_context(open_sandbox(threads=arguments.threads, **each))
            for label, each in settings.items()
        }
        for name in arguments.models or ZOO:
            try:
                rows.append(measure(name, sandboxes, arguments))
            except (RuntimeError, ValueError) as error:
                print(f"LiteRT refuses {name}: {error!s:.80}\n")
    report(rows, list(settings)[1:], arguments.threads)
    if arguments.chart:
        draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
