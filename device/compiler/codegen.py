"""From IR text to an object file."""

import functools
from collections.abc import Iterable
from concurrent.futures import Executor, Future

import llvmlite.binding as llvm

from ..native.linking import initialize_llvm, llvm_lock
from .ir import Code
from .vector import Vectors

KERNEL_SIGNATURE = "i32 @{}(ptr %operands, i64 %begin, i64 %end, ptr %scratch)"
_BATCH_CHARACTERS = 100_000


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


class Assembler:
    """Names each distinct kernel, and has LLVM compile them in batches on a thread while more are being written."""

    def __init__(self, vectors: Vectors, pool: Executor) -> None:
        self._vectors, self._pool = vectors, pool
        self._names: dict[str, str] = {}
        self._waiting: list[str] = []
        self._declarations: set[str] = set()
        self._batches: list[Future[bytes]] = []

    def add(self, code: Code) -> str:
        body = code.text
        if body not in self._names:
            self._names[body] = f"kernel{len(self._names)}"
            self._waiting.append(define(KERNEL_SIGNATURE.format(self._names[body]), body))
            self._declarations |= code.declarations
            if sum(map(len, self._waiting)) > _BATCH_CHARACTERS:
                self._submit()
        return self._names[body]

    def objects(self) -> tuple[bytes, ...]:
        if self._waiting:
            self._submit()
        return tuple(batch.result() for batch in self._batches)

    def _submit(self) -> None:
        self._batches.append(self._pool.submit(assemble, self._waiting, self._declarations, self._vectors))
        self._waiting, self._declarations = [], set()
