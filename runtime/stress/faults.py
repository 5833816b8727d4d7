"""Harming the NPU on a schedule, and timing its return."""

import contextlib
import random
from collections import Counter
from typing import Any

import psutil
import trio

from ...protocol.status import require
from .scenario import Scenario
from .targets import Target

_POLL_SECONDS = 0.02


class Saboteur:
    def __init__(self, target: Target, scenario: Scenario, process: psutil.Process | None) -> None:
        self.injected: Counter[str] = Counter()
        self.slowest_recovery: float | None = None
        """Seconds from a kill until the new NPU process had run a step."""
        self.killed_at: float | None = None
        """Set for as long as a killed NPU has not come back."""
        self._target = target
        self._scenario = scenario
        self._process = process

    async def check(self) -> None:
        """Refuse faults that cannot be done, before the run starts."""
        if self._scenario.faults:
            require(await self._npu(), "faults befall an NPU, and the SandBox has none")
        if "kill" in self._scenario.faults:
            require(self._process, "the fault 'kill' needs your own server on this machine; use 'crash' for another")

    async def run(self) -> None:
        generator = random.Random(self._scenario.seed)
        next_time = trio.current_time()
        while self._scenario.faults:
            next_time = max(next_time + self._scenario.fault_every, trio.current_time())
            await trio.sleep_until(next_time)
            kind = generator.choice(self._scenario.faults)
            if kind == "kill":
                await self._kill()
            else:
                await self._target.inject_fault(kind)
                self.injected[kind] += 1

    async def _npu(self) -> dict[str, Any]:
        return next((device for device in (await self._target.stats())["devices"] if device["name"] != "cpu"), {})

    async def _kill(self) -> None:
        before = await self._npu()
        with contextlib.suppress(psutil.Error):
            # Only ever a child of the SandBox, whatever number the statistics give.
            for child in self._process.children() if self._process else ():
                if child.pid == before["pid"]:
                    child.kill()
                    self.injected["kill"] += 1
                    await self._time_recovery(before)

    async def _time_recovery(self, before: dict[str, Any]) -> None:
        self.killed_at = killed_at = trio.current_time()
        while (restarted := await self._npu())["pid"] in (None, before["pid"]):
            await trio.sleep(_POLL_SECONDS)
        # An NPU that the models never use is back once it is healthy.
        while not (now := await self._npu())["healthy"] or 0 < now["executed"] == restarted["executed"]:
            await trio.sleep(_POLL_SECONDS)
        self.killed_at = None
        self.slowest_recovery = max(self.slowest_recovery or 0, trio.current_time() - killed_at)
