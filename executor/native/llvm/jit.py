"""From a module's text to machine code in this process."""

from __future__ import annotations

import ctypes
import hashlib
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dy2stat.executor.forking import compiler_lock
from dy2stat.executor.native.llvm.function import Module
from dy2stat.executor.native.llvm.machine_types import Type
from dy2stat.executor.native.llvm.translation import binding, translate, translate_all

_LEAST_PIECE = 20_000  # characters of text that are worth a thread
_MOST_PIECES = 4

_loaded: weakref.WeakValueDictionary[bytes, MachineCode] = weakref.WeakValueDictionary()


class MachineCode:
    """A loaded module. Its memory is freed with the last reference to it or to its functions."""

    def __init__(self, module: Module, images: Sequence[bytes]) -> None:
        llvm = binding()
        self._exports = dict(module.exports)
        library = llvm.JITLibraryBuilder().add_current_process()
        for image in images:
            library.add_object_img(image)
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


def compile_module(module: Module, threads: int = 1) -> MachineCode:
    """Compile and load `module`, or reuse the code of an identical one that is still loaded."""
    if not module.target.runs_here:
        raise RuntimeError(f"this processor cannot run {module.target.name} code")
    text = str(module)
    key = hashlib.sha256(f"{module.target}{module.addresses}{text}".encode()).digest()
    with compiler_lock:
        code = _loaded.get(key)
        if code is None:
            count = min(threads, _MOST_PIECES, 1 + len(text) // _LEAST_PIECE)
            images = translate_all(module.pieces(count), module.target)
            code = _loaded[key] = MachineCode(module, images)
        return code


class BackgroundCompilation:
    """Translates a module on another thread, while this one goes on running Python."""

    def __init__(self, module: Module) -> None:
        self._module, self._text = module, str(module)
        self._image: bytes | None = None
        binding()
        with suppress(RuntimeError):  # no thread can start while the interpreter shuts down
            threading.Thread(target=self._attempt, name="dy2stat-compiler").start()

    def load(self) -> MachineCode:
        with compiler_lock:
            return MachineCode(self._module, [self._translated()])

    def _attempt(self) -> None:
        with suppress(Exception), compiler_lock:  # `load` tries again, and raises
            self._translated()

    def _translated(self) -> bytes:
        if self._image is None:
            self._image = translate(self._text, self._module.target)
        return self._image


def assembly(module: Module) -> str:
    """The assembly listing of `module`, for any target."""
    with compiler_lock:
        return translate(str(module), module.target, as_object=False).decode()


def _unload(tracker: Any, linker: Any) -> None:
    with compiler_lock:
        tracker.close()
        linker.close()


def _c_type(type: Type | None) -> Any:
    if type is None:
        return None
    return ctypes.c_void_p if type.is_pointer else np.ctypeslib.as_ctypes_type(type.dtype)
