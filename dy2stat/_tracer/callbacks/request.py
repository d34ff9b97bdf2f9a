"""A call that a trace hands over to Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dy2stat._tracer.callbacks.calling import outcome_of
from dy2stat._tracer.callbacks.results import Expected
from dy2stat._tracer.policy import name_of
from dy2stat.program.location import user_location


@dataclass(frozen=True)
class Request:
    name: str
    """What messages and `explain()` call it."""
    callee: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    is_pure: bool = False
    """Whether the call would be folded if the trace knew its arguments."""
    is_read: bool = False
    """Whether the call only reads state, whose value a saved program may keep."""
    is_discarded: bool = False
    in_backward: bool = False
    """Whether a gradient's rule makes the call, which may then follow the function's return."""
    expected: Expected | None = None
    """The kind of its result, if that need not be learnt."""

    @classmethod
    def of(cls, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Request":
        owner = getattr(callee, "__self__", None)
        name = f"{owner.__name__}.{callee.__name__}" if isinstance(owner, type) else name_of(callee)
        return cls(name, callee, args, kwargs)

    def outcome(self) -> Any:
        """Make the call now. Returns its result, or what it has `Raised`."""
        return outcome_of(self.callee, self.args, self.kwargs, user_location())
