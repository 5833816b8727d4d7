"""Stress an embedded SandBox from Python, with cancellations, disconnects and a crashing NPU."""

import sys

import trio

from nnloop.runtime import open_sandbox
from nnloop.runtime.demo import face_network
from nnloop.runtime.stress import Embedded, Scenario, StressRun, make_subject


async def main():
    # `make_subject` also takes the path of a .tflite file.
    subjects = [make_subject(face_network(side=8), count=32), make_subject(face_network(side=16, blocks=1), count=32)]
    scenario = Scenario(
        requests=None,
        seconds=1,
        concurrency=32,
        mix=(3, 1),
        priorities=(1, 2, 1),
        cancel=0.05,
        disconnect_every=0.2,
        faults=["crash"],
        fault_every=0.4,
        seed=7,
    )
    async with open_sandbox() as sandbox:
        report = await StressRun(Embedded(sandbox, partition="greedy"), subjects, scenario).run()

    print(f"{report.throughput:.0f} results a second; statuses {report.statuses}")
    for priority, latency in report.priorities.items():
        print(f"{priority:>6} priority: p50 {latency['p50']:.0f} us, p99 {latency['p99']:.0f} us")
    print(f"{report.wrong} wrong, {report.lost} lost, {report.duplicate} duplicate")
    return 0 if report.passed else 1


sys.exit(trio.run(main))
