"""The instruction sets that kernels can be generated for, and which of them this host runs."""

import ctypes
import functools
import os
import platform
import sys

from ...protocol.status import require

_AVX2 = ("avx2", "fma", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")

INSTRUCTION_SETS: dict[str, tuple[str, ...]] = {
    "avx512-vbmi": (*_AVX512, "avx512vbmi"),
    "avx512-vnni": _AVX512,
    "avx2-vnni": (*_AVX2, "avxvnni"),
    "avx2": _AVX2,
    "neon-dot": ("neon", "dotprod"),
    "portable": (),
}
"""Best first, each with the LLVM features that it needs."""

_AT_HWCAP = 16
_HWCAP_DOT_PRODUCT = 1 << 20


def _host_features() -> set[str]:
    if platform.machine() == "arm64":  # macOS: every Apple core has the dot product
        return {"neon", "dotprod"}
    if platform.machine() == "aarch64" and sys.platform == "linux":
        # LLVM reads /proc/cpuinfo, which describes the wrong machine under emulation.
        return {"neon", "dotprod"} if ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_DOT_PRODUCT else {"neon"}
    import llvmlite.binding as llvm

    return {feature for feature, present in llvm.get_host_cpu_features().items() if present}


@functools.cache
def host_isas() -> tuple[str, ...]:
    features = _host_features()
    return tuple(name for name, needed in INSTRUCTION_SETS.items() if features.issuperset(needed))


def host_isa() -> str:
    return host_isas()[0]


def resolve_isa(name: str | None) -> str:
    """The instruction set to use: the one named, else NNLOOP_ISA's, else the host's best."""
    name = name or os.environ.get("NNLOOP_ISA") or host_isa()
    require(name in host_isas(), f"this host runs the instruction sets {', '.join(host_isas())}, not {name!r}")
    return name
