"""Tensors of random numbers."""

from collections.abc import Sequence
from typing import Any

from attrs import field, frozen

from ..graph import Kind, Node, Shape
from ..graph.kind import integers, kind
from .checks import require_at_least, require_length
from .typed import require_type


@frozen
class Noise(Kind):
    """With seeds, every run gives what LiteRT's first run gives. With both seeds 0, every run differs."""

    required_inputs = 0
    max_inputs = 0

    shape: tuple[int, ...] = field(default=(), converter=integers)
    seeds: tuple[int, ...] = field(default=(0, 0), converter=integers)

    @property
    def deterministic(self) -> bool:
        return any(self.seeds)

    def check(self, node: Node[Any]) -> None:
        require_type(node.output, ("float32",), "output")

    def shapes(self, node: Node[Any]) -> Sequence[Shape]:
        require_at_least(self.shape, 0, "the sizes")
        require_length(self.seeds, 2, "the seeds")
        return [self.shape]


@kind("RANDOM_UNIFORM")
class RandomUniform(Noise):
    pass


@kind("RANDOM_STANDARD_NORMAL")
class RandomStandardNormal(Noise):
    pass
