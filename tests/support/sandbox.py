"""Small models whose steps a test can hold up, count and watch."""

import os
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import trio
from attrs import evolve

from nnloop.device import Refusal
from nnloop.device.cpu import CpuDevice
from nnloop.protocol import Model, ModelBuilder, NNLoopError
from nnloop.protocol.graph import State, Tensor
from nnloop.protocol.operations.binary import Add, Mul
from nnloop.protocol.operations.control import Custom

SHAPE = (1, 4)
PATIENCE = 30
"""Seconds after which a test gives up on something that should have happened at once."""


def full(value, shape=SHAPE):
    return np.full(shape, value, np.float32)


def first(result):
    return result.outputs[0].flat[0]


def braked(builder, x, shape=SHAPE):
    return builder.apply_many(Custom("brake"), [x], [Tensor(np.float32, shape)])[0]


def scaling(factor=2, shape=SHAPE):
    builder = ModelBuilder()
    x = builder.input(np.float32, shape, name="x")
    return builder.build(builder.apply(Mul(), x, builder.constant(np.float32([factor])), name="y"))


def braking(shape=SHAPE):
    builder = ModelBuilder()
    return builder.build(braked(builder, builder.input(np.float32, shape), shape))


def alternating(brakes=1, shape=SHAPE):
    """Greedily partitioned: a doubling on the NPU before and after each brake on the CPU."""
    builder = ModelBuilder()
    two = builder.constant(np.float32([2]))
    x = builder.apply(Mul(), builder.input(np.float32, shape), two)
    for _ in range(brakes):
        x = builder.apply(Mul(), braked(builder, x, shape), two)
    return builder.build(x)


def forked():
    """Two independent outputs: x through the brake on the CPU, and 2x on the NPU."""
    builder = ModelBuilder()
    x = builder.input(np.float32, SHAPE)
    return builder.build(braked(builder, x), builder.apply(Add(), x, x, name="doubled"))


def accumulator(brake=True):
    """The sum of a session's inputs so far. The state is updated before the brake is reached."""
    builder = ModelBuilder()
    x, current = builder.input(np.float32, SHAPE), builder.input(np.float32, SHAPE)
    initial, total = builder.constant(full(0)), builder.apply(Add(), x, current)
    graph = builder.subgraph(braked(builder, total) if brake else total)
    return Model((evolve(graph, inputs=(x,), state=(State(current, total, initial),)),))


class Brake:
    """A custom operator that passes its input on, once it is let go. It fails on a negative one."""

    def __init__(self):
        self.seen = []
        self._free = threading.Event()
        self._free.set()
        self.options = {"custom_operators": {"brake": self}}

    def __call__(self, x, options):
        self.seen.append(float(x.flat[0]))
        assert self._free.wait(PATIENCE)
        if x.flat[0] < 0:
            raise ValueError("negative")
        return x

    def hold(self):
        self._free.clear()

    def let_go(self):
        self._free.set()

    async def reached(self, count=1):
        await until(lambda: len(self.seen) >= count)


class Board(CpuDevice):
    """A third party's device that takes multiplications, and lets a test replace what it returns."""

    name = "board"

    def __init__(self, spoil=lambda outputs: outputs):
        super().__init__()
        self._spoil = spoil

    def refusal(self, node):
        return None if isinstance(node.kind, Mul) else Refusal("only multiplications")

    def load(self, compiled, custom):
        executable = super().load(compiled, custom)
        run = executable.run
        executable.run = lambda inputs, control: (self._spoil(run(inputs, control)[0]), 1)
        return executable


class Answers(dict):
    """Collects `submit`'s answers by tag, in the order they come."""

    def __call__(self, tag, outcome):
        assert tag not in self
        self[tag] = outcome

    def statuses(self):
        return {tag: one.status.name if isinstance(one, NNLoopError) else "OK" for tag, one in self.items()}

    async def wait_for(self, count):
        await until(lambda: len(self) >= count)


def wait_until(condition):
    limit = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < limit, "it never happened"
        time.sleep(0.002)


async def until(condition):
    """Waits on a thread, so that it also works under a mock clock."""
    await trio.to_thread.run_sync(wait_until, condition)
    await trio.lowlevel.checkpoint()


@contextmanager
def fails(status, *words):
    with pytest.raises(NNLoopError) as caught:
        yield
    assert caught.value.status.name == status, caught.value
    assert all(word in caught.value.message for word in words), caught.value


def device(sandbox, name="vsi-npu"):
    return next(entry for entry in sandbox.stats()["devices"] if entry["name"] == name)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(module=""):
    """This process's live children that run the module."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if int(parent) == os.getpid() and state != "Z" and module in (folder / "cmdline").read_text():
                found.append(int(folder.name))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def resident_mib(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
