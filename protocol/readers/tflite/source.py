"""What an operator's entry works with: the operator as the file has it, and the model being drafted."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import tflite
from attrs import define, field, frozen
from flatbuffers import flexbuffers

from ...graph import OMITTED, Activation, Kind, Operation, State, Subgraph, Tensor
from ...graph.validation import with_attribute
from ...status import invalid, require
from .file import File, indexes

Options = TypeVar("Options")

# A flatbuffer table with no fields, so that every option has its default: a 4-byte vtable, then the table.
_EMPTY_TABLE = bytes([4, 0, 4, 0, 4, 0, 0, 0])


@define
class SubgraphDraft:
    """A subgraph that can still be edited. Tensors may be appended; those of the file keep their indexes."""

    tensors: list[Tensor]
    inputs: list[int]
    outputs: list[int]
    name: str
    variables: set[int]
    """Tensors that the file marks as variables, which operators update in place."""
    operations: list[Operation] = field(factory=list)
    state: list[State] = field(factory=list)

    def add(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def finish(self) -> Subgraph:
        parts = self.tensors, self.operations, self.inputs, self.outputs, self.state
        tensors, operations, inputs, outputs, state = (tuple[Any, ...](part) for part in parts)
        return Subgraph(tensors, operations, inputs, outputs, state, self.name)


@define
class ModelDraft:
    subgraphs: list[SubgraphDraft]
    entry: int


@frozen
class SourceOperator:
    """One operator of the file. Every index in `inputs` (or OMITTED) and `outputs` is a tensor of `subgraph`."""

    name: str
    index: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    subgraph: SubgraphDraft
    _table: tflite.Operator
    _file: File

    def options(self, table_type: type[Options]) -> Options:
        """The operator's options table, such as `tflite.AddOptions`; all defaults if the file has none."""
        options: Any = table_type()
        name = table_type.__name__
        if hasattr(tflite.BuiltinOptions, name):
            code, table = self._table.BuiltinOptionsType(), self._table.BuiltinOptions()
        else:
            code, table = self._table.BuiltinOptions2Type(), self._table.BuiltinOptions2()
        if table is not None and code == getattr(tflite.BuiltinOptions, name, getattr(tflite.BuiltinOptions2, name, 0)):
            options.Init(table.Bytes, table.Pos)
        else:
            options.Init(_EMPTY_TABLE, 4)
        return options

    @property
    def custom_options(self) -> bytes:
        table: Any = self._table
        if table.LargeCustomOptionsOffset() > 1:
            stored = self._file.region(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
        else:
            stored = table.CustomOptionsAsNumpy() if table.CustomOptionsLength() else b""
        self._file.charge(len(stored))
        return bytes(stored)

    def flexbuffer_options(self, *keys: str) -> dict[str, Any]:
        """Those of `keys` that the custom options, a flexbuffer map of numbers and flags, hold."""
        stored = flexbuffers.GetRoot(self.custom_options).AsMap
        found = {}
        for key in keys:
            try:
                value = stored[key]
            except KeyError:
                continue
            require(value.IsNumeric or value.IsBool, f"the option {key} must be a number or a flag")
            found[key] = value.Value
        return found

    @property
    def intermediates(self) -> tuple[Tensor, ...]:
        """Tensors that only carry the quantisation of values inside the operator."""
        listed = indexes(self._file.numbers(self._table.IntermediatesAsNumpy()), len(self.subgraph.tensors), "tensor")
        return tuple(self.subgraph.tensors[index] for index in listed)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] != OMITTED

    def input(self, position: int = 0) -> Tensor:
        require(self.has(position), f"input {position} is required, got {len(self.inputs)} inputs without it")
        return self.subgraph.tensors[self.inputs[position]]

    def output(self, position: int = 0) -> Tensor:
        require(position < len(self.outputs), f"output {position} is required, got {len(self.outputs)} outputs")
        return self.subgraph.tensors[self.outputs[position]]

    def operation(
        self, kind: Kind, inputs: Iterable[int] | None = None, **attributes: int | Sequence[int]
    ) -> Operation:
        """The operator as `kind`.

        Each keyword names an attribute and gives the position of the operand that holds it (or one position for
        each element). A constant sets the attribute now; anything else defers it. `inputs` are the positions of the
        kind's inputs, by default all the others in order; one that the operator lacks is OMITTED.
        """
        deferred, taken = {}, set()
        for name, where in attributes.items():
            positions = [where] if isinstance(where, int) else where
            taken.update(positions)
            tensors = [self.input(position) for position in positions]
            if not all(tensor.is_constant for tensor in tensors):
                deferred[name] = tuple(self.inputs[position] for position in positions)
            else:
                self._file.charge(sum(tensor.size for tensor in tensors))
                values = [tensor.value for tensor in tensors]
                kind = with_attribute(kind, name, values[0] if len(values) == 1 else [each.item() for each in values])
        if inputs is None:
            inputs = (position for position in range(len(self.inputs)) if position not in taken)
        operands = [self.inputs[position] if self.has(position) else OMITTED for position in inputs]
        return Operation(
            kind,
            tuple(operands),
            self.outputs,
            deferred,
            self.index,
            "" if self.name == kind.name else self.name,
        )


def unshaped(like: Tensor, name: str) -> Tensor:
    """A tensor with the type and quantisation of `like`, and no value or known rank."""
    return Tensor(like.dtype, (), like.quantization, name=name, ranked=False)


def fused_activation(code: int) -> Activation:
    """The activation for a code of `tflite.ActivationFunctionType`."""
    if not tflite.ActivationFunctionType.NONE <= code <= tflite.ActivationFunctionType.TANH:
        raise invalid(f"the fused activation must be NONE, RELU, RELU_N1_TO_1, RELU6 or TANH, got code {code}")
    return Activation(code)
