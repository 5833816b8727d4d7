"""Kinds that list the types they compute on."""

from typing import Any, ClassVar

import numpy as np
from attrs import frozen

from ..graph import ABSENT, Kind, Node, Tensor
from ..status import require

FLOATS = ("float32", "float16")
INDEXES = ("int32", "int64")
BYTES = ("uint8", "int8")
NARROW = (*BYTES, "int16")
"""The types whose stored values may stand for real ones."""


def is_scaled(tensor: Tensor) -> bool:
    """Whether arithmetic on the tensor is quantised. A scale on a wider integer is only a label."""
    return tensor.is_quantized and tensor.dtype.itemsize <= 2 and tensor.scale > 0


def require_type(tensor: Tensor, types: tuple[str, ...], role: str) -> None:
    require(tensor.dtype.name in types, f"the {role} must be {' or '.join(types)}, not {tensor.dtype}")


def require_one_type(*tensors: Tensor) -> None:
    require(ABSENT not in tensors, "a required input was omitted")
    for tensor in tensors[1:]:
        require(tensor.dtype == tensors[0].dtype, f"expected {tensors[0].dtype} throughout, got {tensor.dtype}")


def require_scaled(tensor: Tensor, role: str) -> None:
    require(is_scaled(tensor), f"the {role} is {tensor.dtype} and needs a positive scale, but has {tensor.scale}")
    require(len(tensor.scales) == 1, f"the {role} must have one scale, not {len(tensor.scales)}")
    limits = np.iinfo(tensor.dtype)
    require(
        limits.min <= tensor.zero_point <= limits.max,
        f"the {role}'s zero point must be in {limits.min}..{limits.max}, not {tensor.zero_point}",
    )


def require_same_quantization(source: Tensor, output: Tensor) -> None:
    require(
        not is_scaled(source) or (source.scale, source.zero_point) == (output.scale, output.zero_point),
        f"the output must keep the input's scale and zero point ({source.scale}, {source.zero_point}), "
        f"but has ({output.scale}, {output.zero_point})",
    )


def require_quantization(output: Tensor, scale: float, zero_point: int) -> None:
    """For an operation whose arithmetic fixes the output's scale. Converters round it, so 0.1% off is accepted."""
    require(
        abs(output.scale - scale) <= scale / 1000 and output.zero_point == zero_point,
        f"the {output.dtype} output must have scale {scale} and zero point {zero_point}, "
        f"not {output.scale} and {output.zero_point}",
    )


def require_unit_range(output: Tensor) -> None:
    """Stored values must span 0..1; int16, which is symmetric, leaves its negative half unused."""
    if output.dtype.name in BYTES:
        require_quantization(output, 1 / 256, np.iinfo(output.dtype).min)
    else:
        require_signed_unit_range(output)


def require_signed_unit_range(output: Tensor) -> None:
    """Stored values must span -1..1."""
    if not output.is_float:
        limits = np.iinfo(output.dtype)
        require_quantization(output, 2.0 ** (1 - limits.bits), (limits.min + limits.max + 1) // 2)


def positive_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


@frozen
class Typed(Kind):
    """All inputs share one of `types`."""

    types: ClassVar[tuple[str, ...]] = FLOATS
    scaled_types: ClassVar[tuple[str, ...]] = ()
    """Further types, which are accepted only with a scale."""
    output_types: ClassVar[tuple[str, ...]] = ()
    """Empty: the inputs' type."""

    def check(self, node: Node[Any]) -> None:
        self.check_types(node.inputs, node.output)

    def check_types(self, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        first = inputs[0]
        require_type(first, tuple(dict.fromkeys(self.types + self.scaled_types)), "input")
        for other in inputs[1:]:
            require(
                other.dtype == first.dtype, f"the inputs must share a type, but are {first.dtype} and {other.dtype}"
            )
        require_type(output, self.output_types or (first.dtype.name,), "output")
        operands = [("input", tensor) for tensor in inputs] + ([] if self.output_types else [("output", output)])
        if first.dtype.name in self.scaled_types and (
            first.dtype.name not in self.types or any(is_scaled(tensor) for _, tensor in operands)
        ):
            for role, tensor in operands:
                require_scaled(tensor, role)
