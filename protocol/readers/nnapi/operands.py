"""NNAPI's operands: their types and lifetimes, and the rules that one operand obeys."""

import enum
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import frozen

from ... import limits
from ...graph import UNKNOWN, Array, Quantization, Tensor
from ...graph.validation import check_size
from ...status import invalid, require
from . import fields


class Type(enum.Flag):
    """An operand's type. Joined with `|`, the types that a position accepts."""

    FLOAT32 = enum.auto()
    INT32 = enum.auto()
    UINT32 = enum.auto()
    TENSOR_FLOAT32 = enum.auto()
    TENSOR_INT32 = enum.auto()
    TENSOR_QUANT8_ASYMM = enum.auto()
    BOOL = enum.auto()
    TENSOR_QUANT16_SYMM = enum.auto()
    TENSOR_FLOAT16 = enum.auto()
    TENSOR_BOOL8 = enum.auto()
    FLOAT16 = enum.auto()
    TENSOR_QUANT8_SYMM_PER_CHANNEL = enum.auto()
    TENSOR_QUANT16_ASYMM = enum.auto()
    TENSOR_QUANT8_SYMM = enum.auto()
    TENSOR_QUANT8_ASYMM_SIGNED = enum.auto()
    SUBGRAPH = enum.auto()

    # No operand has these: they only describe a position.
    SAME = enum.auto()
    """The type of the operation's main tensor."""
    REAL = enum.auto()
    """FLOAT16 if the main tensor is float16, else FLOAT32."""
    OPTIONAL = enum.auto()
    """The operand may be omitted."""


F32, F16 = Type.TENSOR_FLOAT32, Type.TENSOR_FLOAT16
QU8, QS8 = Type.TENSOR_QUANT8_ASYMM, Type.TENSOR_QUANT8_ASYMM_SIGNED
I32, BOOL8 = Type.TENSOR_INT32, Type.TENSOR_BOOL8
S8, S16, U16 = Type.TENSOR_QUANT8_SYMM, Type.TENSOR_QUANT16_SYMM, Type.TENSOR_QUANT16_ASYMM
PER_CHANNEL = Type.TENSOR_QUANT8_SYMM_PER_CHANNEL
FLOAT, QUANT8 = F32 | F16, QU8 | QS8
ANY_TENSOR = FLOAT | QUANT8 | I32 | BOOL8 | S8 | S16 | U16 | PER_CHANNEL
INT, BOOL, SUBGRAPH = Type.INT32, Type.BOOL, Type.SUBGRAPH
SAME, REAL, OPTIONAL = Type.SAME, Type.REAL, Type.OPTIONAL

_DTYPES = {
    Type.FLOAT32: np.float32,
    Type.FLOAT16: np.float16,
    Type.UINT32: np.uint32,
    INT: np.int32,
    BOOL: np.bool_,
    SUBGRAPH: np.int32,
    F32: np.float32,
    F16: np.float16,
    I32: np.int32,
    BOOL8: np.bool_,
    QU8: np.uint8,
    QS8: np.int8,
    S8: np.int8,
    PER_CHANNEL: np.int8,
    S16: np.int16,
    U16: np.uint16,
}
DTYPES = {str(type_.name): np.dtype(dtype) for type_, dtype in _DTYPES.items()}
"""How each type is stored, by its name."""


class Lifetime(enum.Enum):
    TEMPORARY_VARIABLE = enum.auto()
    SUBGRAPH_INPUT = enum.auto()
    SUBGRAPH_OUTPUT = enum.auto()
    CONSTANT_COPY = enum.auto()
    CONSTANT_REFERENCE = enum.auto()
    NO_VALUE = enum.auto()
    SUBGRAPH = enum.auto()


@frozen(eq=False)
class Operand:
    index: int
    type: Type
    lifetime: Lifetime
    tensor: Tensor
    """A scalar has rank 0. A SUBGRAPH operand is a constant that holds the subgraph's index."""

    @property
    def omitted(self) -> bool:
        """Whether the model omits it. A request may omit a model input too, which only shows at run time."""
        return self.lifetime is Lifetime.NO_VALUE


