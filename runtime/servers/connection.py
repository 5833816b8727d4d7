"""One client of the socket server: messages in, exactly one answer out for each request.

Everything here is a callback. An `execute` goes from the poller through the decoder into the SandBox, and its answer
comes back through `_on_done`, with no task, cancel scope or channel on the way. Only slow methods get a task.
"""

import logging
import socket
import ssl
from collections.abc import Callable
from typing import Any, Protocol

import trio

from ...protocol.results import Output, Result, StepDone
from ...protocol.status import ErrorStatus, NNLoopError, invalid
from ...protocol.wire import NOTIFICATION, REQUEST, Decoder, Encoder, decode_inputs
from .limits import Share
from .link import Link
from .listeners import is_own_user
from .methods import IMMEDIATE, SLOW, Methods, Params
from .poller import Poller
from .service import Service, explained, shutting_down

_log = logging.getLogger("nnloop.server")

_IMPATIENT_SECONDS = 2.0
"""How long a stalled client may keep its bytes while others are being refused."""
_LINGER_SECONDS = 0.5

Tag = tuple[int, int]
"""A request's id, and the bytes that it is charged."""


class _Cancellable(Protocol):
    def cancel(self) -> None: ...


class _Stall:
    """Measures how long a value has stayed the same. None never stalls."""

    def __init__(self) -> None:
        self._progress: object = None
        self._since = 0.0

    def seconds(self, progress: object, now: float) -> float:
        if progress is None or progress != self._progress:
            self._progress, self._since = progress, now
        return now - self._since


