"""Running a model in this process, with no SandBox: for tests and tools."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...protocol.graph import Array, Model
from ...protocol.status import require
from ..contract import CompileOptions, CustomFunction, RunControl
from .specializer import specialize

_REFERENCE_ONLY = CompileOptions(compile="never")


def evaluate(
    model: Model,
    inputs: Sequence[Array | None],
    options: CompileOptions = _REFERENCE_ONLY,
    *,
    custom: Mapping[str, CustomFunction] | None = None,
    control: RunControl | None = None,
) -> list[Array]:
    """The model's outputs on the CPU, from its initial state."""
    from ..cpu import CpuDevice  # it imports this package

    arrays = [None if array is None else np.asarray(array, order="C") for array in inputs]
    for position, (index, array) in enumerate(zip(model.main.inputs, arrays, strict=False)):
        expected = model.main.tensors[index].dtype
        if array is not None:
            require(array.dtype == expected, f"input {position} must be {expected}, not {array.dtype}")
    specialised = specialize(model, arrays)
    main = specialised.main
    device = CpuDevice()
    executable = device.load(device.compile(specialised, options), custom or {})
    state = [main.tensors[state.initial].value for state in main.state]
    results, _ = executable.run(arrays + state, control or RunControl())
    return results[: len(main.outputs)]
