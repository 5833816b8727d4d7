"""What a family's reader entry works with: one NNAPI operation, and the means to check it and to translate it.

@reads("DEPTH_TO_SPACE")
def _depth_to_space(op: Call) -> None:
    op.expect(FLOAT | QUANT8, INT, BOOL, counts=(2, 3))
    op.keeps_quantization()
    op.emit(DepthToSpace, op[0], block_size=op[1], nchw=op.get(2))
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from attrs import evolve, frozen

from ...graph import OMITTED, Kind, Operation, Tensor
from ...graph.validation import with_attribute
from ...operations.movement import ExpandDims, Transpose
from ...status import invalid, require
from .operands import F16, OPTIONAL, REAL, SAME, Lifetime, Operand, Type

_TO_NHWC = (0, 2, 3, 1)
_TO_NCHW = (0, 3, 1, 2)


@frozen(eq=False)
class Call:
    name: str
    index: int
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    _tensors: list[Tensor]
    _operations: list[Operation]

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, position: int) -> Operand:
        require(-len(self) <= position < len(self), f"too few inputs: got {len(self)}")
        return self.inputs[position]

    def get(self, position: int) -> Operand | None:
        """The input, or None if the list ends before it."""
        return self.inputs[position] if position < len(self) else None

    def pads(self, position: int) -> tuple[Operand, ...]:
        """Explicit padding, which NNAPI lists as left, right, top, bottom, in the order top, bottom, left, right."""
        return self[position + 2], self[position + 3], self[position], self[position + 1]

    def height_width(self, position: int) -> tuple[Operand, Operand] | None:
        """A pair that NNAPI lists width first, with height first; None if the list ends before it."""
        return (self[position + 1], self[position]) if position < len(self) else None

    def expect(
        self,
        *inputs: Type,
        counts: Collection[int] = (),
        outputs: Sequence[Type] = (SAME,),
        output_counts: Collection[int] = (),
        main: int = 0,
        max_rank: int | None = None,
    ) -> None:
        """Check the operands against the types of the longest form; `counts` lists every form's length.

        SAME, REAL and `max_rank` refer to input `main`.
        """
        sides = (("input", self.inputs, inputs, counts), ("output", self.outputs, outputs, output_counts))
        for side, operands, types, lengths in sides:
            lengths = lengths or (len(types),)
            if len(operands) not in lengths:
                raise invalid(f"expected {' or '.join(map(str, lengths))} {side}s, got {len(operands)}")
        for side, operands, types, _ in sides:
            for position, (operand, allowed) in enumerate(zip(operands, types, strict=False)):
                _check_operand(f"{side} {position}", operand, allowed, self[main].type)
        if max_rank is not None:
            rank = self[main].tensor.rank
            require(rank <= max_rank, f"input {main} must have rank {max_rank} or less, got {rank}")

    def keeps_quantization(self, input: int = 0, output: int = 0) -> None:
        """Refuse a quantised output whose scale or zero point is not the input's."""
        source, result = self[input].tensor, self.outputs[output].tensor
        if source.dtype != np.int32 and source.quantization != result.quantization:
            raise invalid(
                f"output {output} must keep the scale and zero point of input {input}, "
                f"{source.scale} and {source.zero_point}; got {result.scale} and {result.zero_point}"
            )

    def emit(
        self,
        kind: type[Kind],
        /,
        *inputs: Operand | None,
        outputs: Sequence[Operand] | None = None,
        nchw: Operand | None = None,
        nchw_inputs: Collection[int] = (0,),
        nchw_outputs: Collection[int] = (0,),
        at_least_1d: bool = False,
        **attributes: Any,
    ) -> None:
        """Add an operation, which by default writes this one's outputs.

        An attribute is a plain value, an operand or a tuple of scalar operands; operands that are not constant are
        deferred. None, or an omitted operand, leaves the default. If the flag `nchw` is set, the listed inputs and
        outputs are transposed around the operation. `at_least_1d` gives a result of rank 0 the shape [1].
        """
        reads, finals = list(inputs), list(self.outputs if outputs is None else outputs)
        writes = list(finals)
        transposed = nchw is not None and (not nchw.tensor.is_constant or bool(nchw.tensor.value))
        if transposed:
            for position in nchw_inputs:
                reads[position] = nhwc = self._nhwc(inputs[position], nchw)
                self._add(Transpose, [inputs[position]], [nhwc], {"permutation": _TO_NHWC, "active": nchw})
            for position in nchw_outputs:
                writes[position] = self._nhwc(finals[position], nchw)
        may_be_scalar = at_least_1d and finals[0].tensor.admits((1,))
        if may_be_scalar:
            writes[0] = self.temporary(finals[0])
        self._add(kind, reads, writes, attributes)
        for position in nchw_outputs if transposed else ():
            self._add(Transpose, [writes[position]], [finals[position]], {"permutation": _TO_NCHW, "active": nchw})
        if may_be_scalar:
            self._add(ExpandDims, writes[:1], finals[:1], {"only_scalar": True})

    def temporary(self, like: Operand, **changes: Any) -> Operand:
        """A new tensor of the type of `like` and of unknown rank, but for `changes` to its fields."""
        name = f"{like.tensor.name}_{len(self._tensors)}"
        self._tensors.append(
            evolve(like.tensor, **{"shape": (), "ranked": False, "data": None, "name": name} | changes)
        )
        return Operand(len(self._tensors) - 1, like.type, Lifetime.TEMPORARY_VARIABLE, self._tensors[-1])

    def _nhwc(self, image: Operand | None, nchw: Operand | None) -> Operand:
        assert image is not None and nchw is not None
        tensor = image.tensor
        require(tensor.rank == 4 or not tensor.ranked, f"operand {image.index} must have rank 4, got {tensor.rank}")
        if not (tensor.ranked and nchw.tensor.is_constant):
            return self.temporary(image)
        return self.temporary(image, shape=[tensor.shape[axis] for axis in _TO_NHWC], ranked=True)

    def _add(
        self, kind: type[Kind], reads: Sequence[Operand | None], writes: Sequence[Operand], attributes: dict[str, Any]
    ) -> None:
        built, deferred = kind(), {}
        for name, value in attributes.items():
            operands = value if isinstance(value, tuple | list) else (value,)
            if operands and isinstance(operands[0], Operand):
                if any(operand.omitted for operand in operands):
                    continue
                if not all(operand.tensor.is_constant for operand in operands):
                    deferred[name] = tuple(operand.index for operand in operands)
                    continue
                arrays = [operand.tensor.value for operand in operands]
                value = arrays[0] if isinstance(value, Operand) else np.array(arrays)
            if value is not None:
                built = with_attribute(built, name, value)
        inputs = tuple(OMITTED if operand is None or operand.omitted else operand.index for operand in reads)
        outputs = tuple(operand.index for operand in writes)
        self._operations.append(Operation(built, inputs, outputs, deferred, self.index, self.name))


def _check_operand(place: str, operand: Operand, allowed: Type, main: Type) -> None:
    if SAME in allowed:
        allowed |= main
    if REAL in allowed:
        allowed |= Type.FLOAT16 if main is F16 else Type.FLOAT32
    if operand.omitted:
        require(OPTIONAL in allowed, f"{place} is required, but was omitted")
    elif operand.type not in allowed:
        names = " or ".join(str(member.name) for member in allowed & ~(SAME | REAL | OPTIONAL))
        raise invalid(f"{place} (operand {operand.index}) must be {names}, got {operand.type.name}")


Reader = Callable[[Call], None]

READERS: dict[str, Reader] = {}


def reads(*types: str) -> Callable[[Reader], Reader]:
    """Register the entry for these NNAPI operations."""

    def register(function: Reader) -> Reader:
        READERS.update(dict.fromkeys(types, function))
        return function

    return register
