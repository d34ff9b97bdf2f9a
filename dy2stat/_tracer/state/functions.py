"""Guards what a function of the user's brings with it: its code, defaults and globals."""

import builtins
from types import FunctionType
from typing import Any

from dy2stat._tracer.state.places import MISSING
from dy2stat._tracer.state.session import Session


def admit_function(session: Session, function: FunctionType) -> None:
    """Guard a function's code and defaults, and make its globals and cells known as outside."""
    guards = session.guards
    source = guards.source(function) or guards.admit_constant(function)
    if "__code__" not in source.known:
        source.known.add("__code__")
        label = f"the function {function.__name__}"
        guards.admit(f"{source.variable}.__code__", label, function.__code__)
        for name in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, name):
                guards.admit(f"{source.variable}.{name}", f"a default of {label}", defaults)
                guards.open(defaults)


def read_global(session: Session, function: FunctionType, name: str) -> Any:
    namespace = function.__globals__
    session.guards.fixed(namespace, "globals()")
    session.guards.read_entry(namespace, name, f"`{name}`")
    return namespace.get(name, getattr(builtins, name, MISSING))
