"""FarmHash's Fingerprint64, on many keys of one length at once.

The libraries for it hash one key for each call and would need a C++ compiler on some hosts. The names are the
algorithm's own; all arithmetic wraps at 64 bits.
"""

import numpy as np

from ...protocol.graph import Array

_K0, _K1, _K2 = (np.uint64(k) for k in (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))

_Word = Array | np.uint64


def fingerprint64(keys: Array) -> Array:
    """Hash the bytes along the last axis, of which there must be at least 4."""
    length = keys.shape[-1]
    with np.errstate(over="ignore"):
        m = _K2 + np.uint64(2 * length)
        if length < 8:
            return _mix(length + 8 * _read(keys, 0, 4), _read(keys, length - 4, 4), m)
        if length <= 16:
            a, b = _read(keys, 0) + _K2, _read(keys, length - 8)
            return _mix(_rotate(b, 37) * m + a, (_rotate(a, 25) + b) * m, m)
        return _medium(keys, length, m) if length <= 64 else _long(keys, length)


def _read(keys: Array, offset: int, size: int = 8) -> Array:
    return keys[..., offset : offset + size].view(f"<u{size}")[..., 0].astype(np.uint64)


def _rotate(value: Array, bits: int) -> Array:
    return (value >> bits) | (value << (64 - bits))


def _fold(value: Array) -> Array:
    return value ^ (value >> 47)


def _mix(u: Array, v: Array, m: _Word) -> Array:
    return _fold((v ^ _fold((u ^ v) * m)) * m) * m


def _medium(keys: Array, length: int, m: _Word) -> Array:
    a, b, c = _read(keys, 0) * (_K1 if length <= 32 else _K2), _read(keys, 8), _read(keys, length - 8) * m
    y = _rotate(a + b, 43) + _rotate(c, 30) + _read(keys, length - 16) * _K2
    z = _mix(y, a + _rotate(b + _K2, 18) + c, m)
    if length <= 32:
        return z
    e, f = _read(keys, 16) * m, _read(keys, 24)
    g, h = (y + _read(keys, length - 32)) * m, (z + _read(keys, length - 24)) * m
    return _mix(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, m)


def _pair(keys: Array, offset: int, a: Array, b: Array) -> tuple[Array, Array]:
    a, last = a + _read(keys, offset), _read(keys, offset + 24)
    t = a + _read(keys, offset + 8) + _read(keys, offset + 16)
    return t + last, _rotate(a + b + last, 21) + _rotate(t, 44) + a


def _long(keys: Array, length: int) -> Array:
    v0 = v1 = w0 = w1 = np.zeros(keys.shape[:-1], np.uint64)
    x, y = 81 * _K2 + _read(keys, 0), v0 + (81 * _K1 + 113)
    z = _fold(y * _K2 + 113) * _K2
    m, k = _K1, 1
    for offset in (*range(0, length - 64, 64), None):
        if offset is None:
            offset, m, k = length - 64, _K1 + 2 * (z & 255), 9
            w0 = w0 + ((length - 1) & 63)
            v0 = v0 + w0
            w0 = w0 + v0
        x = (_rotate(x + y + v0 + _read(keys, offset + 8), 37) * m) ^ (w1 * k)
        y = _rotate(y + v1 + _read(keys, offset + 48), 42) * m + v0 * k + _read(keys, offset + 40)
        z = _rotate(z + w0, 33) * m
        v0, v1 = _pair(keys, offset, v1 * m, x + w0)
        w0, w1 = _pair(keys, offset + 32, z + w1, y + _read(keys, offset + 16))
        x, z = z, x
    return _mix(_mix(v0, w0, m) + _fold(y) * _K0 + z, _mix(v1, w1, m) + x, m)
