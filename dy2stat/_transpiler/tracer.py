"""The trace that converted code runs in."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

from dy2stat._transpiler import operators
from dy2stat._transpiler.library import is_users
from dy2stat._transpiler.operators.branches import defined, dispatch
from dy2stat._transpiler.operators.unconverted import guard_operators, note_contents
from dy2stat._transpiler.state.aliases import variables_in_use
from dy2stat._transpiler.state.attributes import Observer
from dy2stat._transpiler.state.places import Cursor
from dy2stat._transpiler.state.session import Session
from dy2stat.program.location import ConversionError


class _Lock:
    """A trace changes Python objects for a while, so only one runs at a time."""

    def __init__(self) -> None:
        self.renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.renew)

    def renew(self) -> None:
        self.held = threading.RLock()


TRACING = _Lock()


class Tracer(Session):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._observer = Observer(self)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever happens inside, every write is undone at the end."""
        try:
            with self.active():
                yield
        finally:
            self._observer.close()
            self.journal.undo()

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return operators.call(function)(*args, **kwargs)

    def dispatch(self, choice: Any, use: Callable[[Any], Any]) -> Any:
        return dispatch(choice, use)

    def meet(self, instance: Any) -> None:
        with self._observer.paused():
            self._observer.watch(instance)
            guard_operators(self, instance)

    def lent(self, value: Any) -> Any:
        function = value.__func__ if type(value) is MethodType else value
        if type(function) is FunctionType:
            return _Callback(self, value) if is_users(function) else value
        if isinstance(value, dict | list):
            note_contents(self, value)
        self.guards.open(value)
        return defined(value, AttributeError)

    @contextmanager
    def deferred(self, what: str) -> Iterator[None]:
        self.journal.open()
        try:
            with super().deferred(what):
                yield
            written = self.journal.written()
            for place in self.older_places(variables_in_use(), ()):
                if not place.holds(written[place]) and not isinstance(place, Cursor):
                    raise ConversionError(
                        f"{what} changes {place.label}, which a compiled gradient cannot do",
                        hint="return the value from the function, or use grad() to look at it",
                    )
        finally:
            self.journal.undo()


class _Callback:
    """A function of the user's that library code has fetched, and may call."""

    def __init__(self, tracer: Tracer, function: Any) -> None:
        self._tracer, self.__wrapped__ = tracer, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._tracer.call(self.__wrapped__, *args, **kwargs)
