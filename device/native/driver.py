"""The process's one copy of the native driver, and the crew of threads that help a run."""

import ctypes
import functools
import os
import struct
import threading

import numpy as np

from .abi import LINE_WORDS, MAX_THREADS, CrewField, SeatField
from .linking import Library
from .memory import allocate

_Word = ctypes.c_int64
_Address = ctypes.c_void_p


class Driver:
    def __init__(self, content: bytes) -> None:
        self._library = Library(content)
        self.run = ctypes.CFUNCTYPE(_Word, _Address, _Address, _Word, _Address)(self._library.address("run"))
        self._run_each = ctypes.CFUNCTYPE(None, _Address, _Word, _Word, _Address)(self._library.address("run_each"))
        self._assist = ctypes.CFUNCTYPE(None, _Address, _Word)(self._library.address("assist"))
        self._crew = allocate(8 * (CrewField.SEATS + MAX_THREADS * LINE_WORDS)).view(np.int64)
        self._hiring = threading.Lock()
        self.crew_address: int = self._crew.ctypes.data
        self.seats = 1

    def run_each(self, jobs: list[int], threads: int) -> tuple[int, ...]:
        """What `run` returns for each job, with the jobs shared among the threads."""
        if threads > self.seats:
            self.hire(threads)
        layout = f"{len(jobs)}q"
        words = ctypes.create_string_buffer(struct.pack(layout, *jobs))
        self._run_each(words, len(jobs), threads, self.crew_address)
        return struct.unpack_from(layout, words)

    def hire(self, threads: int) -> None:
        """Start helpers until `threads` can work on one run. They stay in native code, asleep when idle."""
        with self._hiring:
            while self.seats < threads:
                seat = self._crew[CrewField.SEATS + self.seats * LINE_WORDS :]
                seat[SeatField.WAIT_ON], seat[SeatField.WAKE_BY] = os.pipe()
                arguments = (self.crew_address, self.seats)
                threading.Thread(target=self._assist, args=arguments, name="nnloop-crew", daemon=True).start()
                self.seats += 1


@functools.cache
def load_driver(content: bytes) -> Driver:
    return Driver(content)


os.register_at_fork(after_in_child=load_driver.cache_clear)  # a child has none of the crew's threads
