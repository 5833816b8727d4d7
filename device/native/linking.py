"""Turning object files into callable code in this process."""

import functools
import threading

llvm_lock = threading.Lock()  # LLVM's global context is not safe to share


@functools.cache
def initialize_llvm() -> None:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


class Library:
    """Loaded object files. Their code is unloaded with it."""

    def __init__(self, *objects: bytes) -> None:
        import llvmlite.binding as llvm

        with llvm_lock:
            initialize_llvm()
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            for content in objects:
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(content))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return self._engine.get_function_address(symbol)
