"""Tensors on the wire: `{"dtype", "shape", "data"}`, row-major and little-endian."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph import Array
from ..limits import MAX_RANK, MAX_TENSOR_BYTES, within
from ..results import Inputs
from ..status import invalid
from .values import expect, mistyped

DTYPES: dict[str, np.dtype[Any]] = {np.dtype(code).name: np.dtype(f"<{code}") for code in "?bBhHiIqQefdFD"}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}  # `dtype.name` takes microseconds
_BOOL = DTYPES["bool"]


def encode_tensor(array: Array) -> dict[str, Any]:
    name = DTYPE_NAMES.get(array.dtype)
    if name is None:
        name = array.dtype.name
        array = array.astype(decode_dtype(name, "a tensor's dtype"))
    return {"dtype": name, "shape": array.shape, "data": array.tobytes()}


def decode_dtype(name: Any, where: str) -> np.dtype[Any]:
    if expect(name, str, where) not in DTYPES:
        raise invalid(f"{where} must be one of {', '.join(DTYPES)}, not {name!r:.40}")
    return DTYPES[name]


def check_shape(shape: Any, dtype: np.dtype[Any], where: str) -> int:
    """The size in bytes of a tensor of this shape."""
    within(len(expect(shape, list, f"the shape of {where}")), MAX_RANK, f"the rank of {where}")
    if any(expect(size, int, f"a dimension of {where}") < 0 for size in shape):
        raise invalid(f"the shape of {where} has a negative dimension: {shape}")
    within(math.prod(filter(None, shape)) * dtype.itemsize, MAX_TENSOR_BYTES, f"the size of {where} in bytes")
    return math.prod(shape) * dtype.itemsize


def decode_tensor(value: Any, where: str = "a tensor") -> Array:
    """A read-only view of the message's own bytes."""
    try:  # numpy makes nearly every check itself, and much faster
        data, shape, dtype = value["data"], value["shape"], DTYPES[value["dtype"]]
        array = np.ndarray(shape, dtype, data)
        if type(data) is bytes and array.nbytes == len(data) and shape == [*array.shape] and dtype is not _BOOL:
            return array
    except (TypeError, KeyError, ValueError, OverflowError):
        pass
    dtype = decode_dtype(expect(value, dict, where).get("dtype"), f"the dtype of {where}")
    shape, data = value.get("shape"), expect(value.get("data"), bytes, f"the data of {where}")
    if (nbytes := check_shape(shape, dtype, where)) != len(data):
        raise invalid(f"{where} is {dtype}{shape}, which takes {nbytes:,} bytes, but its data has {len(data):,}")
    array = np.frombuffer(data, np.uint8).astype(bool) if dtype is _BOOL else np.frombuffer(data, dtype)
    return array.reshape(value["shape"])


def encode_inputs(inputs: Inputs) -> Any:
    def encode(value: Any) -> Any:
        try:
            return None if value is None else encode_tensor(np.asarray(value))
        except ValueError as error:
            raise invalid(f"an input must be an array: {error}") from None

    if isinstance(inputs, list | tuple):
        return [encode(value) for value in inputs]
    if isinstance(inputs, Mapping):
        return {str(name): encode(value) for name, value in inputs.items()}
    raise invalid(f"inputs must be a list of arrays or a dict by name, not {type(inputs).__name__}")


def decode_inputs(value: Any) -> list[Array | None] | dict[str, Array | None]:
    if type(value) is list:
        if len(value) == 1 and value[0] is not None:
            return [decode_tensor(value[0], "input 0")]
        return [None if tensor is None else decode_tensor(tensor, f"input {i}") for i, tensor in enumerate(value)]
    if type(value) is dict:
        return {
            name: None if tensor is None else decode_tensor(tensor, f"input {name!r:.80}")
            for name, tensor in value.items()
        }
    raise mistyped(value, "an array of tensors or a map by name", "'inputs'")
