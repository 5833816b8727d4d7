"""The vector layer: the little that kernel generators need to know of an instruction set."""

from ...native import INSTRUCTION_SETS
from .arm import Neon
from .portable import PerLane, Portable
from .x86 import X86

Vectors = Portable

VECTORS: dict[str, Vectors] = {
    name: layer(INSTRUCTION_SETS[name], **shape)
    for name, layer, shape in [
        ("avx512-vbmi", X86, {"lanes": 16, "registers": 32, "dot_depth": 4, "rounds_down": True}),
        ("avx512-vnni", X86, {"lanes": 16, "registers": 32, "dot_depth": 4, "rounds_down": True}),
        ("avx2-vnni", X86, {"lanes": 8, "registers": 16, "dot_depth": 4}),
        ("avx2", X86, {"lanes": 8, "registers": 16, "dot_depth": 2}),
        ("neon-dot", Neon, {"lanes": 4, "registers": 32, "dot_depth": 4, "dot_offset": 128}),
        ("portable", Portable, {}),
    ]
}

__all__ = ["VECTORS", "PerLane", "Vectors"]
