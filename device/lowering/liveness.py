"""Which operations and tensors a subgraph needs, and for how long."""

from collections.abc import Callable, Iterable, Sequence

from attrs import evolve

from ...protocol.graph import Operation, Subgraph


def needed_operations(operations: Sequence[Operation], results: Iterable[int]) -> list[Operation]:
    needed = set(results)
    kept = []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.outputs):
            needed.update(operation.reads)
            kept.append(operation)
    return kept[::-1]


def renumbered(operation: Operation, place: Callable[[int], int]) -> Operation:
    return evolve(
        operation,
        inputs=tuple(map(place, operation.inputs)),
        outputs=tuple(map(place, operation.outputs)),
        deferred={name: tuple(map(place, tensors)) for name, tensors in operation.deferred.items()},
    )


def without_unread_constants(subgraph: Subgraph) -> Subgraph:
    """Drop the values that nothing reads, so that they are neither kept alive nor pickled."""
    read = {tensor for operation in subgraph.operations for tensor in operation.reads}
    read.update(subgraph.results, (state.initial for state in subgraph.state))
    tensors = tuple(
        evolve(tensor, data=None) if tensor.is_constant and index not in read else tensor
        for index, tensor in enumerate(subgraph.tensors)
    )
    return evolve(subgraph, tensors=tensors)


def last_uses(uses: Sequence[Iterable[int]], results: Iterable[int]) -> list[tuple[int, ...]]:
    """Given the tensors that each stage reads or writes, those that are dead after it."""
    seen = set(results)
    dying = []
    for tensors in reversed(uses):
        dying.append(tuple({tensor for tensor in tensors if tensor not in seen}))
        seen.update(dying[-1])
    return dying[::-1]


def peak_bytes(subgraph: Subgraph) -> int:
    """The most bytes of statically shaped, computed tensors that are alive at once."""
    operations = subgraph.operations
    alive: dict[int, int] = {}
    total = peak = 0
    dying = last_uses([operation.reads + operation.outputs for operation in operations], subgraph.results)
    for operation, dead in zip(operations, dying, strict=True):
        for index in operation.outputs:
            tensor = subgraph.tensors[index]
            alive[index] = tensor.nbytes if tensor.is_static else 0
            total += alive[index]
        peak = max(peak, total)
        total -= sum(alive.pop(index, 0) for index in dead)
    return peak
