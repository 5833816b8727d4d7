"""Requests that wait for their model to be compiled for their shapes or parameters."""

import time
from collections.abc import Callable

import trio
from attrs import define, field

from ...device.process import as_failure
from ...protocol.status import NNLoopError
from ..preparation import InputSpecs
from .forms import Form, Network
from .library import Library
from .request import Request


@define
class _Order:
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    requests: dict[Request, int] = field(factory=dict)
    """Each with the time at which it began to wait."""


class Specialising:
    """Requests for the same form share one compilation, which stops if all of them go."""

    def __init__(self, library: Library, resume: Callable[[Request, Form | NNLoopError], None]) -> None:
        self._library = library
        self._resume = resume
        self._orders: dict[tuple[Network, InputSpecs], _Order] = {}

    def wait_for(self, network: Network, specs: InputSpecs, request: Request) -> None:
        key = (network, specs)
        if key not in self._orders:
            self._orders[key] = _Order()
            trio.lowlevel.spawn_system_task(self._fulfil, network, specs, self._orders[key])
        order = self._orders[key]
        order.requests[request] = time.monotonic_ns()

        def leave(leaving: Request) -> None:
            del order.requests[leaving]
            if not order.requests:
                del self._orders[key]
                order.scope.cancel()

        request.leave_queue = leave

    async def _fulfil(self, network: Network, specs: InputSpecs, order: _Order) -> None:
        with order.scope:
            try:
                outcome = await self._library.specialise(network, specs)
            except Exception as error:
                outcome = as_failure(error)
            if not order.requests:
                return
            del self._orders[network, specs]
            for request, since_ns in order.requests.items():
                request.leave_queue, request.compiling_ns = None, time.monotonic_ns() - since_ns
            for request in order.requests:
                # Each caller raises an error of its own, so that tracebacks do not pile up on one.
                self._resume(request, outcome if isinstance(outcome, Form) else NNLoopError(*outcome.args))
