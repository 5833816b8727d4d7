"""Reading tensors: types, shapes, quantisation and constants."""

import math
from typing import Any

import numpy as np
import tflite

from ...graph import UNKNOWN, Array, Quantization, Shape, Tensor
from ...limits import MAX_RANK, MAX_TENSOR_BYTES, within
from ...status import invalid, require
from .file import File
from .sparsity import densify

TYPE_NAMES = {code: name for name, code in vars(tflite.TensorType).items() if name.isupper()}

_PLAIN = "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 BOOL COMPLEX64 COMPLEX128"
DTYPES = {getattr(tflite.TensorType, name): np.dtype(name.lower()) for name in _PLAIN.split()} | {
    tflite.TensorType.INT4: np.dtype(np.int8),
    tflite.TensorType.RESOURCE: np.dtype(np.int32),
}
"""The numpy type for each supported code of `tflite.TensorType`."""


def read_tensor(file: File, table: Any, is_input: bool) -> Tensor:
    """The tensor for a table whose type is in DTYPES.

    Only inputs and constants are sure to have their declared shapes; a computed tensor's may be stale or missing.
    """
    code, name = table.Type(), file.text(table.Name())
    dtype, shape = DTYPES[code], tuple(file.numbers(table.ShapeAsNumpy()))
    within(len(shape), MAX_RANK, "the rank")
    require(min(shape, default=0) >= UNKNOWN, f"expected sizes that are not negative, got {list(shape)}")
    quantization = _quantization(file, table.Quantization(), shape) if dtype.kind in "iu" else None
    stored = None if is_input or code == tflite.TensorType.RESOURCE else file.buffer(table.Buffer())
    if stored is not None:
        return Tensor(dtype, shape, quantization, _constant(file, table, stored, shape), name)
    signature = tuple(file.numbers(table.ShapeSignatureAsNumpy()))
    if len(signature) != len(shape):
        signature = shape
    declared = tuple(
        UNKNOWN if open_size == UNKNOWN else size for size, open_size in zip(shape, signature, strict=True)
    )
    default = tuple(1 if size == UNKNOWN else size for size in shape) if is_input and UNKNOWN in declared else None
    return Tensor(dtype, declared, quantization, name=name, default_shape=default)


def _quantization(file: File, table: Any, shape: Shape) -> Quantization | None:
    if table is None:
        return None
    require(table.DetailsType() == 0, "expected a scale for the tensor or for each channel, got another quantisation")
    scales = file.numbers(table.ScaleAsNumpy())
    if not any(scales):
        return None
    zero_points = file.numbers(table.ZeroPointAsNumpy()) or [0]
    if len(scales) == 1:
        return Quantization(scales, zero_points[:1])
    # Some converters copy the filter's axis onto its one-dimensional bias.
    axis = 0 if len(shape) == 1 else table.QuantizedDimension()
    require(
        0 <= axis < len(shape) and shape[axis] == len(scales) and len(zero_points) in (1, len(scales)),
        f"expected a scale and a zero point for each index along axis {axis} of {list(shape)}, "
        f"got {len(scales)} and {len(zero_points)}",
    )
    return Quantization(scales, np.broadcast_to(zero_points, len(scales)), axis)


def _constant(file: File, table: Any, stored: Array, shape: Shape) -> Array:
    code, sparsity = table.Type(), table.Sparsity()
    dtype, count = DTYPES[code], math.prod(shape)
    require(UNKNOWN not in shape, f"expected a constant's shape to be known, got {list(shape)}")
    within(count * dtype.itemsize, MAX_TENSOR_BYTES, "the size in bytes")
    if code == tflite.TensorType.INT4:
        file.charge(stored.size)
        pairs = stored.view(np.int8)
        stored = np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).ravel()
    elif code == tflite.TensorType.BOOL and stored.max() > 1:
        file.charge(stored.size)
        stored = stored != 0
    if sparsity is None and stored.size < count * dtype.itemsize:
        raise invalid(f"expected {count * dtype.itemsize:,} bytes for {dtype}{list(shape)}, got {stored.size:,}")
    values = np.frombuffer(stored, dtype, count if sparsity is None else stored.size // dtype.itemsize)
    if not values.flags.aligned:
        file.charge(values.nbytes)
        values = values.copy()
    values = values.reshape(shape) if sparsity is None else densify(file, sparsity, values, shape)
    values.flags.writeable = False
    return values
