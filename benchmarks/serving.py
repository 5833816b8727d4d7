"""`nnloop serve` beside mosec wrapping LiteRT, under one load generator. Needs Linux, the zoo and the extra `bench`.

mosec gets the best of several settings in each column; nnloop gets its defaults. Everything listens on loopback.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trio

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import load
from tables import print_table

from nnloop.protocol import Model, connect
from support.data import zoo_expected, zoo_path
from support.serving import LOOPBACK, request, server_process

MODELS = {"tiny": "kws_ref_model", "large": "mobilenet_v2_1.0_224_quant"}
CORES = len(os.sched_getaffinity(0))
MOSEC_SETTINGS = {  # workers, batch, LiteRT's threads
    "tiny": [(1, 1, 1), (CORES, 1, 1), (1, 8, 1), (CORES, 8, 1), (CORES, 64, 1)],
    "large": [(CORES, 1, 1), (1, 1, CORES)],
}
MOSEC, CPU, NPU = "mosec + LiteRT", "nnloop, cpu", "nnloop, vsi-npu and cpu"
HTTP, PYTHON = "nnloop, cpu, HTTP", "nnloop, cpu, from nnloop's Python client"


class Column(NamedTuple):
    model: str
    connections: int
    depth: int = 1


COLUMNS = {
    "tiny-1": Column("tiny", 1),
    "tiny-16": Column("tiny", 16),
    "tiny-256": Column("tiny", 256),
    "tiny-pipelined": Column("tiny", 1, 256),
    "large-16": Column("large", 16),
}


def example(model):
    [x], [y] = zoo_expected(MODELS[model])
    return x, y.tobytes()


@contextmanager
def mosec(model, setting):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    x, _ = example(model)
    env = {**os.environ, "PEER_MODEL": str(zoo_path(MODELS[model])), "PEER_SETTING": ",".join(map(str, setting))}
    command = [sys.executable, Path(__file__).with_name("mosec_peer.py"), "--address=127.0.0.1", f"--port={port}"]
    command += ["--timeout=30000", "--log-level=error"]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
        try:
            yield load.Target(port, [load.http_request("/inference", x.tobytes())], first_answer(port, x))
        finally:
            process.terminate()


def first_answer(port, x):
    """XNNPACK rounds differently from the reference, so mosec is held to its own first answer."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(300):
        with suppress(OSError):
            return opener.open(f"http://127.0.0.1:{port}/inference", x.tobytes(), 30).read()
        time.sleep(0.1)
    raise TimeoutError("mosec did not start; is the extra `bench` installed?")


def measure_mosec(columns, seconds):
    """For each column, the best rate and its setting. mosec cannot pipeline, so that column takes its best of any."""
    best = {}
    for model, settings in MOSEC_SETTINGS.items():
        own = [column for column in columns if column.model == model]
        if any(column.depth > 1 for column in own):
            own = [column for column in COLUMNS.values() if column.model == model and column.depth == 1]
        for setting in settings if own else ():
            with mosec(model, setting) as target:
                for column in own:
                    if column.connections >= setting[1]:  # or else every batch waits out its timer
                        rate = load.requests_per_second(target, column.connections, 1, seconds)
                        for key in (column, Column(model, 1, 256)):
                            best[key] = max(best.get(key, (0,)), (rate, setting))
    return best


@contextmanager
def nnloop(devices, models):
    arguments = [f"--model={model}={zoo_path(MODELS[model])}" for model in models]
    arguments += ["--listen", LOOPBACK, "--http", "127.0.0.1:0", "--devices", devices]
    with server_process(*arguments, listeners=2) as server:
        yield server.addresses


def rpc_target(address, column):
    x, expected = example(column.model)
    ids = 1 if column.depth == 1 else 16 * column.depth
    return load.Target(load.port_of(address), load.rpc_requests(column.model, x, ids), expected)


def http_target(address, column):
    x, expected = example(column.model)
    graph = Model.from_tflite(zoo_path(MODELS[column.model]).read_bytes()).main
    body = load.inference_request(column.model, graph.tensors[graph.inputs[0]].name, x)
    return load.Target(load.port_of(address), [body], expected)


