"""The modes of the calling thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _State(threading.local):
    def __init__(self) -> None:
        self.grad_enabled = True
        # While this is set, every op on a tensor joins its program instead of running. It is a
        # `Trace`, a class that is built on this module and so cannot be named here.
        self.trace: Any = None
        # While this is set, ops run, but the user's code is still converted: see `EagerRerun`.
        self.rerun: Any = None


state = _State()


@contextmanager
def recording(enabled: bool) -> Iterator[None]:
    previous, state.grad_enabled = state.grad_enabled, enabled
    try:
        yield
    finally:
        state.grad_enabled = previous


@contextmanager
def eagerly() -> Iterator[None]:
    """Around code that is to run as plain Python on real tensors, in the middle of a trace."""
    trace, rerun, state.trace, state.rerun = state.trace, state.rerun, None, None
    try:
        yield
    finally:
        state.trace, state.rerun = trace, rerun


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
    caller = state.trace or state.rerun
    return function(*args, **kwargs) if caller is None else caller.call(function, *args, **kwargs)
