"""Generates the native driver, which walks a program's calls and shares each among the crew.

A shared call is cut into one piece for each thread and announced by a new ticket. A thread claims a piece by raising
that piece's seat to the ticket, its own seat first, so the same rows stay with the same core from layer to layer.
The caller claims whatever is left, so it never waits for a helper that is asleep or slow to wake. The call's fields
are read only after a claim succeeds: the caller cannot have moved on while a piece is unfinished.
"""

import functools
import platform
import time

from ..native.abi import CANCELLED, FIRST_FAULT, LINE_WORDS, CallField, CrewField, JobField, SeatField
from .codegen import KERNEL_SIGNATURE, assemble, define
from .ir import I8, I32, I64, PTR, VOID, Code, Index, Pointer, Value
from .vector import VECTORS

_CLOCK = getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)  # the one behind time.monotonic_ns
_HELPER_SPIN_NS = 100_000
"""How long an idle helper looks for work before it sleeps: about twice what waking it costs."""
_CALLER_SPINS = 2000
"""After this many looks the caller yields its core, in case the helper that it waits for needs it."""


def _argument(code: Code, name: str) -> Pointer:
    return Pointer(Value(code, PTR, f"%{name}"), I64)


def _follow(field: Pointer) -> Pointer:
    return Pointer(field.cast(PTR).load(), I64)


def _observe(field: Pointer) -> Value:
    return field.base.code.emit(I64, f"load atomic i64, {field.address} acquire, align 8")


def _publish(field: Pointer, value: Index) -> None:
    field.base.code.line(f"store atomic {field.base.code.index(value)}, {field.address} release, align 8")


def _update(field: Pointer, operation: str, value: Index) -> Value:
    """Change a word atomically, and give what it held."""
    return field.base.code.emit(I64, f"atomicrmw {operation} {field.address}, {field.base.code.index(value)} seq_cst")


def _local(code: Code, words: int) -> Pointer:
    with code.at_entry():
        return Pointer(code.emit(PTR, f"alloca i64, i32 {words}"), I64)


def _now(code: Code) -> Value:
    timespec = _local(code, 2)
    code.call(I32, "clock_gettime", code.constant(I32, _CLOCK), timespec.address)
    return timespec.load() * 1_000_000_000 + (timespec + 1).load()


def _pause(code: Code) -> None:
    if platform.machine() == "x86_64":
        code.call(VOID, "llvm.x86.sse2.pause")


def _pass_byte(code: Code, function: str, descriptor: Pointer) -> None:
    code.call(I64, function, descriptor.load().convert(I32), _local(code, 1).address, code.index(1))


def _seat(crew: Pointer, number: Index) -> Pointer:
    return crew + CrewField.SEATS + number * LINE_WORDS


