"""MessagePack-RPC: `[0, id, method, [params]]`, `[1, id, error, result]` and `[2, method, [...]]`."""

import functools
from typing import Any

import msgpack
import numpy as np

from ..results import Output, Result, StepDone
from ..status import ErrorStatus, NNLoopError, invalid
from .tensors import DTYPE_NAMES, decode_tensor, encode_tensor
from .timing import pack_timing

PROTOCOL = 1
REQUEST, RESPONSE, NOTIFICATION = range(3)
_KEPT_BYTES = 2**20
_RESULT = b"\x94\x01%b\xc0\x82\xa7outputs%b\xa6timing%b"  # [1, id, nil, {"outputs": ..., "timing": ...}]


class Encoder:
    """Packs messages. It reuses one buffer, so it belongs to one thread."""

    def __init__(self) -> None:
        self._renew()

    def request(self, call: int, method: str, params: dict[str, Any]) -> bytes:
        try:
            return self._pack((REQUEST, call, method, (params,)))
        except (TypeError, ValueError, OverflowError) as error:
            raise invalid(f"the arguments of {method} cannot be sent: {error}") from None

    def response(self, call: int, result: Any) -> bytes:
        return self._pack((RESPONSE, call, None, result))

    def result(self, call: int, result: Result) -> bytes:
        pack, outputs = self._packer.pack, result.outputs
        if len(outputs) == 1 and outputs[0].dtype in DTYPE_NAMES and outputs[0].nbytes < _KEPT_BYTES:
            packed = _before_lone_output(outputs[0].dtype, outputs[0].shape) + outputs[0].tobytes()
        else:
            packed = self._pack([*map(encode_tensor, outputs)])
        return _RESULT % (pack(call), packed, pack_timing(result, pack))

    def error(self, call: int | None, error: NNLoopError) -> bytes:
        """With no id to answer under, the error is a notification."""
        fields = {"status": error.status.name, "message": error.message}
        return self.notification("error", fields) if call is None else self._pack((RESPONSE, call, fields, None))

    def event(self, call: int, event: StepDone | Output) -> bytes:
        if isinstance(event, StepDone):
            return self.notification("step", call, event.to_map())
        fields = {"index": event.index, "name": event.name, "tensor": encode_tensor(event.tensor)}
        return self.notification("output", call, fields)

    def notification(self, method: str, *arguments: Any) -> bytes:
        return self._pack((NOTIFICATION, method, arguments))

    def _pack(self, message: Any) -> bytes:
        packed = self._packer.pack(message)
        if len(packed) > _KEPT_BYTES:  # a packer never gives its buffer back
            self._renew()
        return packed

    def _renew(self) -> None:
        self._packer = msgpack.Packer(default=_plain, unicode_errors="backslashreplace")


@functools.lru_cache(256)
def _before_lone_output(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """A list of one tensor, up to its data, which comes last."""
    blank = np.zeros(shape, dtype)
    packed = msgpack.Packer().pack([encode_tensor(blank)])
    return packed[: len(packed) - blank.nbytes]


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):  # numpy's scalars and arrays
        raise TypeError(f"MessagePack has no form for this {type(value).__name__}")
    return value.tolist()


def decode_error(fields: dict[str, Any]) -> NNLoopError:
    return NNLoopError(ErrorStatus.__members__.get(fields["status"], ErrorStatus.GENERAL_FAILURE), fields["message"])


def decode_result(fields: dict[str, Any]) -> Result:
    return Result([decode_tensor(tensor).copy() for tensor in fields["outputs"]], fields["timing"])


def decode_event(method: str, fields: dict[str, Any]) -> StepDone | Output:
    if method == "step":
        return StepDone.from_map(fields)
    return Output(fields["index"], fields["name"], decode_tensor(fields["tensor"]).copy())