class Connection:
    def __init__(
        self,
        sock: socket.socket | ssl.SSLSocket,
        service: Service,
        poller: Poller,
        encoder: Encoder,
        tasks: trio.Nursery,
        on_close: Callable[["Connection"], None],
    ) -> None:
        self._service = service
        self._encoder = encoder
        self._tasks = tasks
        self._forget = on_close
        self._methods = Methods(service, f"connection {sock.fileno()}", is_own_user(sock))
        self._share = Share(service.budget)
        self._decoder = Decoder(self, service.limits.message_bytes)
        self._pending: dict[int, _Cancellable] = {}
        self._ended = False
        self._receiving, self._sending, self._lingering, self._greeting = _Stall(), _Stall(), _Stall(), _Stall()
        self._link = Link(sock, poller, self._share, service.limits.large_bytes, self._on_data, self._on_close)

    @property
    def busy(self) -> bool:
        return bool(self._pending) or self._link.progress is not None

    def end(self, error: NNLoopError, call: int | None = None) -> None:
        """Answer every request with `error`, and hang up."""
        if not self._ended:
            self._service.quick.run()
            for unanswered in (*self._pending, call):
                self._link.send(self._encoder.error(unanswered, error), True)
            self._let_go()
            self._link.end()

    def close(self) -> None:
        self._link.close()

    def check_progress(self, now: float) -> None:
        """Drop a client that has stalled in the middle of something."""
        link, limit = self._link, self._service.limits.stall_seconds
        patience = min(_IMPATIENT_SECONDS, limit) if self._share.is_in_the_way else limit
        if self._sending.seconds(link.progress, now) > patience:
            _log.debug("dropped a client that has stopped reading")
            link.close()
        elif self._lingering.seconds((self._ended and link.progress is None) or None, now) > _LINGER_SECONDS:
            link.close()
        elif self._receiving.seconds(self._decoder.progress if link.reading else None, now) > patience:
            self.end(_too_slow(f"the rest of a message did not come within {patience:g} s"), _id(self._decoder.head))
        elif self._greeting.seconds(not self._methods.authenticated or None, now) > limit:
            self.end(_too_slow(f"the token did not come within {limit:g} s"))

    # The link's callbacks.

    def _on_data(self, piece: memoryview) -> int:
        try:
            self._decoder.feed(piece)
        except Exception as error:
            self.end(explained(error), _id(self._decoder.head))
        return self._decoder.wanted

    def _on_close(self) -> None:
        self._let_go()
        self._forget(self)

    def _let_go(self) -> None:
        self._ended = True
        pending, self._pending = self._pending, {}
        self._methods.close()  # first, and all at once: cancelling one request could start the next
        for request in pending.values():
            request.cancel()
        self._share.reserve(0, 0)
        self._decoder = Decoder(self, 1)

    # The decoder's receiver.

    def reserve(self, announced: int, stored: int) -> None:
        if announced and (self._ended or not self._methods.authenticated):
            raise _hello_first()
        self._share.reserve(announced, stored)

    def on_refusal(self, head: tuple[Any, Any] | None, error: NNLoopError) -> None:
        call = _id(head)
        if call is None or not self._methods.authenticated:
            self.end(error, call)
        else:
            self._refuse(call, error)

    def on_message(self, message: Any, size: int) -> None:
        if type(message) is not list or len(message) != 4 or message[0] != REQUEST or type(message[1]) is not int:
            return self._on_other(message)
        _, call, method, arguments = message
        if self._ended:
            return None
        try:
            params = arguments[0] if type(arguments) is list and len(arguments) == 1 else None
            if type(params) is not dict:
                if arguments not in ([], [None]):
                    raise invalid("a request's params must be an array that holds one map")
                params = {}
            if call in self._pending:
                raise invalid(f"the id {call} is in use by a request that has not been answered")
            if method == "execute" and self._methods.authenticated:
                self._execute(call, params, size)
            else:
                self._call(call, method, params, size)
        except Exception as error:
            self.on_refusal((REQUEST, call), explained(error))

    def _on_other(self, message: Any) -> None:
        match message:
            case [kind, str(method), list(arguments)] if kind == NOTIFICATION:
                call = arguments[0] if method == "cancel" and arguments else None
                if type(call) is int and call in self._pending:
                    self._pending[call].cancel()
            case [kind, int(call), *_] if kind == REQUEST:
                self.on_refusal((kind, call), invalid("a request must be [0, id, method, [params]]"))
            case _:
                self.end(invalid("expected MessagePack-RPC: [0, id, method, [params]] or [2, method, [...]]"))

    # Requests.

    def _execute(self, call: int, params: Params, size: int) -> None:
        methods, get = self._methods, params.get
        if self._service.draining:
            raise shutting_down()
        served, session = (methods.served(get("model")), None) if get("session") is None else methods.session(params)
        inputs = decode_inputs(get("inputs"))
        # A request that is answered on the spot, to a client that keeps up, holds nothing and so needs no admission.
        is_plain = len(params) == 2 and session is None and not self._share.unsent
        if is_plain and (form := served.model.quick_form(inputs)) and form.whole and not form.initial_state:
            self._service.quick.add(form.whole, inputs, self._on_quick_answer, call)
            return
        size += served.output_bytes
        self._share.admit(size)
        priority, on_event = get("priority"), self._on_event if get("stream") else None
        request = served.model.submit(
            inputs,
            self._on_done,
            (call, size),
            methods.owner,
            get("timeout"),
            "medium" if priority is None else priority,
            get("loop_timeout"),
            session,
            on_event,
        )
        if request is not None:
            self._pending[call] = request

    def _on_quick_answer(self, call: int, outcome: Result | NNLoopError) -> None:
        encoder = self._encoder
        self._link.send(encoder.result(call, outcome) if isinstance(outcome, Result) else encoder.error(call, outcome))

    def _on_event(self, tag: Tag, event: StepDone | Output) -> None:
        if not self._ended:
            self._link.send(self._encoder.event(tag[0], event), True)

    def _on_done(self, tag: Tag, outcome: Any) -> None:
        call, size = tag
        self._share.retire(size)
        if self._ended:
            return
        self._pending.pop(call, None)
        try:
            if type(outcome) is Result:
                answer = self._encoder.result(call, outcome)
            elif isinstance(outcome, NNLoopError):
                answer = self._encoder.error(call, outcome)
            else:
                answer = self._encoder.response(call, outcome)
        except Exception as error:
            answer = self._encoder.error(call, explained(error))
        self._link.send(answer, bool(self._pending))

    def _call(self, call: int, method: Any, params: Params, size: int) -> None:
        if not self._methods.authenticated and method != "hello":
            raise _hello_first()
        if type(method) is not str or not (method in IMMEDIATE or method in SLOW):
            known = ", ".join(sorted(["execute", *IMMEDIATE, *SLOW]))
            raise invalid(f"unknown method {method if type(method) is str else ''!r:.60}; the methods are {known}")
        if method in IMMEDIATE:
            self._link.send(self._encoder.response(call, IMMEDIATE[method](self._methods, params)))
        elif self._service.draining:
            raise shutting_down()
        else:
            self._share.admit(size)
            self._pending[call] = scope = trio.CancelScope()
            self._tasks.start_soon(self._call_slowly, (call, size), method, params, scope)

    async def _call_slowly(self, tag: Tag, method: str, params: Params, scope: trio.CancelScope) -> None:
        outcome = NNLoopError(ErrorStatus.CANCELLED, f"{method} was cancelled")
        with scope:
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
                outcome = await SLOW[method](self._methods, params)
            except Exception as error:
                outcome = explained(error)
        self._on_done(tag, outcome)

    def _refuse(self, call: int, error: NNLoopError) -> None:
        if not self._ended:
            self._link.send(self._encoder.error(call, error))


def _id(head: tuple[Any, Any] | None) -> int | None:
    return head[1] if head and head[0] == REQUEST and type(head[1]) is int else None


def _hello_first() -> NNLoopError:
    return invalid("this server needs a token: send hello with it first")


def _too_slow(message: str) -> NNLoopError:
    return NNLoopError(ErrorStatus.MISSED_DEADLINE_TRANSIENT, message)
