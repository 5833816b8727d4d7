"""How far the NPU profiles' modelled times are from outside figures. Nothing here is timed on this host.

    python benchmarks/npu_accuracy.py zoo                  both Ethos profiles against Vela's figures for the zoo
    python benchmarks/npu_accuracy.py layers --vela PATH   the same for each kind of operation, on generated models
    python benchmarks/npu_accuracy.py fit                  refit to published latencies, leaving each model out in turn

Vela (`pip install ethos-u-vela==5.2.0`) pins its own dependencies, so it belongs in an environment of its own.
"""

import argparse
import csv
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from attrs import evolve

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from npu_layers import FAMILIES, SUBJECT, generate
from npu_published import IN_ZOO, REBUILT, published_models, rebuild

from nnloop.device.lowering import specialize
from nnloop.device.npu import NpuDevice, load_profile, resolve_devices
from nnloop.protocol import Model
from nnloop.runtime.planning import partition
from support.data import ZOO, zoo_path

VELA_SYSTEMS = {
    "ethos-u55-128": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65-256": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
}
# Each fitted constant, with a first guess and the most that the hardware allows. The guesses, and not the shipped
# values, start every fit, so that a model that is left out has no part in it.
NPU_CONSTANTS = {
    "driver.step_overhead_us": (80, 140),
    "npu.layer_overhead_us": (4, 20),
    "npu.mac_efficiency": (0.4, 0.6),  # VGG16, the densest published model, reaches 0.59
    "npu.depthwise_efficiency": (0.02, 1),
    "npu.dram_bytes_per_cycle": (4, 12.8),
    "npu.tensor_elements_per_cycle": (1.5, 3),
    "npu.shader_elements_per_cycle": (0.25, 4),
}
CPU_CONSTANTS = {
    "cpu.macs_per_cycle": (4, 16),
    "cpu.depthwise_macs_per_cycle": (1, 2),
    "cpu.cycles_per_result": (8, 30),
}
PRIOR_WEIGHT = 0.2
"""Holds a constant that the data says little about near its first guess."""


def greedy_plan(content, profile):
    model = Model.from_tflite(content)
    return model, partition(specialize(model), resolve_devices([profile, "cpu"]), "greedy", source=model)


def npu_ms(plan):
    return sum(step.modelled_us for step in plan.steps if step.device != "cpu") / 1000


def summary(ratios):
    error = statistics.median(abs(ratio - 1) for ratio in ratios)
    return f"median error {error:4.0%}, from {min(ratios):.2f}x to {max(ratios):.2f}x"


def zoo(_):
    for profile in VELA_SYSTEMS:
        ratios, agreed, total = [], 0, 0
        for name, vela in ((name, entry["vela"][profile]) for name, entry in ZOO.items() if entry.get("vela")):
            _, plan = greedy_plan(zoo_path(name).read_bytes(), profile)
            agreed += sum(one.supported != (one.index in vela["cpu_operations"]) for one in plan.operations)
            total += len(plan.operations)
            if vela["npu_ms"]:
                ratios.append(npu_ms(plan) / vela["npu_ms"])
                print(f"  {name:44} {npu_ms(plan):8.3f} ms, Vela {vela['npu_ms']:8.3f}  {ratios[-1]:.2f}x")
        print(f"{profile}: {len(ratios)} models, {summary(ratios)}; {agreed} of {total} operations placed alike\n")


