"""A plan: the steps that one specialised model is cut into."""

from typing import Any

from attrs import asdict, frozen

from ...device import Cost, Refusal

CPU = "cpu"
"""The name of the device that everything falls back to."""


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
    """Its operations, the cost of starting it, and the copies at its boundary."""
    input_bytes: int = 0
    output_bytes: int = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "operations": list(self.operations),
            "modelled_us": self.modelled_us,
            "after": list(self.after),
            "input_bytes": self.input_bytes,
            "output_bytes": self.output_bytes,
        }


@frozen
class Placement:
    """Where one operation of the source runs, and why."""

    index: int
    type: str
    device: str | None
    """None if it was folded at prepare."""
    supported: bool
    reason: str | None
    """Why it is on the CPU."""
    cost: Cost | None = None
    refusal: Refusal | None = None
    """The first NPU's, if every NPU refuses it."""

    def to_json(self) -> dict[str, Any]:
        refusal, cost = self.refusal, self.cost
        return {
            "index": self.index,
            "type": self.type,
            "device": self.device,
            "supported": self.supported,
            "reason": self.reason,
            "refusal": refusal and asdict(refusal),
            "modelled_us": cost.microseconds if cost else 0.0,
            "bound": cost.bound if cost else None,
            "padding_waste": cost.padding_waste if cost else 0.0,
        }


@frozen
class Plan:
    steps: tuple[Step, ...]
    """In an order in which they can run."""
    operations: tuple[Placement, ...]
    modelled_us: float
    """The sum over the steps."""

    def to_json(self) -> dict[str, Any]:
        return {
            "modelled_us": self.modelled_us,
            "steps": [step.to_json() for step in self.steps],
            "operations": [placement.to_json() for placement in self.operations],
        }
