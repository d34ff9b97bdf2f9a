"""The trace that converted code runs in."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._transpiler import operators
from dy2stat._transpiler.merging.raising import defer
from dy2stat._transpiler.observer import Observer
from dy2stat._transpiler.operators.branches import dispatch
from dy2stat._transpiler.state.aliases import variables_in_use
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

    def raise_if(self, failed: Tensor, error: Exception) -> None:
        defer(self, error, self.cut(failed))

    def meet(self, instance: Any) -> None:
        self._observer.watch(instance)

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
