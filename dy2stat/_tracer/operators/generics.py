"""Functions and methods made with `functools.singledispatch`, which choose by a class."""

import functools
from typing import Any

from dy2stat._tracer.state.session import Session, current


def call_generic(generic: Any, first: Any, /, *args: Any, **kwargs: Any) -> Any:
    chosen = _registered_for(first, generic, holder=generic)
    return current().call(chosen, first, *args, **kwargs)


def call_generic_method(
    method: "functools.singledispatchmethod[Any]",
    owner: Any,
    first: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """`owner` is the instance or the class on which the method was looked up."""
    chosen = _registered_for(first, method.dispatcher, holder=method)
    binding = (None, owner) if isinstance(owner, type) else (owner, type(owner))
    return current().call(chosen.__get__(*binding), first, *args, **kwargs)


def registered(session: Session, generic: Any, holder: Any) -> list[Any]:
    """All its functions. If `holder` is from outside, others may be registered between calls."""
    guards, functions = session.guards, dict(generic.registry)
    if guards.is_outside(holder):
        label = f"what is registered with {generic.__name__}()"
        guards.admit(f"dict({guards.script.constant(generic.registry)})", label, functions)
        guards.open(functions)
    return [*functions.values()]


def _registered_for(argument: Any, generic: Any, holder: Any) -> Any:
    session = current()
    registered(session, generic, holder)
    return generic.dispatch(session.call(type, argument))
