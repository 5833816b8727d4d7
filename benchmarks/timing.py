"""Timing rivals side by side, and the two rivals that the model benchmarks share."""

import statistics
import sys
import time
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

_TURNS = 12
_SETTLE_SECONDS = 0.04
"""Both runtimes' idle threads spin for a while, which would take a core from the rival's turn."""


def interleaved(rivals, seconds, settle=False):
    """Each rival's median call in microseconds. They take turns, so that the machine's moods fall on all alike.

    A rival that returns a float is timing itself.
    """
    times = {name: [] for name in rivals}
    for _ in range(_TURNS):
        for name, call in rivals.items():
            time.sleep(_SETTLE_SECONDS * settle)
            call()
            end = time.perf_counter() + seconds / _TURNS / len(rivals)
            while True:
                start = time.perf_counter()
                own = call()
                now = time.perf_counter()
                times[name].append(own if type(own) is float else (now - start) * 1e6)
                if now > end:
                    break
    return {name: statistics.median(each) for name, each in times.items()}


def litert_calls(path, inputs, threads):
    """On LiteRT's default XNNPACK path: a whole call (set, invoke and get), and the invoke alone."""
    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    feeds = [(detail["index"], x) for detail, x in zip(interpreter.get_input_details(), inputs, strict=True)]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def whole():
        for index, x in feeds:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    whole()
    return whole, interpreter.invoke
