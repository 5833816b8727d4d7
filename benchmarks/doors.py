"""What each door adds to one call, on a tiny and a large model. Needs the zoo and the extra `http`.

Calls are made one at a time, on `cpu` with one thread. The Ray row needs `make bench-ray`.
"""

import argparse
import asyncio
import importlib.util
import statistics
import sys
import time
from pathlib import Path

import trio

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import load
from serving import MODELS, Column, example, http_target
from tables import print_table

from nnloop.protocol import connect
from nnloop.runtime import aio, blocking, open_sandbox
from support.data import zoo_path
from support.isolated_ray import is_isolated, local_ray
from support.serving import LOOPBACK, server_process

SANDBOX = {"devices": ["cpu"], "threads": 1}


def server_flags():
    return [f"--devices={','.join(SANDBOX['devices'])}", "--threads=1"]


class Stopwatch:
    """Iterate over it to time each turn of the loop."""

    def __init__(self, seconds):
        self._seconds, self._turns = seconds, []

    def __iter__(self):
        end = time.perf_counter() + self._seconds
        while (start := time.perf_counter()) < end:
            yield
            self._turns.append(time.perf_counter() - start)

    @property
    def median_us(self):
        return 1e6 * statistics.median(self._turns)


async def time_awaited(opening, watches):
    async with opening as sandbox:
        for name, watch in watches.items():
            model, (x, expected) = await sandbox.prepare(zoo_path(MODELS[name])), example(name)
            for _ in watch:
                result = await model.execute([x])
            assert result.outputs[0].tobytes() == expected


def trio_door(watches):
    trio.run(time_awaited, open_sandbox(**SANDBOX), watches)


def asyncio_door(watches):
    asyncio.run(time_awaited(aio.open_sandbox(**SANDBOX), watches))


def blocking_door(watches):
    with blocking.open_sandbox(**SANDBOX) as sandbox:
        for name, watch in watches.items():
            model, (x, expected) = sandbox.prepare(zoo_path(MODELS[name])), example(name)
            for _ in watch:
                result = model.execute([x])
            assert result.outputs[0].tobytes() == expected


def socket_door(watches):
    with server_process(*server_flags()) as server:
        trio.run(time_awaited, connect(server.addresses[0]), watches)


def http_door(watches):
    arguments = [f"--model={name}={zoo_path(MODELS[name])}" for name in watches]
    arguments += [*server_flags(), "--listen", LOOPBACK, "--http=127.0.0.1:0"]
    with server_process(*arguments, listeners=2) as server:
        for name, watch in watches.items():
            connection = load.Connection(http_target(server.addresses[1], Column(name, 1)))
            with connection.socket:
                for _ in watch:
                    connection.call()


def ray_door(watches):
    with local_ray() as serve:
        from nnloop.runtime.servers.ray_serve import application

        for name, watch in watches.items():
            handle, (x, expected) = serve.run(application(zoo_path(MODELS[name]), sandbox=SANDBOX)), example(name)
            assert handle.execute.remote([x]).result().outputs[0].tobytes() == expected
            for _ in watch:
                handle.execute.remote([x]).result()


DOORS = {
    "trio": trio_door,
    "blocking": blocking_door,
    "asyncio": asyncio_door,
    "socket": socket_door,
    "http": http_door,
    "ray": ray_door,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--door", action="append", choices=DOORS, help="repeatable; default: all")
    parser.add_argument("--column", action="append", choices=MODELS, help="repeatable; default: both")
    parser.add_argument("--seconds", type=float, default=3.0, help="for each measurement")
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--large", default=MODELS["large"], help="the zoo model for the second column")
    arguments = parser.parse_args()
    SANDBOX["devices"], MODELS["large"] = arguments.devices.split(","), arguments.large
    has_ray = importlib.util.find_spec("ray") and is_isolated()
    names, medians = arguments.column or list(MODELS), {}
    for door in ["trio", *(door for door in arguments.door or DOORS if door != "trio")]:
        if door == "ray" and not has_ray:
            print("No Ray row: run `make bench-ray` for it.\n")
            continue
        watches = {name: Stopwatch(arguments.seconds) for name in names}
        DOORS[door](watches)
        medians[door] = [watch.median_us for watch in watches.values()]

    def cells(door):
        for median, base in zip(medians[door], medians["trio"], strict=True):
            yield from (f"{median:,.1f}", f"{median - base:+,.1f} ({median / base:.2f}x)")

    headings = [heading for name in names for heading in (f"{MODELS[name]}, us", "beside trio")]
    print_table(["Median call", *headings], [[door, *cells(door)] for door in medians])


if __name__ == "__main__":
    main()
