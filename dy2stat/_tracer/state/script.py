"""Python source that is put together line by line and compiled into one function."""

import keyword
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Miss:
    """What a guard returns when it fails."""

    label: str
    passed: int = 0
    """How far the guards got. The miss that got furthest names what is really new."""


class Script:
    """The text never holds a user's value, only the names of constants that do."""

    def __init__(self) -> None:
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._guards: list[str] = []
        self._actions: list[str] = []
        self._count = 0

    def constant(self, value: Any) -> str:
        if value is None or type(value) is bool:
            return repr(value)
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._constants[name] = value
        return name

    def attribute(self, owner: str, name: str) -> str:
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return f"{owner}.{name}"
        return f"getattr({owner}, {self.constant(name)})"

    def fetch(self, expression: str) -> str:
        """Evaluate among the guards; returns the variable."""
        if expression.isidentifier():
            return expression
        self._count += 1
        self._guards.append(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def miss_if(self, condition: str, label: str) -> None:
        miss = self.constant(Miss(label, len(self._guards)))
        self._guards.append(f"if {condition}: return {miss}")

    def do(self, statement: str) -> None:
        """Add a statement that runs once all guards have passed."""
        self._actions.append(statement)

    def start_with(self, statement: str) -> None:
        self._actions.insert(0, statement)

    def cancel(self) -> None:
        """Keep the guards alone."""
        self._actions.clear()

    def make(self, expression: str) -> str:
        """Evaluate after the guards; returns the variable."""
        self._count += 1
        self.do(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def compile(self) -> Callable[..., Any]:
        gone = self.constant(Miss("an attribute or a variable that has been deleted"))
        lines = [
            "def call(function, args, kwargs):",
            "    try:",
            *(f"        {line}" for line in self._guards),
            "    except (AttributeError, LookupError, ValueError):",
            f"        return {gone}",
            *(f"    {line}" for line in self._actions),
        ]
        namespace = dict(self._constants)
        exec(compile("\n".join(lines), __file__, "exec"), namespace)
        function: Callable[..., Any] = namespace.pop("call")
        return function
