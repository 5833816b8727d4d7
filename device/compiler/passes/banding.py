"""Running a chain of layers in bands of rows, so that the wide tensors between them never leave the cache.

An expansion, its depthwise convolution and its projection become three small calls for each band. The rows that two
bands both need are computed twice, so a chain has at most one layer after its first that looks at neighbouring rows.
"""

from collections.abc import Iterator, Sequence

from attrs import evolve

from ..lowering import Schedule
from ..task import Task
from ..tiles import ceil_div
from ..views import View
from .usage import Usage, joined

_WIDE_BYTES = 4 << 20
"""Below this, bands save next to nothing on one thread, and on several their small buffers bounce between cores."""
_BAND_BYTES = 256 << 10
_ROWS_FOR_A_REPEAT = 10
"""Computing more than one row in so many twice costs more than the cache saves."""
_MOST_BANDS = 256


def band(schedule: Schedule) -> Schedule:
    usage = Usage(schedule)
    chains: list[list[Task]] = []
    for position, task in enumerate(schedule.tasks):
        if chains and _continues(usage, chains[-1], position):
            chains[-1].append(task)
        else:
            chains.append([task])
    return evolve(
        schedule, tasks=[task for chain in chains for task in (_in_bands(chain) if len(chain) > 1 else chain)]
    )


def _halo(task: Task) -> int | None:
    """How many input rows two adjacent bands both read; None if the task cannot be cut."""
    middle = task.output.shape[1] // 2 if len(task.output.shape) == 4 else 0
    above, below, both = (
        (task.band(*rows) for rows in ((0, middle), (middle, 2 * middle), (0, 2 * middle))) if middle else [None] * 3
    )
    if not (above and below and both):
        return None
    return max(above.inputs[0].shape[1] + below.inputs[0].shape[1] - both.inputs[0].shape[1], 0)


def _continues(usage: Usage, chain: Sequence[Task], position: int) -> bool:
    task, made = usage.tasks[position], chain[-1].output
    buffer = made.buffer
    if buffer.nbytes < _WIDE_BYTES or buffer in usage.outside or not made.is_whole or len(usage.writers[buffer]) > 1:
        return False
    if usage.readers[buffer] != {position} or [view for view in task.reads if view.buffer is buffer] != [made]:
        return False
    halos = [_halo(each) for each in (*chain, task)]
    return made in task.inputs and None not in halos and sum(map(bool, halos[1:])) <= 1


def _in_bands(chain: Sequence[Task]) -> Sequence[Task]:
    operations = joined(*(task.operations for task in chain))
    tasks: list[Task] = []
    for batches, rows in _bands(chain):
        band: list[Task] = []
        for task in reversed(chain):
            piece = task.band(rows.start, rows.stop)
            if piece is None:
                return chain
            piece = piece.map_views(lambda view, taken=batches: view.slice(0, taken.start, taken.stop))
            source = piece.inputs[0]
            first_row = source.offset // source.strides[1] % task.inputs[0].shape[1] if task is not chain[0] else 0
            rows = range(first_row, first_row + source.shape[1])
            if band:
                between = View.empty(piece.output.dtype, piece.output.shape)
                band[0], piece = evolve(band[0], inputs=(between,)), evolve(piece, output=between)
            band.insert(0, evolve(piece, operations=operations))
        tasks += band
    return tasks


def _bands(chain: Sequence[Task]) -> Iterator[tuple[range, range]]:
    """Batches and rows of the chain's output. Bands are all one size, so that they share their kernels."""
    batches, height = chain[-1].output.shape[:2]
    wanted = min(ceil_div(max(task.output.buffer.nbytes for task in chain[:-1]), _BAND_BYTES), _MOST_BANDS)
    together = ceil_div(batches, wanted)
    cuts = max(1, wanted // batches)
    fewest = max(_ROWS_FOR_A_REPEAT * (_halo(task) or 0) * height // task.inputs[0].shape[1] for task in chain[1:])
    # Of heights near the one wanted, that which computes the fewest rows twice.
    heights = range(min(height, max(fewest, ceil_div(height, cuts) - 2, 2)), height + 1)[:5]
    rows = min(heights, key=lambda size: ceil_div(height, size) * (size + 1 + size % 2))
    if ceil_div(height, rows) * rows > height * (1 + 1 / _ROWS_FOR_A_REPEAT):
        rows = ceil_div(height, height // rows)
    for batch in range(0, batches, together):
        for row in range(0, height, rows):
            first = min(row, height - rows)
            yield range(batch, min(batch + together, batches)), range(first, first + rows)
