"""Child processes that answer pickled questions and never outlive their parent.

A child starts with `python -P -m`, so it imports neither the host's `__main__` nor a `numpy.py` in the user's folder.
It has a process group of its own: Ctrl-C reaches only the parent, which can then drain, and if the parent dies while
the child is stopped, the kernel hangs the child up.
"""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

from ..protocol.status import ErrorStatus, NNLoopError

_PARENT_CHECK_SECONDS = 0.1

_abandoned_at_fork: WeakSet[Any] = WeakSet()


def abandon_at_fork(owner: Any) -> None:
    """Call `owner.abandon()` in a fork of this process, which has none of our threads but shares our pipes."""
    _abandoned_at_fork.add(owner)


os.register_at_fork(after_in_child=lambda: [owner.abandon() for owner in _abandoned_at_fork])


class ChildLost(Exception):
    """The child died, or was killed for not answering."""


class Child:
    """The parent's side. One thread asks at a time; any thread may kill."""

    def __init__(self, module: str, descriptors: Sequence[int] = ()) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            inherited = (theirs.fileno(), *descriptors)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(os.getpid()), *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=inherited,
                process_group=0,
                env=_environment(),
            )
        self._stream = self._socket.makefile("rwb")
        self.pid = self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def ask(self, question: Any, timeout: float | None) -> Any:
        """The child's answer. If that is an error, it is raised."""
        try:
            self._socket.settimeout(timeout)
            pickle.dump(question, self._stream, pickle.HIGHEST_PROTOCOL)
            self._stream.flush()
            answer = pickle.load(self._stream)
        except TimeoutError:
            self.kill()
            raise ChildLost(f"did not answer within {timeout:g} s") from None
        except (OSError, EOFError, pickle.UnpicklingError):
            raise ChildLost(self.kill()) from None
        except BaseException:  # half a message has passed, so no later one would be understood
            self.kill()
            raise
        if isinstance(answer, NNLoopError):
            raise answer
        return answer

    def kill(self) -> str:
        """End the process if it still runs, and say how it ended."""
        self._process.kill()
        code = self._process.wait()
        return f"exited with status {code}" if code >= 0 else f"died of signal {-code} ({signal.strsignal(-code)})"

    def close(self) -> None:
        """For the thread that asks."""
        self.kill()
        with self._socket, contextlib.suppress(OSError):  # half a question may still be buffered
            self._stream.close()


def _environment() -> dict[str, str]:
    """The parent's import path without the user's own folders, and no BLAS threads beside ours."""
    own = {"", os.curdir, "" if sys.flags.safe_path else sys.path[0]}
    with contextlib.suppress(FileNotFoundError):
        own.add(os.getcwd())
    own.discard(str(Path(__file__).parents[2]))  # nnloop itself may be installed beside the script
    path = [*(str(entry) for entry in sys.path if entry not in own), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}


def inherited_descriptors() -> list[int]:
    """In a child: the descriptors that were given to `Child`."""
    return [int(argument) for argument in sys.argv[3:]]


def answer_parent(answer: Callable[[Any], Any], idle_seconds: float | None = None) -> None:
    """In a child: answer questions until the parent goes or none comes for `idle_seconds`, then exit."""
    threading.Thread(target=_follow_parent, args=(int(sys.argv[1]),), daemon=True).start()
    channel = socket.socket(fileno=int(sys.argv[2]))
    channel.settimeout(idle_seconds)
    stream = channel.makefile("rwb")
    try:
        while True:
            pickle.dump(_attempt(answer, pickle.load(stream)), stream, pickle.HIGHEST_PROTOCOL)
            stream.flush()
    except (OSError, EOFError, pickle.UnpicklingError):
        os._exit(0)


def _attempt(answer: Callable[[Any], Any], question: Any) -> Any:
    try:
        return answer(question)
    except Exception as error:
        return as_failure(error)


def _follow_parent(parent: int) -> None:
    # A closed socket is not enough: the child may be busy, and a fork of the parent keeps the socket open.
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(0)


def as_failure(error: BaseException) -> NNLoopError:
    """Any exception as the error that a caller is given."""
    if isinstance(error, NNLoopError):
        return error
    if isinstance(error, MemoryError):
        return NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, "out of memory")
    failure = NNLoopError(ErrorStatus.GENERAL_FAILURE, f"{type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
