"""The calling convention, shared by the generated driver and the Python that feeds it.

A kernel is `i32 kernel(ptr operands, i64 begin, i64 end, ptr scratch)`. It does the units of work from `begin` to
`end`, finds its weights and tensors through the array of addresses `operands`, may use `scratch` as it likes, and
returns non-zero if an index in its data is out of range. It holds no address, so layers of one shape share it.

The driver, `i64 run(ptr job, ptr cancelled, i64 threads, ptr stamps)`, makes a job's calls in order. It returns the
nanoseconds that they took, or one of the negative codes below. `run_each` runs several jobs side by side.
Every record is an array of 64-bit words.
"""

import enum

CANCELLED = -1
FIRST_FAULT = -2
"""Call `i` reports a bad index as FIRST_FAULT - i."""

MAX_THREADS = 16


class CallField(enum.IntEnum):
    KERNEL = 0
    OPERANDS = 1
    WORK = 2
    MAX_PIECES = 3


class JobField(enum.IntEnum):
    CALLS = 0
    COUNT = 1
    SCRATCH = 2
    SCRATCH_STRIDE = 3
    CREW = 4


LINE_WORDS = 16
"""Words that different threads write lie this far apart, on cache lines of their own."""


class CrewField(enum.IntEnum):
    TAKEN = 0
    TICKET = LINE_WORDS
    """A count of the calls shared so far, times 256, plus the number of pieces in the latest."""
    CALL = LINE_WORDS + 1
    JOB = LINE_WORDS + 2
    UNFINISHED = 2 * LINE_WORDS
    FAULT = 2 * LINE_WORDS + 1
    SEATS = 3 * LINE_WORDS


class SeatField(enum.IntEnum):
    """One line for each thread. Seat 0 is the caller's."""

    CLAIMED = 0
    """The latest ticket for which this seat's piece was taken, by its own thread or another."""
    ASLEEP = 1
    WAIT_ON = 2
    WAKE_BY = 3