def vela_cycles(vela, content, profile):
    """Vela's cycles for each operation that it gives the NPU, by index."""
    system, memory = VELA_SYSTEMS[profile]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.tflite").write_bytes(content)
        settings = f"--accelerator-config {profile} --system-config {system} --memory-mode {memory}"
        command = [vela, "model.tflite", "--config", "Arm/vela.ini", "--enable-debug-db", *settings.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        database = ElementTree.parse(Path(folder, "output/model_debug.xml"))
    tables = {table.get("name"): csv.DictReader(table.text.strip().splitlines()) for table in database.iter("table")}
    indexes = {row["id"]: int(row["ext_key"]) for row in tables["source"]}
    cycles = {}
    for row in tables["perf"]:
        index = indexes.get(row["source_id"])
        cycles[index] = cycles.get(index, 0) + int(row["op_cycles"])
    return cycles


def layers(arguments):
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    for profile in VELA_SYSTEMS:
        clock, every = load_profile(profile).npu.clock_mhz, []
        for family in FAMILIES:
            ratios = []
            for content in (generate(family, seed) for seed in seeds):
                model, plan = greedy_plan(content, profile)
                names = {one.index: model.main.tensors[one.outputs[0]].name for one in model.main.operations}
                subject = [one for one in plan.operations if names[one.index].startswith(SUBJECT)]
                cycles = vela_cycles(arguments.vela, content, profile)
                ours = sum(one.cost.microseconds * clock for one in subject if one.device == profile)
                # Vela loses the index of some operations that it rewrites.
                theirs = sum(cycles.get(index, 0) for index in (None, *(one.index for one in subject)))
                # Both may find an operation free, so a microsecond is added to each.
                ratios.append((ours + clock) / (theirs + clock))
            print(f"  {family.__name__:24} {summary(ratios)}", flush=True)
            every += ratios
        close = sum(0.5 <= ratio <= 2 for ratio in every)
        print(f"{profile}: {summary(every)}; {close} of {len(every)} within 2x")
        for architecture in REBUILT:
            content = rebuild(architecture)
            theirs = sum(vela_cycles(arguments.vela, content, profile).values()) / clock / 1000
            print(f"  {architecture.__name__:24} {npu_ms(greedy_plan(content, profile)[1]) / theirs:.2f}x", flush=True)


def with_constants(profile, keys, values):
    for key, value in zip(keys, values, strict=True):
        section, name = key.split(".")
        profile = evolve(profile, **{section: evolve(getattr(profile, section), **{name: float(value)})})
    return profile


def least_squares(residuals, start, most):
    """Gauss-Newton on the logarithms of positive constants."""
    origin = np.log(start)
    point, step = origin.copy(), 0.05
    for _ in range(6):
        here = residuals(np.exp(point))
        slopes = np.array([(residuals(np.exp(point + step * unit)) - here) / step for unit in np.eye(len(point))]).T
        system = np.vstack([slopes, PRIOR_WEIGHT * np.eye(len(point))])
        target = np.concatenate([-here, PRIOR_WEIGHT * (origin - point)])
        point = np.minimum(point + np.linalg.lstsq(system, target)[0].clip(-0.5, 0.5), np.log(most))
    return np.exp(point)


def fit_profile(name, keys, models, column):
    """Fit `keys` to one column of the published latencies."""
    profile = load_profile(name)

    listed = [name, "cpu"] if column == "vsi_npu" else ["cpu"]
    steps = {model: partition(model, resolve_devices(listed), "greedy").steps for _, model, _ in models}

    def step_us(device, graph, step):
        costs = (device.cost(graph.node(graph.operations[position])).microseconds for position in step.positions)
        return device.step_overhead_us + device.transfer_us(step.input_bytes + step.output_bytes) + sum(costs)

    def ratios(values, chosen):
        npu, cpu = resolve_devices([NpuDevice(with_constants(profile, keys, values)), "cpu"])
        times = [
            sum(step_us(cpu if step.device == "cpu" else npu, model.main, step) for step in steps[model]) / 1000
            for _, model, _ in chosen
        ]
        return np.array(times) / [getattr(latencies, column) for *_, latencies in chosen]

    def fitted(chosen):
        return least_squares(lambda values: np.log(ratios(values, chosen)), *zip(*keys.values(), strict=True))

    shipped = [getattr(getattr(profile, section), key) for section, key in (key.split(".") for key in keys)]
    print(f"{name}, {column}:")
    for key, before, after in zip(keys, shipped, fitted(models), strict=True):
        print(f"  {key:34} {before:8.3g} in the profile, {after:8.3g} refitted")
    results = {"as shipped": ratios(shipped, models)}
    if column == "vsi_npu":
        results["left out"] = [ratios(fitted([m for m in models if m is not out]), [out])[0] for out in models]
    for at, (model_name, _, latencies) in enumerate(models):
        figures = ", ".join(f"{values[at]:.2f}x {title}" for title, values in results.items())
        print(f"  {model_name:34} {getattr(latencies, column):8.3f} ms published; {figures}")
    for title, values in results.items():
        print(f"  {title}: the zoo's {len(IN_ZOO)}: {summary(values[: len(IN_ZOO)])}; all: {summary(values)}")


def fit(_):
    models = [(name, specialize(Model.from_tflite(content)), figures) for name, content, figures in published_models()]
    fit_profile("vsi-npu", CPU_CONSTANTS, models, "cortex_a53")
    fit_profile("ethos-u65-256", CPU_CONSTANTS, models, "cortex_a55")
    fit_profile("vsi-npu", NPU_CONSTANTS, models, "vsi_npu")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", choices=["zoo", "layers", "fit"])
    parser.add_argument("--vela", default="vela", help="Vela's executable")
    parser.add_argument("--count", type=int, default=6, help="generated models of each kind")
    parser.add_argument("--seed", type=int, default=100, help="the first model's")
    arguments = parser.parse_args()
    {"zoo": zoo, "layers": layers, "fit": fit}[arguments.report](arguments)