def read_operand(index: int, source: Mapping[str, Any], subgraph_count: int) -> Operand:
    type_ = Type[fields.choice(source, "type", DTYPES)]
    lifetime = Lifetime[fields.choice(source, "lifetime", Lifetime.__members__)]
    dtype = np.dtype(_DTYPES[type_])
    limits.within(len(fields.sequence(source, "dimensions", ())), limits.MAX_RANK, "the rank")
    dimensions = fields.indexes(source, "dimensions", ())
    require(type_ in ANY_TENSOR or not dimensions, f"{type_.name} has no dimensions, got {list(dimensions)}")
    shape = tuple(size or UNKNOWN for size in dimensions)
    check_size(shape, dtype)
    ranked = bool(dimensions) or type_ not in ANY_TENSOR

    require(
        (type_ is SUBGRAPH) == (lifetime is Lifetime.SUBGRAPH),
        f"type and lifetime SUBGRAPH go together, got {type_.name} with {lifetime.name}",
    )
    data = None
    if lifetime in (Lifetime.CONSTANT_COPY, Lifetime.CONSTANT_REFERENCE):
        require(ranked and UNKNOWN not in shape, f"a constant needs known dimensions, got {list(dimensions)}")
        data = _constant(fields.content(source, "data"), dtype, shape)
    else:
        require(not fields.content(source, "data", b""), f"only a constant has data, not a {lifetime.name} operand")
    if type_ is SUBGRAPH:
        callee = fields.number(source, "subgraph", numbers.Integral)
        require(0 <= callee < subgraph_count, f"it names subgraph {callee}, but there are {subgraph_count} subgraphs")
        data = np.array(callee, dtype)
    tensor = Tensor(dtype, shape, _quantization(source, type_, shape), data, f"operand_{index}", ranked)
    return Operand(index, type_, lifetime, tensor)


def _constant(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    expected = math.prod(shape) * dtype.itemsize
    require(len(content) == expected, f"expected {expected} bytes of data, got {len(content)}")
    values = np.frombuffer(content, np.uint8) != 0 if dtype == np.bool_ else np.frombuffer(content, dtype)
    return values.reshape(shape)


def _quantization(source: Mapping[str, Any], type_: Type, shape: tuple[int, ...]) -> Quantization | None:
    scale = _scale(fields.number(source, "scale", numbers.Real, 0.0))
    zero_point = fields.number(source, "zero_point", numbers.Integral, 0)
    if type_ in QUANT8 | U16:
        stored = np.iinfo(_DTYPES[type_])
        require(
            stored.min <= zero_point <= stored.max,
            f"{type_.name} needs a zero point in {stored.min}..{stored.max}, got {zero_point}",
        )
    else:
        require(zero_point == 0, f"{type_.name} needs zero point 0, got {zero_point}")
    if type_ in QUANT8 | U16 | S8 | S16:
        require(scale > 0, f"{type_.name} needs a positive scale, got {scale}")
    elif type_ is not I32:
        require(scale == 0, f"{type_.name} needs scale 0, got {scale}")

    channel_scales = fields.sequence(source, "channel_scales", ())
    if type_ is not PER_CHANNEL:
        require(not len(channel_scales), f"{type_.name} cannot have channel scales")
        return Quantization(scale, zero_point) if scale else None
    axis = fields.number(source, "channel_dim", numbers.Integral)
    require(0 <= axis < len(shape), f"channel_dim must be below the rank, {len(shape)}, got {axis}")
    require(shape[axis] != UNKNOWN, f"dimension {axis} has channel scales, so it must be known")
    require(len(channel_scales) == shape[axis], f"expected {shape[axis]} channel scales, got {len(channel_scales)}")
    scales = [_scale(value) for value in channel_scales]
    require(min(scales) > 0, f"channel scales must be positive, got {min(scales)}")
    return Quantization(scales, [0] * len(scales), axis)


_MAX_SCALE = float(np.finfo(np.float32).max)


def _scale(value: Any) -> float:
    if not (isinstance(value, int | float | np.floating | np.integer) and 0 <= value <= _MAX_SCALE):
        raise invalid(f"a scale must be a finite float32 that is not negative, got {fields.shown(value)}")
    return float(np.float32(value))
