"""Makes a real call, in eager mode and as if from the user's line."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from dy2stat._core.state import eagerly
from dy2stat._tracer.callbacks.log import Raised
from dy2stat.program.location import Location

_CALLER = compile("lambda callee, args, kwargs: callee(*args, **kwargs)", "", "eval").co_consts[0]


def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def outcome_of(callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any], at: Location) -> Any:
    """The result of a call, or what it has `Raised`."""
    try:
        with eagerly():
            if callee is call_method:  # Its frame would come between the line and the method.
                callee, args = getattr(args[0], args[1]), args[2:]
            return _caller(at)(callee, args, kwargs)
    except Exception as error:
        return Raised(error)


@functools.lru_cache(maxsize=1024)
def _caller(at: Location) -> Callable[..., Any]:
    """A function that stands at this line, for `logging`, `warnings` and tracebacks to see."""
    code = _CALLER.replace(co_filename=at.file, co_firstlineno=at.line, co_name=at.function)
    return FunctionType(code, {"__name__": at.function})
