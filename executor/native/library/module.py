"""The LLVM module of a C library, and its object code."""

import hashlib
from collections.abc import Sequence

from dy2stat.executor.forking import compiler_lock
from dy2stat.executor.native.llvm import Function, Module
from dy2stat.executor.native.llvm.machine_types import TypeLike
from dy2stat.executor.native.llvm.translation import translate
from dy2stat.program.types import Array

FUNCTIONS = ("create", "run", "error", "destroy", "seed")
_MARK = hashlib.sha256(b"where the bulk data goes").digest()


class LibraryModule(Module):
    """Only the functions in the header are visible, so that two libraries never clash."""

    is_standalone = True

    def __init__(self, name: str) -> None:
        super().__init__()
        self.public = {function: f"{name}_{function}" for function in FUNCTIONS}

    def bulk_data(self, array: Array) -> str:
        """As `data`, for the one array that may be too large to pass through LLVM as text."""
        self._bulk, escaped = array, "".join(f"\\{byte:02x}" for byte in _MARK)
        mark, room = f"[{len(_MARK)} x i8]", f"[{array.nbytes} x i8]"
        contents = f'{{{mark}, {room}}} {{{mark} c"{escaped}", {room} zeroinitializer}}'
        self._outline["bulk"] = f'@"bulk" = private constant {contents}, align 64'
        return "bulk"

    def object_code(self) -> bytearray:
        assert not self.addresses, f"a step calls into this process: {[*self.addresses]}"
        with compiler_lock:
            code = bytearray(translate(str(self), self.target))
        start = code.index(_MARK)
        code[start : start + self._bulk.nbytes] = self._bulk.data
        return code

    def linkage(self, name: str) -> str:
        return "" if name in self.public.values() else "internal "

    def public_function(self, function: str, params: Sequence[TypeLike]) -> Function:
        f = self.function(self.public[function], params, export=True)
        f.is_portable = True
        return f
