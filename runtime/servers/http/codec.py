"""The bodies of the Open Inference Protocol, with its binary tensor extension. No I/O."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import field, frozen

from ....protocol.graph import Array
from ....protocol.limits import within
from ....protocol.results import Result, TensorInfo
from ....protocol.status import ErrorStatus, NNLoopError, invalid, require
from ....protocol.wire import MAX_OBJECTS, decode_tensor
from ....protocol.wire.tensors import DTYPE_NAMES, DTYPES, check_shape
from ....protocol.wire.values import expect, optional

JSON_LENGTH = "inference-header-content-length"
"""The header that says where the JSON ends and the binary tensors begin."""
MAX_JSON_VALUES = 2**22

_DATATYPES = {name.upper().replace("FLOAT", "FP"): dtype for name, dtype in DTYPES.items() if dtype.kind != "c"}
_DATATYPE_NAMES = {dtype: name for name, dtype in _DATATYPES.items()}
_ELEMENT_TYPES = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}}
_PRIORITIES = {0: "medium", 1: "high", 2: "medium"}  # Triton's levels: 0 is the default, 1 the highest
_STATUS_CODES = {
    ErrorStatus.INVALID_ARGUMENT: 400,
    ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT: 413,
    ErrorStatus.RESOURCE_EXHAUSTED_TRANSIENT: 429,
    ErrorStatus.DEVICE_UNAVAILABLE: 503,
    ErrorStatus.MISSED_DEADLINE_TRANSIENT: 504,
    ErrorStatus.MISSED_DEADLINE_PERSISTENT: 504,
}


@frozen
class Reply:
    status: int
    body: bytes
    headers: dict[str, str] = field(factory=lambda: {"content-type": "application/json"})

    def with_header(self, name: str, value: str) -> "Reply":
        return Reply(self.status, self.body, {**self.headers, name: value})


@frozen
class Inference:
    id: str | None
    inputs: dict[str, Array]
    outputs: list[tuple[int, bool]]
    """The position of each output that is wanted, and whether as binary."""
    timeout: float | None
    priority: Any


def json_reply(value: Any, status: int = 200) -> Reply:
    return Reply(status, json.dumps(value).encode())


def error_reply(error: NNLoopError, status: int | None = None) -> Reply:
    return json_reply({"error": str(error)}, status or _STATUS_CODES.get(error.status, 500))


def model_metadata(name: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> dict[str, Any]:
    def describe(info: TensorInfo) -> dict[str, Any]:
        quantization = {"parameters": {"scale": info.scale, "zero_point": info.zero_point}} if info.scale else {}
        return {"name": info.name, "datatype": _datatype(info.dtype), "shape": info.shape_signature, **quantization}

    described = {"inputs": [*map(describe, inputs)], "outputs": [*map(describe, outputs)]}
    return {"name": name, "versions": ["1"], "platform": "nnloop", **described}


def decode_inference(body: bytes, json_length: str | None, outputs: Sequence[TensorInfo]) -> Inference:
    offset = len(body) if json_length is None else header_integer(json_length, JSON_LENGTH)
    require(offset <= len(body), f"{JSON_LENGTH} is {offset:,}, but the body has {len(body):,} bytes")
    request = expect(_parse_json(body[:offset]), dict, "the request")
    parameters = optional(request, "parameters", dict) or {}
    require(not parameters.get("sequence_id"), "stateful sessions are served only on the MessagePack-RPC socket")
    inputs = {}
    for entry in expect(request.get("inputs"), list, "'inputs'"):
        name = expect(expect(entry, dict, "an input").get("name"), str, "an input's name")
        require(name not in inputs, f"input {name!r:.80} is given twice")
        inputs[name], offset = _decode_input(entry, f"input {name!r:.80}", body, offset)
    require(offset == len(body), f"{len(body) - offset:,} bytes of the body belong to no input")
    microseconds, priority = optional(parameters, "timeout", int), parameters.get("priority", 0)
    return Inference(
        optional(request, "id", str),
        inputs,
        _wanted_outputs(optional(request, "outputs", list), outputs, bool(parameters.get("binary_data_output"))),
        max(min(microseconds, 2**63), -(2**63)) / 1e6 if microseconds else None,
        _PRIORITIES.get(priority, "low") if type(priority) is int else priority,
    )


def encode_inference(name: str, request: Inference, outputs: Sequence[TensorInfo], result: Result) -> Reply:
    entries, blobs = [], []
    for position, binary in request.outputs:
        array = result.outputs[position]
        entry = {"name": outputs[position].name, "datatype": _datatype(array.dtype), "shape": array.shape}
        if binary:
            blobs.append(array.tobytes())
            entries.append({**entry, "parameters": {"binary_data_size": array.nbytes}})
        else:
            entries.append({**entry, "data": array.ravel().tolist()})
    timing = {key: value for key, value in result.timing_map().items() if key != "steps"}
    echo = {} if request.id is None else {"id": request.id}
    reply = json_reply({**echo, "model_name": name, "model_version": "1", "parameters": timing, "outputs": entries})
    if not blobs:
        return reply
    headers = {"content-type": "application/octet-stream", JSON_LENGTH: str(len(reply.body))}
    return Reply(200, b"".join([reply.body, *blobs]), headers)


def header_integer(text: str, name: str) -> int:
    require(text.isdecimal() and len(text) < 20, f"{name} must be a count of bytes, not {text!r:.40}")
    return int(text)


def _datatype(dtype: np.dtype[Any]) -> str:
    return _DATATYPE_NAMES.get(dtype) or dtype.name.upper()


def _parse_json(text: bytes) -> Any:
    if len(text) > MAX_OBJECTS:  # counted roughly, but before anything is built
        within(text.count(b","), MAX_JSON_VALUES, "the count of JSON values (binary tensors have no such limit)")
        within(text.count(b"[") + text.count(b"{"), MAX_OBJECTS, "the count of JSON arrays and objects")
    try:
        return json.loads(text)
    except ValueError as error:
        raise invalid(f"the request is not JSON: {error}") from None
    except RecursionError:
        raise NNLoopError(ErrorStatus.RESOURCE_EXHAUSTED_PERSISTENT, "the JSON's nesting is past the limit") from None


def _decode_input(entry: dict[str, Any], where: str, body: bytes, offset: int) -> tuple[Array, int]:
    datatype, shape = expect(entry.get("datatype"), str, f"the datatype of {where}"), entry.get("shape")
    require(datatype in _DATATYPES, f"the datatype of {where} must be one of {', '.join(_DATATYPES)}")
    dtype, size = _DATATYPES[datatype], optional(_parameters(entry), "binary_data_size", int)
    if size is not None:
        require(0 <= size <= len(body) - offset, f"{where} claims {size:,} bytes; {len(body) - offset:,} are left")
        tensor = {"dtype": DTYPE_NAMES[dtype], "shape": shape, "data": body[offset : offset + size]}
        return decode_tensor(tensor, where), offset + size
    count = check_shape(shape, dtype, where) // dtype.itemsize
    elements = expect(entry.get("data"), list, f"the data of {where}")
    while (types := set(map(type, elements))) == {list}:
        elements = list(itertools.chain.from_iterable(elements))
    require(types <= _ELEMENT_TYPES[dtype.kind], f"the data of {where} has a value that is not {datatype}")
    require(len(elements) == count, f"{where} has shape {shape}, which takes {count:,} values, not {len(elements):,}")
    try:
        with np.errstate(over="raise"):
            return np.array(elements, dtype).reshape(entry["shape"]), offset
    except (OverflowError, FloatingPointError):
        raise invalid(f"the data of {where} has a value outside the range of {datatype}") from None


def _wanted_outputs(entries: list[Any] | None, outputs: Sequence[TensorInfo], binary: bool) -> list[tuple[int, bool]]:
    if not entries:
        return [(position, binary) for position in range(len(outputs))]
    names, wanted = [info.name for info in outputs], {}
    for entry in entries:
        name = expect(expect(entry, dict, "an output").get("name"), str, "an output's name")
        require(name in names, f"the model has no output {name!r:.80}; its outputs are {names}")
        wanted[names.index(name)] = bool(_parameters(entry).get("binary_data", binary))
    return list(wanted.items())


def _parameters(entry: dict[str, Any]) -> dict[str, Any]:
    parameters = optional(entry, "parameters", dict) or {}
    for extension in ("shared_memory_region", "classification"):
        require(not parameters.get(extension), f"the parameter {extension!r} is not supported")
    return parameters
