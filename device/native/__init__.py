"""Running compiled programs. The compiler is not needed here: a program may come from a cache or another process."""

from .executable import NativeExecutable
from .host import INSTRUCTION_SETS, host_isa, host_isas, resolve_isa
from .program import NativeProgram

__all__ = ["INSTRUCTION_SETS", "NativeExecutable", "NativeProgram", "host_isa", "host_isas", "resolve_isa"]
