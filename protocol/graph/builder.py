"""Making models in Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from .kind import Kind, blaming
from .model import OMITTED, Model, Operation, Subgraph
from .tensor import Quantization, Tensor


class ModelBuilder:
    """Collects tensors and operations. Each method returns a tensor's index; shapes are inferred as it goes."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._operations: list[Operation] = []
        self._inputs: list[int] = []

    def input(self, dtype: Any, shape: Sequence[int], quantization: Quantization | None = None, name: str = "") -> int:
        self._inputs.append(self._add(Tensor(dtype, shape, quantization, name=name or f"input_{len(self._inputs)}")))
        return self._inputs[-1]

    def constant(self, value: Any, quantization: Quantization | None = None, name: str = "") -> int:
        data = np.array(value, order="C")
        return self._add(Tensor(data.dtype, data.shape, quantization, data, name))

    def apply(
        self,
        kind: Kind,
        *inputs: int | None,
        dtype: Any = None,
        quantization: Quantization | None = None,
        name: str = "",
    ) -> int:
        """Add an operation with one output, which by default has the first input's type and quantisation."""
        like = self.tensors[inputs[0] or 0]
        if dtype is None:
            dtype, quantization = like.dtype, quantization or like.quantization
        return self.apply_many(kind, inputs, [Tensor(dtype, (), quantization, name=name, ranked=False)])[0]

    def apply_many(self, kind: Kind, inputs: Sequence[int | None], outputs: Sequence[Tensor]) -> tuple[int, ...]:
        operation = Operation(
            kind,
            tuple(OMITTED if tensor is None else tensor for tensor in inputs),
            tuple(self._add(output) for output in outputs),
            index=len(self._operations),
        )
        node = Subgraph(tuple(self.tensors), (), (), ()).node(operation)
        with blaming(operation):
            kind.check(node)
            if all(tensor.is_static for tensor in node.inputs):
                for index, shape in zip(operation.outputs, kind.shapes(node), strict=True):
                    self.tensors[index] = evolve(self.tensors[index], shape=shape, ranked=True)
        self._operations.append(operation)
        return operation.outputs

    def subgraph(self, *outputs: int) -> Subgraph:
        return Subgraph(tuple(self.tensors), tuple(self._operations), tuple(self._inputs), outputs)

    def build(self, *outputs: int) -> Model:
        return Model((self.subgraph(*outputs),))

    def _add(self, tensor: Tensor) -> int:
        self.tensors.append(tensor if tensor.name else evolve(tensor, name=f"tensor_{len(self.tensors)}"))
        return len(self.tensors) - 1
