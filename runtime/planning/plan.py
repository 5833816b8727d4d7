"""A plan: the steps that one specialised model is cut into."""

from attrs import frozen


@frozen
class Step:
    device: str
    positions: tuple[int, ...]
    """Its operations, as positions in the specialised main subgraph."""
    operations: tuple[int, ...]
    """The same, as indexes in the source."""
    inputs: tuple[int, ...]
    """Tensors that it reads from the request, the state or earlier steps."""
    outputs: tuple[int, ...]
    """Tensors that it writes for the caller, the state or later steps."""
    after: tuple[int, ...]
    """Earlier steps whose outputs it reads."""
    modelled_us: float


@frozen
class Placement:
    """Where one operation of the source runs, and why."""

    index: int
    type: str
    device: str | None
    """None if it was folded at prepare."""
    supported: bool
    reason: str | None


@frozen
class Plan:
    steps: tuple[Step, ...]
    operations: tuple[Placement, ...]
    modelled_us: float
