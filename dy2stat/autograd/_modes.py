"""Switching the recording of gradients on and off, for the calling thread."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any

from dy2stat._core.state import call_user, recording, state


class _Outer(threading.local):
    """The modes to go back to. They live here so that threads can share one `no_grad()`."""

    def __init__(self) -> None:
        self.modes: list[bool] = []


_outer = _Outer()


class _GradMode:
    """A context manager that is also a decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        _outer.modes.append(state.grad_enabled)
        state.grad_enabled = self._enabled

    def __exit__(self, *_: object) -> None:
        state.grad_enabled = _outer.modes.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with recording(self._enabled):
                return call_user(function, *args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with recording(self._enabled):
                        item = generator.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield item

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return functools.wraps(function)(wrapper)


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record no gradients, in a `with` block or a decorated function."""
    return _GradMode(False) if func is None else _GradMode(False)(func)


def enable_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record gradients again, in a `with` block or a decorated function."""
    return _GradMode(True) if func is None else _GradMode(True)(func)


class set_grad_enabled(_GradMode):
    """Switch recording at once. As a context manager or decorator, only for that extent."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        self._previous, state.grad_enabled = state.grad_enabled, bool(mode)

    def __enter__(self) -> None:
        state.grad_enabled = self._previous
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        state.grad_enabled = self._previous
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether ops in this thread record gradients."""
    return state.grad_enabled
