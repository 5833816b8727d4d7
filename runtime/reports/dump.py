"""Dumps: every tensor of one run, as a .npz file.

nnloop's own has the version under `__nnloop_dump__` and each tensor under its index in the .tflite file. A file
without the version may use the tensors' names or their indexes, as a script around LiteRT or a board would.
"""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...device.lowering import evaluate, keep_all_tensors
from ...protocol.graph import Array, Model
from ...protocol.status import require
from ..media.arrays import read_arrays, writing_npz

VERSION = 1
_VERSION_KEY = "__nnloop_dump__"


def every_tensor(model: Model, inputs: Sequence[Array]) -> dict[int, Array]:
    """The inputs and all that the reference computes from them, by index."""
    revealed = keep_all_tensors(model)
    return dict(zip(revealed.main.inputs + revealed.main.outputs, [*inputs, *evaluate(revealed, inputs)], strict=True))


def write_dump(path: str | os.PathLike[str], model: Model, inputs: Sequence[Array]) -> None:
    arrays = {str(index): array for index, array in every_tensor(model, inputs).items()}
    with writing_npz(Path(path)) as archive:
        archive.add({_VERSION_KEY: np.array(VERSION), **arrays})


def read_dump(path: str | os.PathLike[str], model: Model) -> dict[int, Array]:
    """The arrays that are tensors of the model, by index."""
    arrays, tensors = read_arrays(Path(path)), model.main.tensors
    indexes = {f"{prefix}{index}": index for prefix in ("", "tensor_") for index in range(len(tensors))}
    if _VERSION_KEY in arrays:
        version = arrays[_VERSION_KEY].tolist()
        require(version == VERSION, f"{path} is a dump of version {version}; this version of nnloop reads {VERSION}")
    else:
        uses = Counter(tensor.name for tensor in tensors)
        named = {tensor.name: index for index, tensor in enumerate(tensors) if uses[tensor.name] == 1}
        # A model from ONNX has names such as "412", so one scheme must serve for the whole file.
        by_name = sum(key in named for key in arrays) >= sum(key in indexes for key in arrays)
        indexes = named if by_name else indexes
    found = {indexes[key]: array for key, array in arrays.items() if key in indexes}
    examples = ", ".join(map(repr, list(arrays)[:3])) or "nothing"
    require(found, f"{path} has no array under the name or index of one of the model's tensors; it has {examples}")
    return found
