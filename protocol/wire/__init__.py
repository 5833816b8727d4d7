"""The wire format, with no I/O: bytes in, values out, and the reverse."""

from .decoder import MAX_PIECE_BYTES, PIECE_BYTES, Decoder
from .graphs import decode_graph, encode_graph
from .messages import NOTIFICATION, PROTOCOL, REQUEST, RESPONSE, Encoder, decode_error, decode_event, decode_result
from .scanner import MAX_NESTING, MAX_OBJECTS
from .tensors import decode_inputs, decode_tensor, encode_inputs, encode_tensor

__all__ = [
    "MAX_NESTING",
    "MAX_OBJECTS",
    "MAX_PIECE_BYTES",
    "NOTIFICATION",
    "PIECE_BYTES",
    "PROTOCOL",
    "REQUEST",
    "RESPONSE",
    "Decoder",
    "Encoder",
    "decode_error",
    "decode_event",
    "decode_graph",
    "decode_inputs",
    "decode_result",
    "decode_tensor",
    "encode_graph",
    "encode_inputs",
    "encode_tensor",
]