def _do_piece(code: Code, job: Pointer, call: Pointer, piece: Index, pieces: Index) -> Value:
    work = (call + CallField.WORK).load()
    scratch = _follow(job + JobField.SCRATCH).cast(I8) + (job + JobField.SCRATCH_STRIDE).load() * piece
    operands = _follow(call + CallField.OPERANDS).address
    kernel = _follow(call + CallField.KERNEL).address
    status = code.call(I32, kernel, operands, work * piece // pieces, work * (piece + 1) // pieces, scratch.address)
    return status.convert(I64)


def _claim_pieces(code: Code, crew: Pointer, ticket: Value, own_seat: Index) -> None:
    pieces = ticket & 255
    with code.loop(0, pieces) as turn:
        piece = code.index(turn.index + own_seat) % pieces
        claimed = _seat(crew, piece) + SeatField.CLAIMED
        with code.when(_observe(claimed) < ticket), code.when(_update(claimed, "max", ticket) < ticket):
            status = _do_piece(code, _follow(crew + CrewField.JOB), _follow(crew + CrewField.CALL), piece, pieces)
            with code.when(status.differs(0)):
                _publish(crew + CrewField.FAULT, status)
            _update(crew + CrewField.UNFINISHED, "sub", 1)


def _share(code: Code, crew: Pointer, job: Pointer, call: Pointer, pieces: Value) -> Value:
    (crew + CrewField.JOB).store(job.address)
    (crew + CrewField.CALL).store(call.address)
    _publish(crew + CrewField.FAULT, 0)
    _publish(crew + CrewField.UNFINISHED, pieces)
    ticket = (_observe(crew + CrewField.TICKET) | 255) + 1 + pieces
    _publish(crew + CrewField.TICKET, ticket)
    with code.loop(1, pieces) as helper:
        seat = _seat(crew, helper.index)
        with code.when(_observe(seat + SeatField.ASLEEP).differs(0)):
            _publish(seat + SeatField.ASLEEP, 0)
            _pass_byte(code, "write", seat + SeatField.WAKE_BY)
    _claim_pieces(code, crew, ticket, 0)

    code.place("wait")
    with code.loop(0, _CALLER_SPINS):
        with code.when(_observe(crew + CrewField.UNFINISHED).equals(0)):
            code.jump("finished")
        _pause(code)
    code.call(I32, "sched_yield")
    code.jump("wait")
    code.place("finished")
    return _observe(crew + CrewField.FAULT)


def _run(code: Code) -> None:
    job, cancelled, stamps = (_argument(code, name) for name in ("job", "cancelled", "stamps"))
    crew = _follow(job + JobField.CREW)
    stamping = code.emit(I64, f"ptrtoint {stamps.address} to i64").differs(0)
    threads, outcome, status = (_local(code, 1) for _ in range(3))

    threads.store(code.index(1))
    wanted = Value(code, I64, "%threads")
    with code.when(wanted > 1), code.when(_update(crew + CrewField.TAKEN, "xchg", 1).equals(0)):
        threads.store(wanted)

    started = _now(code)
    with code.when(stamping):
        stamps.store(started)
    with code.loop(0, (job + JobField.COUNT).load(), may_be_empty=True) as step:
        with code.when(code.emit(I32, f"load volatile i32, {cancelled.address}").differs(0)):
            outcome.store(code.index(CANCELLED))
            code.jump("done")
        call = _follow(job + JobField.CALLS) + step.index * len(CallField)
        pieces = (call + CallField.MAX_PIECES).load().minimum(threads.load())
        with code.when(pieces.equals(1)):
            status.store(_do_piece(code, job, call, 0, 1))
        with code.when(pieces > 1):
            status.store(_share(code, crew, job, call, pieces))
        with code.when(status.load().differs(0)):
            outcome.store(code.index(FIRST_FAULT - step.index))
            code.jump("done")
        with code.when(stamping):
            (stamps + step.index + 1).store(_now(code))
    outcome.store(_now(code) - started)

    code.place("done")
    with code.when(threads.load() > 1):
        _publish(crew + CrewField.TAKEN, 0)
    code.leave(outcome.load())


def _assist(code: Code) -> None:
    crew, number = _argument(code, "crew"), Value(code, I64, "%seat")
    seen, idle_since = _local(code, 1), _local(code, 1)
    seen.store(code.index(0))
    code.place("rest")
    idle_since.store(_now(code))

    code.place("look")
    with code.loop(0, 32):
        ticket = _observe(crew + CrewField.TICKET)
        with code.when(ticket.differs(seen.load()) & (number < (ticket & 255))):
            seen.store(ticket)
            _claim_pieces(code, crew, ticket, number)
            code.jump("rest")
        _pause(code)
    with code.when(_now(code) - idle_since.load() < _HELPER_SPIN_NS):
        code.jump("look")
    # A ticket that slips in before this flag is set costs one call its helper, and nothing more.
    _publish(_seat(crew, number) + SeatField.ASLEEP, 1)
    _pass_byte(code, "read", _seat(crew, number) + SeatField.WAIT_ON)
    code.jump("rest")


def _run_jobs(code: Code) -> None:
    """A kernel whose operands are jobs. Each is replaced by what its run returned."""
    never = _local(code, 1)
    never.store(code.index(0))
    with code.loop(Value(code, I64, "%begin"), Value(code, I64, "%end")) as step:
        word = _argument(code, "operands") + step.index
        arguments = _follow(word).address, never.address, code.index(1), Value(code, PTR, "null")
        word.store(code.call(I64, Value(code, PTR, "@run"), *arguments))
    code.leave(code.constant(I32, 0))


def _run_each(code: Code) -> None:
    """Makes a job of one call, to `run_jobs`, and runs it."""
    call, job, never = (_local(code, words) for words in (len(CallField), len(JobField), 1))
    threads, nothing = Value(code, I64, "%threads"), code.index(0)
    for value, field in (
        (Value(code, PTR, "@run_jobs"), call + CallField.KERNEL),
        (Value(code, PTR, "%jobs"), call + CallField.OPERANDS),
        (Value(code, I64, "%count"), call + CallField.WORK),
        (threads, call + CallField.MAX_PIECES),
        (call.address, job + JobField.CALLS),
        (code.index(1), job + JobField.COUNT),
        (nothing, job + JobField.SCRATCH),
        (nothing, job + JobField.SCRATCH_STRIDE),
        (Value(code, PTR, "%crew"), job + JobField.CREW),
        (nothing, never),
    ):
        field.store(value)
    code.call(I64, Value(code, PTR, "@run"), job.address, never.address, threads, Value(code, PTR, "null"))
    code.line("ret void")
    code.label("end")


@functools.cache
def driver_object() -> bytes:
    functions, declarations = [], set()
    for signature, write in (
        ("i64 @run(ptr %job, ptr %cancelled, i64 %threads, ptr %stamps)", _run),
        ("void @assist(ptr %crew, i64 %seat)", _assist),
        (KERNEL_SIGNATURE.format("run_jobs"), _run_jobs),
        ("void @run_each(ptr %jobs, i64 %count, i64 %threads, ptr %crew)", _run_each),
    ):
        write(code := Code())
        functions.append(define(signature, code.text))
        declarations |= code.declarations
    return assemble(functions, declarations, VECTORS["portable"])
