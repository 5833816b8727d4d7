"""A trio loop on a thread of its own, and calls into it that other threads can wait for and cancel.

Off the main thread, trio touches no signal handler and no wake-up descriptor, so the host keeps its own.
"""

import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio

from ...device.process import abandon_at_fork
from ...protocol.status import ErrorStatus, NNLoopError


def _closed() -> NNLoopError:
    return NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, "the sandbox or connection is closed")


class Call:
    """One piece of work on the loop. It ends exactly once, even if it is cancelled or the loop closes."""

    __slots__ = ("_notify", "_outcome", "has_ended", "stop")

    def __init__(self, notify: Callable[[], object]) -> None:
        self._notify = notify
        self._outcome: Any = None
        self.has_ended = False
        self.stop: Callable[[], object] | None = None
        """Set by the work itself: how to cancel it, on the loop."""

    def end(self, outcome: Any) -> None:
        """An outcome that is an exception is raised to the caller."""
        self._outcome, self.stop, self.has_ended = outcome, None, True
        self._notify()

    def take(self) -> Any:
        try:
            if isinstance(self._outcome, BaseException):
                raise self._outcome
            return self._outcome
        finally:
            self._outcome = None


Work = Callable[[Call], None]
"""Runs on the loop, and sees to it that the call ends."""


class Portal:
    def __init__(self) -> None:
        started: Future[tuple[trio.lowlevel.TrioToken, trio.Nursery]] = Future()
        self.is_closed = False
        self._thread = threading.Thread(target=self._run, args=(started,), name="nnloop-loop", daemon=True)
        self._thread.start()
        self._token, self.nursery = started.result()
        abandon_at_fork(self)

    def abandon(self) -> None:
        self.is_closed = True

    def begin(self, work: Work, notify: Callable[[], object]) -> Call:
        """`notify` is called, on any thread, when the call has ended."""
        call = Call(notify)
        if not self.is_closed:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._begin, work, call)
                return call
        call.end(_closed())
        return call

    def cancel(self, call: Call) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(lambda: call.stop and call.stop())

    def task(self, function: Callable[[], Awaitable[Any]]) -> Work:
        """The work of running an async function."""

        async def run(call: Call, scope: trio.CancelScope) -> None:
            outcome: Any = _closed()
            try:
                with scope:
                    outcome = await function()
            except Exception as error:
                outcome = error
            finally:
                call.end(outcome)
                del outcome

        def work(call: Call) -> None:
            scope = trio.CancelScope()
            call.stop = scope.cancel
            self.nursery.start_soon(run, call, scope)

        return work

    def close(self) -> None:
        """Cancel whatever still runs, and wait for the thread."""

        def shut() -> None:
            self.is_closed = True
            self.nursery.cancel_scope.cancel()

        if not self.is_closed:
            self._token.run_sync_soon(shut)
            self._thread.join()

    def _begin(self, work: Work, call: Call) -> None:
        try:
            if self.is_closed:
                raise _closed()
            work(call)
        except Exception as error:
            call.end(error)

    @staticmethod
    def _run(started: "Future[tuple[trio.lowlevel.TrioToken, trio.Nursery]]") -> None:
        async def main() -> None:
            async with trio.open_nursery() as nursery:
                started.set_result((trio.lowlevel.current_trio_token(), nursery))
                await trio.sleep_forever()

        try:
            trio.run(main)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)


class Held:
    """An async context manager kept open by one task, since trio's scopes must be left by the task that entered."""

    def __init__(self, portal: Portal, manager: AbstractAsyncContextManager[Any]) -> None:
        self._portal = portal
        self._manager = manager
        self._scope = trio.CancelScope()
        self._leave, self._left = trio.Event(), trio.Event()
        self._is_entered = False
        self._error: Exception | None = None

    async def enter(self) -> Any:
        return await self._portal.nursery.start(self._hold)

    async def exit(self, is_abrupt: bool) -> None:
        """An abrupt exit cancels what an orderly one would wait for."""
        if not self._is_entered:
            return
        if is_abrupt:
            self._scope.cancel()
        self._leave.set()
        await self._left.wait()
        if self._error is not None and not is_abrupt:
            raise self._error

    async def _hold(self, task_status: trio.TaskStatus[Any]) -> None:
        try:
            with self._scope:
                async with self._manager as value:
                    self._is_entered = True
                    task_status.started(value)
                    await self._leave.wait()
        except Exception as error:
            if not self._is_entered:
                raise
            self._error = error
        finally:
            self._left.set()
