"""Time a model with the timeline off and on, interleaved in one run.

    python benchmarks/tracing.py [ZOO_NAME] [--devices cpu] [--seconds S]

Each figure is a whole awaited `execute` call.
"""

import argparse
import functools
import time

import trio
from tables import print_table
from timing import interleaved

from nnloop.runtime import open_sandbox
from nnloop.runtime.timeline import Recorder
from support.data import zoo_expected, zoo_path


async def main(options):
    inputs, _ = zoo_expected(options.model)
    async with open_sandbox(options.devices.split(",")) as sandbox:
        model = await sandbox.prepare(zoo_path(options.model))

        async def timed(recorder):
            sandbox.recorder = recorder
            start = time.perf_counter()
            await model.execute(inputs)
            return (time.perf_counter() - start) * 1e6

        recorders = {"off": None, "on": Recorder()}
        rivals = {name: functools.partial(trio.from_thread.run, timed, each) for name, each in recorders.items()}
        us = await trio.to_thread.run_sync(interleaved, rivals, options.seconds)
    row = [options.model, options.devices, f"{us['off']:.0f}", f"{us['on']:.0f}", f"{us['on'] / us['off'] - 1:+.1%}"]
    print_table(["Model", "Devices", "Off, us", "On, us", "Cost"], [row])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", default="mobilenet_v2_1.0_224_quant")
    parser.add_argument("--devices", default="vsi-npu,cpu")
    parser.add_argument("--seconds", type=float, default=10)
    trio.run(main, parser.parse_args())
