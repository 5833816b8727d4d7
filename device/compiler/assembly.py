"""From a schedule of tasks to a native program."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...protocol.graph import Subgraph
from ...protocol.limits import MAX_ARENA_BYTES, within
from ..native.abi import MAX_THREADS
from ..native.memory import AlignedBytes
from ..native.program import Call, NativeProgram, Port
from .codegen import Assembler
from .driver import driver_object
from .ir import I32
from .kernel import Kernel
from .lowering import Schedule
from .memory_plan import WeightStore, aligned, plan_arena
from .vector import Vectors
from .views import Buffer, View

_VECTOR_SLACK_BYTES = 512
"""Any kernel may read, but never write, this far past the end of an operand."""
_DIRECT_RESULT_BYTES = 256 << 10
"""A smaller result is quicker to copy out of the arena than to aim the kernels at."""
_INSTRUCTIONS_FOR_A_THREAD = 12_000
"""Less work than this does not repay handing it to another core."""


def build_program(graph: Subgraph, schedule: Schedule, vectors: Vectors) -> NativeProgram:
    with ThreadPoolExecutor(1, "nnloop-llvm") as pool:
        return _build(graph, schedule, vectors, Assembler(vectors, pool))


def _build(graph: Subgraph, schedule: Schedule, vectors: Vectors, assembler: Assembler) -> NativeProgram:
    weights = WeightStore()
    calls: list[Call] = []
    operands: list[tuple[Buffer | None, int]] = []  # a buffer of the arena, or None for the weights; and a byte offset
    moments = [[view.buffer for view in schedule.sources]]
    scratch_bytes = overreach_bytes = 0

    for task in schedule.tasks:
        kernel = Kernel(vectors)
        task.emit(kernel)
        kernel.code.leave(kernel.code.constant(I32, 0))
        name = assembler.add(kernel.code)
        scratch_bytes = max(scratch_bytes, kernel.scratch_bytes)
        overreach_bytes = max(overreach_bytes, kernel.overreach_bytes)
        pieces = max(1, min(kernel.work, MAX_THREADS, int(kernel.instructions // _INSTRUCTIONS_FOR_A_THREAD)))
        calls.append(Call(name, len(operands), kernel.work, pieces, task.operations, task.fault))
        for buffer, offset in kernel.operands:
            offset *= buffer.dtype.itemsize
            operands.append((buffer, offset) if buffer.data is None else (None, weights.offset(buffer) + offset))
        moments.append([buffer for buffer, _ in kernel.operands if buffer.data is None])

    direct: dict[Buffer | None, list[int]] = {buffer: [] for buffer in _written_directly(schedule)}
    for number, (buffer, _) in enumerate(operands):
        direct.get(buffer, []).append(number)
    moments.append([view.buffer for view in schedule.results])
    places, arena_bytes = plan_arena([[buffer for buffer in moment if buffer not in direct] for moment in moments])
    margin = aligned(overreach_bytes + _VECTOR_SLACK_BYTES)
    arena_bytes += 2 * margin
    within(arena_bytes, MAX_ARENA_BYTES, "the memory that one execution needs, in bytes,")

    def start(buffer: Buffer | None) -> int:
        return 0 if buffer in direct else margin + (places[buffer] if buffer else 0)

    def port(index: int, view: View) -> Port:
        offset = start(view.buffer) + view.offset * view.dtype.itemsize
        return Port(offset, graph.tensors[index].dtype, view.shape, tuple(direct.get(view.buffer, ())))

    return NativeProgram(
        driver=driver_object(),
        kernels=assembler.objects(),
        weights=AlignedBytes(weights.content(margin)),
        calls=tuple(calls),
        operand_offsets=np.array([start(buffer) + offset for buffer, offset in operands], np.int64),
        operand_in_weights=np.array([buffer is None for buffer, _ in operands], np.bool_),
        arena_bytes=arena_bytes,
        scratch_bytes=scratch_bytes,
        sources=tuple(map(port, graph.sources, schedule.sources)),
        results=tuple(map(port, graph.results, schedule.results)),
    )


def _written_directly(schedule: Schedule) -> list[Buffer]:
    """Large results that nothing reads: an array of the caller's has no margin for a kernel to read into."""
    uses = Counter(view.buffer for view in (*schedule.sources, *schedule.results))
    uses.update(view.buffer for task in schedule.tasks for view in task.reads)
    large = (view.buffer for view in schedule.results if view.is_whole and view.buffer.nbytes >= _DIRECT_RESULT_BYTES)
    return [buffer for buffer in large if uses[buffer] == 1]
