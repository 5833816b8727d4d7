"""Tensors in numpy's files and as raw bytes."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ...protocol.graph import UNKNOWN, Array, Shape
from ...protocol.results import TensorInfo
from ...protocol.status import invalid, require
from .values import Loaded, describe, is_quantized, to_stored


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of a .npz file by name, or that of a .npy file."""
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, MemoryError, tokenize.TokenError, zipfile.BadZipFile, zlib.error):
            raise invalid(f"{path} is damaged, or is not a numpy file of plain arrays") from None
    return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}


def _flat_shape(count: int, tensor: TensorInfo) -> Shape | None:
    """The input's shape with `count` elements. Of several unknown dimensions, a leading one is a batch of one."""
    shape = list(tensor.shape_signature)
    if shape.count(UNKNOWN) > 1 and shape[0] == UNKNOWN:
        shape[0] = 1
    known = math.prod(size for size in shape if size != UNKNOWN)
    if shape.count(UNKNOWN) == 1 and known and count and count % known == 0:
        return tuple(count // known if size == UNKNOWN else size for size in shape)
    return tuple(shape) if UNKNOWN not in shape and count == known else None


def _fitting_shape(shape: Shape, tensor: TensorInfo) -> Shape | None:
    """Dimensions of 1 may come and go, and either side may be flat. Anything more would scramble the data."""

    def squeezed(shape: Shape) -> list[int]:
        return [size for size in shape if size != 1]

    for candidate in (shape, (1, *shape), (*shape, 1), (1, *shape, 1)):
        pairs = zip(candidate, tensor.shape_signature, strict=False)
        if not tensor.ranked or (
            len(candidate) == len(tensor.shape_signature) and all(b in (a, UNKNOWN) for a, b in pairs)
        ):
            return candidate
    flat = _flat_shape(math.prod(shape), tensor)
    if flat is not None and (squeezed(shape) == squeezed(flat) or min(len(squeezed(shape)), len(squeezed(flat))) <= 1):
        return flat
    return None


def _convert(array: Array, tensor: TensorInfo) -> Loaded | None:
    given, wanted = array.dtype, tensor.dtype
    if given.newbyteorder("=") == wanted:
        return Loaded(array.astype(wanted, order="C"), [])
    if given.kind == "f" and is_quantized(tensor):
        return to_stored(array, tensor)
    # Bytes for another type are most likely pixels that have not been normalised.
    if given.kind not in "fiub" or wanted.kind not in "fiubc" or (given.kind in "iu" and given.itemsize == 1):
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(wanted, order="C")
    lossless = wanted.kind in "fc" or np.array_equal(converted, array)
    return Loaded(converted, [f"converted to {wanted}"]) if lossless else None


def fit_array(array: Array, tensor: TensorInfo, source: str) -> Loaded:
    shape = _fitting_shape(array.shape, tensor)
    loaded = None if shape is None else _convert(array.reshape(shape), tensor)
    if loaded is None:
        raise invalid(f"input {tensor.name!r} must be {describe(tensor)}, but {source} holds {describe(array)}")
    reshaping = [f"reshaped to {list(loaded.array.shape)}"] * (shape != array.shape)
    return Loaded(loaded.array, [describe(array), *reshaping, *loaded.steps])


def load_raw(path: Path, tensor: TensorInfo) -> Loaded:
    nbytes = path.stat().st_size
    count, extra = divmod(nbytes, tensor.dtype.itemsize)
    shape = None if extra else _flat_shape(count, tensor)
    expected = abs(math.prod(tensor.shape_signature)) * tensor.dtype.itemsize
    require(
        shape is not None,
        f"input {tensor.name!r} is {describe(tensor)}, which takes {expected:,} bytes, but {path} has {nbytes:,}",
    )
    array = np.fromfile(path, tensor.dtype.newbyteorder("<")).reshape(shape)
    return Loaded(array, [f"raw bytes read as {describe(array)}"])


class ArrayWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def add(self, arrays: Mapping[str, Array]) -> None:
        for name, array in arrays.items():
            with self._archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def writing_npz(path: Path) -> Iterator[ArrayWriter]:
    """A .npz file that grows as results come, so that a folder's worth need not be held in memory."""
    with zipfile.ZipFile(path, "w") as archive:
        yield ArrayWriter(archive)