async def python_client(address, column, seconds):
    """As many tasks as the column has requests in flight, on one connection."""
    (x, expected), answered = example(column.model), 0

    async def work():
        nonlocal answered
        while True:
            assert (await model.execute([x])).outputs[0].tobytes() == expected
            answered += 1

    async with connect(address) as client:
        model = await client.model(column.model)
        async with trio.open_nursery() as nursery:
            for _ in range(column.connections * column.depth):
                nursery.start_soon(work)
            await trio.sleep(seconds)
            nursery.cancel_scope.cancel()
    return answered / seconds


def measure_nnloop(columns, rows, seconds):
    rates, models = {row: {} for row in rows}, {column.model for column in columns}

    def measure(row, make_target, address, column):
        if row in rows:
            target = make_target(address, column)
            rates[row][column] = load.requests_per_second(target, column.connections, column.depth, seconds)

    if {CPU, HTTP, PYTHON} & {*rows}:
        with nnloop("cpu", models) as (address, http):
            for column in columns:
                measure(CPU, rpc_target, address, column)
                if column.depth == 1:
                    measure(HTTP, http_target, http, column)
                if PYTHON in rows and (column.connections == 1 or column.model == "large"):
                    rates[PYTHON][column] = trio.run(python_client, address, column, seconds)
    if NPU in rows:
        with nnloop("vsi-npu,cpu", models) as (address, _):
            for column in columns:
                measure(NPU, rpc_target, address, column)
    return rates


def print_rates(names, rows, seconds):
    columns = [COLUMNS[name] for name in names]
    peer = measure_mosec(columns, seconds) if MOSEC in rows else {}
    rates = measure_nnloop(columns, [row for row in rows if row != MOSEC], seconds)

    def cell(rate, column):
        return "" if rate is None else f"{rate:,.0f}" + (f" ({rate / peer[column][0]:.2f}x)" if peer else "")

    table = [[row, *(cell(rates[row].get(column), column) for column in columns)] for row in rates]
    if peer:
        table.insert(0, [MOSEC, *(f"{peer[column][0]:,.0f}" for column in columns)])
        table.insert(1, ["its workers, batch, threads", *(str(peer[column][1])[1:-1] for column in columns)])
    print_table(["Requests a second", *names], table)


def print_latency_while_preparing(seconds):
    """The tiny model's latency at 1,000 requests a second: alone, and while the large one is compiled afresh."""
    message = request(0, "prepare", tflite=zoo_path(MODELS["large"]).read_bytes())
    with tempfile.TemporaryDirectory() as os.environ["NNLOOP_CACHE_DIR"], nnloop("cpu", ["tiny"]) as (address, _):
        target, end = rpc_target(address, COLUMNS["tiny-1"]), time.monotonic() + seconds
        alone = load.latencies(target, 0.001, lambda: time.monotonic() < end)
        preparer = load.Connection(load.Target(target.port, [message], b"\xa4plan"))
        with preparer.socket, ThreadPoolExecutor() as pool:
            prepared = pool.submit(preparer.call)
            meanwhile = load.latencies(target, 0.001, lambda: not prepared.done())
            prepared.result()
    rows = [
        [title, f"{len(measured):,}", *(f"{1e3 * value:.2f}" for value in np.percentile(measured, [50, 99, 100]))]
        for title, measured in (("alone", alone), ("while the large model is prepared", meanwhile))
    ]
    print_table(["The tiny model's latency", "requests", "p50, ms", "p99, ms", "max, ms"], rows)


def main():
    rows = {"mosec": MOSEC, "cpu": CPU, "npu": NPU, "http": HTTP, "python": PYTHON}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--column", action="append", choices=[*COLUMNS, "prepare"], help="repeatable; default: all")
    parser.add_argument("--row", action="append", choices=rows, help="repeatable; default: all")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each measurement")
    arguments = parser.parse_args()
    wanted = arguments.column or [*COLUMNS, "prepare"]
    print(f"{CORES} cores, shared with the load generator. Tiny is {MODELS['tiny']}; large is {MODELS['large']}.\n")
    if names := [name for name in wanted if name in COLUMNS]:
        print_rates(names, [rows[row] for row in arguments.row or rows], arguments.seconds)
    if "prepare" in wanted:
        print_latency_while_preparing(arguments.seconds)


if __name__ == "__main__":
    main()
