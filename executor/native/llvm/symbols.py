"""The top-level names of a module: functions, constants and what it links against."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dy2stat.executor.native.llvm.machine_types import Type, TypeLike, as_type


@dataclass(frozen=True)
class Callee:
    """A function that emitted code can call."""

    name: str
    params: tuple[Type, ...]
    returns: Type | None

    @property
    def return_text(self) -> str:
        return "void" if self.returns is None else self.returns.text

    @property
    def declaration(self) -> str:
        types = ", ".join(type.text for type in self.params)
        return f'declare {self.return_text} @"{self.name}"({types}) nounwind'


class Symbols:
    """Definitions keyed by their text, so that the same one is never compiled twice."""

    def __init__(self) -> None:
        self.exports: dict[str, Callee] = {}
        self.addresses: dict[str, int] = {}
        self.functions: dict[str, tuple[Callee, str]] = {}
        self._names: dict[str, str] = {}  # by the text that follows the name
        self._outline: dict[str, str] = {}  # declarations and constants

    def define(self, callee: Callee, text: str, export: bool) -> Callee:
        """Add a function, unless it is private and has a twin. `text` follows its name."""
        if not export:
            callee = replace(callee, name=self._name_for(callee.name, text))
        elif self.exports.setdefault(callee.name, callee) is not callee:
            raise ValueError(f"the module already has a function named {callee.name}")
        heading = f'define {self.linkage(callee.name)}{callee.return_text} @"{callee.name}"'
        self.functions[callee.name] = callee, heading + text
        return callee

    def linkage(self, name: str) -> str:
        """The pieces of a module call each other, so every function is visible."""
        return ""

    def external(
        self,
        name: str,
        params: Sequence[TypeLike],
        returns: TypeLike | None = None,
        address: int | None = None,
    ) -> Callee:
        """A C function at `address`, or else found by name in this process (libc, libm)."""
        result = None if returns is None else as_type(returns)
        callee = Callee(name, tuple(map(as_type, params)), result)
        self._outline[name] = callee.declaration
        if address is not None:
            self.addresses[name] = address
        return callee

    def data(self, array: np.ndarray) -> str:
        """The name of a read-only copy of `array`."""
        escaped = "\\" + array.tobytes().hex("\\") if array.size else ""
        contents = f' = private constant [{array.nbytes} x i8] c"{escaped}", align 64'
        name = self._name_for("data", contents)
        self._outline[name] = f'@"{name}"{contents}'
        return name

    def thread_local(self, name: str) -> str:
        """The name of an int64 of which each thread has its own, at first 0."""
        self._outline[name] = f'@"{name}" = internal thread_local global i64 0'
        return name

    def definitions(self, defined: Container[str]) -> str:
        """The text of every symbol, where the functions not in `defined` are only declared."""
        functions = [
            definition if name in defined else callee.declaration
            for name, (callee, definition) in self.functions.items()
        ]
        return "\n".join([*self._outline.values(), *functions])

    def _name_for(self, hint: str, text: str) -> str:
        return self._names.setdefault(text, f"{hint}.{len(self._names)}")
