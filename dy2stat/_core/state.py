"""The modes of the calling thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dy2stat._core.tracing import Trace


class _State(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        # While this is set, every op on a tensor joins the trace's program instead of running.
        self.trace: Trace | None = None


state = _State()


@contextmanager
def recording(enabled: bool) -> Iterator[None]:
    previous, state.grad_enabled = state.grad_enabled, enabled
    try:
        yield
    finally:
        state.grad_enabled = previous


@contextmanager
def at_once() -> Iterator[None]:
    """Around a change of state that, in static mode, happens now and not in each run."""
    trace = state.trace
    if trace is not None and trace.is_static_mode:
        state.trace = None
    try:
        yield
    finally:
        state.trace = trace


def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call code that may be the user's: a trace converts it first."""
    if state.trace is None:
        return function(*args, **kwargs)
    return state.trace.call(function, *args, **kwargs)
