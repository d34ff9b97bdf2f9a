"""The top-level names of a module: functions, constants and what it links against."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dy2stat.executor.native.llvm.types import Type, TypeLike, as_type


@dataclass(frozen=True)
class Callee:
    """A function that emitted code can call."""

    name: str
    params: tuple[Type, ...]
    returns: Type | None

    @property
    def return_text(self) -> str:
        return "void" if self.returns is None else self.returns.text


class Symbols:
    """Definitions keyed by their text, so that the same one is never compiled twice."""

    def __init__(self) -> None:
        self.exports: dict[str, Callee] = {}
        self.addresses: dict[str, int] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._texts: dict[str, str] = {}

    def define(self, hint: str, before: str, after: str) -> str:
        """The name of the private definition `<before> @name<after>`, added if it is new."""
        name = self._names.setdefault((before, after), f"{hint}.{len(self._names)}")
        if name not in self._texts:
            self._texts[name] = f'{before} @"{name}"{after}'
        return name

    def export(self, callee: Callee, after: str) -> None:
        if callee.name in self._texts:
            raise ValueError(f"the module already has a symbol named {callee.name}")
        self.exports[callee.name] = callee
        self._texts[callee.name] = f'define {callee.return_text} @"{callee.name}"{after}'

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
        types = ", ".join(type.text for type in callee.params)
        self._texts[name] = f'declare {callee.return_text} @"{name}"({types}) nounwind'
        if address is not None:
            self.addresses[name] = address
        return callee

    def data(self, array: np.ndarray) -> str:
        """The name of a read-only copy of `array`."""
        escaped = "\\" + array.tobytes().hex("\\") if array.size else ""
        contents = f' = private constant [{array.nbytes} x i8] c"{escaped}", align 64'
        return self.define("data", "", contents)

    def definitions(self) -> str:
        return "\n".join(self._texts.values())
