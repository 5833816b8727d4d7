"""Random numbers from Philox 4x32, TensorFlow's generator. numpy has only the 64-bit variant."""

import secrets
from collections.abc import Sequence

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations import noise as kinds
from .registry import reference

_WORD = 2**32 - 1


def philox(seeds: Sequence[int], count: int) -> Array:
    """The first `count` 32-bit words of the stream. Seeds (0, 0) ask for a fresh one."""
    key, stream = seeds if any(seeds) else (secrets.randbits(64), secrets.randbits(64))
    key_low, key_high = key & _WORD, key >> 32 & _WORD
    a = np.arange(-(-count // 4), dtype=np.uint64)
    b, c, d = (np.full_like(a, word) for word in (0, stream & _WORD, stream >> 32 & _WORD))
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ key_low, second & _WORD, first >> 32 ^ d ^ key_high, first & _WORD
        key_low, key_high = key_low + 0x9E3779B9 & _WORD, key_high + 0xBB67AE85 & _WORD
    return np.stack([a, b, c, d], 1, dtype=np.uint32).ravel()[:count]


def _uniform(node: Node[kinds.Noise], count: int) -> Array:
    return (philox(node.kind.seeds, count) & 2**23 - 1).astype(np.float32) / 2**23


@reference(kinds.RandomUniform)
def uniform(node: Node[kinds.RandomUniform]) -> Array:
    return _uniform(node, node.output.size).reshape(node.output.shape)


@reference(kinds.RandomStandardNormal)
def standard_normal(node: Node[kinds.RandomStandardNormal]) -> Array:
    """By the Box-Muller transform."""
    size = node.output.size
    first, second = _uniform(node, size + size % 2).reshape(-1, 2).T
    radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1).ravel()[:size].reshape(node.output.shape)
