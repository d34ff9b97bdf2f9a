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
        self._first_call: int | None = None  # among the guards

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

    @property
    def calls_python(self) -> bool:
        return self._first_call is not None

    def use_log(self) -> None:
        """From here on the code may call Python, through `log`."""
        if self._first_call is None:
            self._first_call = len(self._guards)
            self._guards.append("log.restart()")

    def miss_if(self, condition: str, label: str) -> None:
        miss = self.constant(Miss(label, len(self._guards)))
        self._guards.append(f"if {condition}: return {miss}")

    @property
    def next_guard(self) -> int:
        return len(self._guards)

    def retract(self, guard: int) -> None:
        self._guards[guard] = "pass"

    def do(self, statement: str) -> None:
        """Add a statement that runs once all guards have passed."""
        self._actions.append(statement)

    def start_with(self, statements: list[str]) -> None:
        self._actions[:0] = statements

    def drop_actions(self) -> None:
        self._actions.clear()

    def cancel(self) -> None:
        """Keep only the guards that come before any call into Python."""
        self.drop_actions()
        self._guards, self._first_call = self._guards[: self._first_call], None

    def make(self, expression: str) -> str:
        """Evaluate after the guards; returns the variable."""
        self._count += 1
        self.do(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def compile(self, parameters: str = "function, args, kwargs, log") -> Callable[..., Any]:
        gone = self.constant(Miss("an attribute or a variable that has been deleted"))
        lines = [
            f"def call({parameters}):",
            "    try:",
            *(f"        {line}" for line in self._guards or ["pass"]),
            "    except (AttributeError, LookupError, ValueError):",
            f"        return {gone}",
            *(f"    {line}" for line in self._actions),
        ]
        namespace = dict(self._constants)
        exec(compile("\n".join(lines), __file__, "exec"), namespace)
        function: Callable[..., Any] = namespace.pop("call")
        return function
