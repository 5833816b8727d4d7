"""From IR text to an object file."""

import functools
from collections.abc import Iterable

import llvmlite.binding as llvm

from ..native.linking import initialize_llvm, llvm_lock
from .vector import Vectors


@functools.cache
def _machine(cpu: str, features: tuple[str, ...]) -> llvm.TargetMachine:
    initialize_llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    enabled = ",".join(f"+{feature}" for feature in features)
    return target.create_target_machine(cpu=cpu, features=enabled, opt=2, reloc="pic", codemodel="small")


def define(signature: str, body: str) -> str:
    # Without "no-builtins" LLVM may call memcpy or memset, which a kernel cannot count on.
    return f'define {signature} nounwind "no-builtins" {{\n{body}\n}}'


def assemble(functions: Iterable[str], declarations: Iterable[str], vectors: Vectors) -> bytes:
    with llvm_lock:
        machine = _machine(vectors.cpu, vectors.features)
        header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"'
        text = "\n".join([header, *sorted(declarations), *functions])
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.verify()
            return machine.emit_object(module)
