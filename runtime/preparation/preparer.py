"""Choosing where a model is prepared: on a thread if it is tiny, else from the disk cache, else in a helper."""

import hashlib
import io
import logging
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import trio

from ...device import Device
from ...device.gil import share_gil
from ...device.process import Child, ChildLost, as_failure
from ...protocol.status import ErrorStatus, NNLoopError
from .cache import DiskCache, code_fingerprint
from .prepared import NeedsCompiler, Prepared, Recipe, is_built_in, prepare

log = logging.getLogger("nnloop")

T = TypeVar("T")

_HELPER_MODULE = f"{__package__}.helper"
_HELPERS = 2
"""So that one huge model does not hold up every other."""
_THREADS = 4
_TINY_BYTES = 1 << 16
_HELPER_SECONDS = 900.0


class _Errand:
    """What the task that waits for a helper shares with the thread that asks it."""

    helper: Child | None = None
    cancelled = False


class Preparer:
    def __init__(self, devices: Sequence[Device], cache: DiskCache | None) -> None:
        """Blocks."""
        self._devices = tuple(devices)
        self._cache = cache
        identity = _identity(devices)
        self._context = identity and identity + code_fingerprint()
        """What a prepared form depends on besides its recipe; None if no other process could make it."""
        self._threads = trio.CapacityLimiter(_THREADS)
        self._seats = trio.CapacityLimiter(_HELPERS)
        self._helpers: set[Child] = set()
        self._idle: list[Child] = []
        self._lock = threading.Lock()
        self._closed = False

    async def on_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return await trio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=self._threads)
        except Exception as error:
            failure = as_failure(error)
        raise failure

    async def prepare(self, recipe: Recipe, load: Callable[[Prepared], T]) -> T:
        """Prepare, and give what `load`, which runs on a thread, makes of that."""

        def without_helper() -> T | None:
            prepared = self._prepare_here(recipe) or self._from_cache(recipe)
            return prepared and load(prepared)

        if loaded := await self.on_thread(without_helper):
            return loaded
        async with self._seats:
            content = await self._ask_helper(recipe)
        return await self.on_thread(lambda: load(self._keep(recipe, content)))

    def close(self) -> None:
        """Blocks."""
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
            helpers = list(self._helpers)
        for helper in helpers:
            helper.kill()
        for helper in idle:
            helper.close()

    def _prepare_here(self, recipe: Recipe) -> Prepared | None:
        if self._context is None:
            return prepare(recipe, self._devices)
        source, compiling = recipe.source, recipe.options.compile
        if len(source.content) > _TINY_BYTES or compiling == "always" or (source.is_tflite and compiling == "auto"):
            return None
        try:
            return prepare(recipe, self._devices, may_compile=False)
        except NeedsCompiler:
            return None

    def _from_cache(self, recipe: Recipe) -> Prepared | None:
        content = self._cache and self._cache.get(f"{self._context} {recipe.key}")
        if not content:
            return None
        log.debug("prepare: found in the cache")
        return pickle.load(_PoliteReader(content))

    def _keep(self, recipe: Recipe, content: bytes) -> Prepared:
        if self._cache:
            self._cache.put(f"{self._context} {recipe.key}", content)
        return pickle.load(_PoliteReader(content))

    async def _ask_helper(self, recipe: Recipe) -> bytes:
        errand = _Errand()
        try:
            limiter = trio.CapacityLimiter(1)  # the seat is the limit; a wait here must not take a tiny model's thread
            return await trio.to_thread.run_sync(self._consult, recipe, errand, abandon_on_cancel=True, limiter=limiter)
        except trio.Cancelled:
            with self._lock:
                errand.cancelled, helper = True, errand.helper
            if helper:
                helper.kill()
            raise
        except Exception as error:
            failure = as_failure(error)
        raise failure

    def _consult(self, recipe: Recipe, errand: _Errand) -> bytes:
        while True:
            helper, is_new = self._hire(errand)
            try:
                return helper.ask((recipe, self._devices), _HELPER_SECONDS)
            except ChildLost as lost:
                if is_new:  # an older one may have exited for idleness, or been killed, before it was asked
                    message = f"the process that was preparing the model {lost}"
                    raise NNLoopError(ErrorStatus.GENERAL_FAILURE, message) from None
            finally:
                self._dismiss(helper, errand)

    def _hire(self, errand: _Errand) -> tuple[Child, bool]:
        with self._lock:
            if self._closed or errand.cancelled:
                raise NNLoopError(ErrorStatus.DEVICE_UNAVAILABLE, "the sandbox is closed")
            is_new = not self._idle
            try:
                errand.helper = Child(_HELPER_MODULE) if is_new else self._idle.pop()
            except OSError as error:
                message = f"cannot start a process to prepare the model: {error}"
                raise NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT, message) from None
            self._helpers.add(errand.helper)
            return errand.helper, is_new

    def _dismiss(self, helper: Child, errand: _Errand) -> None:
        with self._lock:
            errand.helper = None
            if helper.exit_code is None and not (self._closed or errand.cancelled):
                self._idle.append(helper)
                return
            self._helpers.discard(helper)
        helper.close()


class _PoliteReader:
    """Feeds the unpickler. `pickle.loads` would hold the GIL from first to last, copying the weights included."""

    def __init__(self, content: bytes) -> None:
        self._bytes = np.frombuffer(content, np.uint8)
        self._file = io.BytesIO(content)
        self.readline = self._file.readline

    def read(self, size: int) -> bytes:
        share_gil()
        return self._file.read(size)

    def readinto(self, buffer: memoryview) -> int:
        start = self._file.tell()
        np.frombuffer(buffer, np.uint8)[:] = self._bytes[start : self._file.seek(start + len(buffer))]
        return len(buffer)


class _StablePickler(pickle.Pickler):
    def persistent_id(self, obj: Any) -> list[str] | None:
        """A set's order differs from one process to the next."""
        return sorted(map(repr, obj)) if isinstance(obj, set | frozenset) else None


def _identity(devices: Sequence[Device]) -> str | None:
    """A digest of the devices and their profiles, or None if a helper could not rebuild them."""
    if not all(map(is_built_in, devices)):
        return None
    content = io.BytesIO()
    pickler = _StablePickler(content)
    pickler.fast = True
    try:
        pickler.dump(list(devices))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return None if b"__main__" in content.getvalue() else hashlib.sha256(content.getvalue()).hexdigest()
