"""From a module's text to machine code in this process."""

from __future__ import annotations

import ctypes
import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dy2stat.executor.native.llvm.function import Module
from dy2stat.executor.native.llvm.target import Target, host_target
from dy2stat.executor.native.llvm.types import Type

# Held around every use of LLVM, and across a fork, so that a child never inherits it mid-call.
compiler_lock = threading.RLock()
os.register_at_fork(
    before=compiler_lock.acquire,
    after_in_parent=compiler_lock.release,
    after_in_child=compiler_lock.release,
)
_loaded: weakref.WeakValueDictionary[bytes, MachineCode] = weakref.WeakValueDictionary()


class MachineCode:
    """A loaded module. Its memory is freed with the last reference to it or to its functions."""

    def __init__(self, module: Module, image: bytes) -> None:
        llvm = _llvm()
        self._exports = dict(module.exports)
        library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in module.addresses.items():
            library.import_symbol(name, address)
        for name in module.exports:
            library.export_symbol(name)
        # A linker of its own, since a shared one keeps a record of every library it has seen.
        linker = llvm.create_lljit_compiler(use_jit_link=True)
        tracker = library.link(linker, "code")
        self._addresses = {name: tracker[name] for name in module.exports}
        # Other threads may still be running the code when the interpreter exits.
        weakref.finalize(self, _unload, tracker, linker).atexit = False

    def address(self, name: str) -> int:
        return self._addresses[name]

    def function(self, name: str) -> Callable[..., Any]:
        """An exported function. It takes addresses for pointers, and runs without the GIL."""
        callee = self._exports[name]
        prototype = ctypes.CFUNCTYPE(_c_type(callee.returns), *map(_c_type, callee.params))
        function: Any = prototype(self.address(name))
        function.code = self
        return function


def compile_module(module: Module) -> MachineCode:
    """Compile and load `module`, or reuse the code of an identical one that is still loaded."""
    if not module.target.runs_here:
        raise RuntimeError(f"this processor cannot run {module.target.name} code")
    text = str(module)
    key = hashlib.sha256(f"{module.target}{module.addresses}{text}".encode()).digest()
    with compiler_lock:
        code = _loaded.get(key)
        if code is None:
            image = _translate(text, _machine(module.target).emit_object)
            code = _loaded[key] = MachineCode(module, image)
        return code


def assembly(module: Module) -> str:
    """The assembly listing of `module`, for any target."""
    with compiler_lock:
        return _translate(str(module), _machine(module.target).emit_assembly)


def _translate(text: str, emit: Callable[[Any], Any]) -> Any:
    # A context never forgets a type or a constant, so each module gets a new one.
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.verify()  # the code generator would abort the process on a malformed module
        return emit(parsed)


def _unload(tracker: Any, linker: Any) -> None:
    with compiler_lock:
        tracker.close()
        linker.close()


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@cache
def _machine(target: Target) -> Any:
    llvm = _llvm()
    if target == host_target():
        # Also names what the processor's model has but this machine has turned off.
        features = llvm.get_host_cpu_features().flatten()
    else:
        features = ",".join(f"+{feature}" for feature in sorted(target.features))
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, features, opt=2, reloc="pic", codemodel="small"
    )


def _c_type(type: Type | None) -> Any:
    if type is None:
        return None
    return ctypes.c_void_p if type.is_pointer else np.ctypeslib.as_ctypes_type(type.dtype)
