"""The trace that converted code runs in."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._tracer import operators
from dy2stat._tracer.merging.padding import drop_needless_checks
from dy2stat._tracer.merging.raising import defer
from dy2stat._tracer.observer import Observer
from dy2stat._tracer.operators.branches import dispatch
from dy2stat._tracer.state.aliases import variables_in_use
from dy2stat._tracer.state.places import TensorState
from dy2stat._tracer.state.session import Session
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.ir import Program, Value, current_builder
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

    def check_query(self, outputs: Sequence[Value], targets: Sequence[Value]) -> None:
        for target in filter(self.taken_from.__contains__, targets):
            others = _same_tensors(self.taken_from[target])
            if ops_between(outputs, others, frozenset([target]))[1]:
                raise ConversionError(
                    "an input of this grad() is an item of a list whose length a tensor decides",
                    hint="call grad() inside the loop that builds the list",
                )

    def check_hook(self, value: Value) -> None:
        if value in self.taken_from:
            raise ConversionError(
                "this hook is on an item of a list whose length a tensor decides",
                hint="register it before the tensor goes into the list",
            )

    def finish(self, outputs: Sequence[Value]) -> Program:
        self.program.body.results = list(outputs)
        drop_needless_checks(self)
        return super().finish(outputs)

    def meet(self, instance: Any) -> None:
        self._observer.watch(instance)

    @contextmanager
    def deferred(self, what: str) -> Iterator[None]:
        self.journal.open()
        try:
            with super().deferred(what):
                yield
            rule = current_builder().block
            for place in self.changes(variables_in_use()):
                if isinstance(place, TensorState) and self.home_of(place.owner) is rule:
                    continue
                raise ConversionError(
                    f"{what} changes {place.label}, which a compiled gradient cannot do",
                    hint="return the value from the function, or use grad() to look at it",
                )
        finally:
            self.journal.undo()


def _same_tensors(stack: Value) -> list[Value]:
    """The values under which the program may also know the items of a stack."""
    found = [stack]
    for value in found:
        if (op := value.producer) and op.primitive.name in ("concat", "reshape", "slice", "put"):
            found += [x for x in op.operands if x.is_float and x not in found]
        elif op and op.regions:
            found += [x for x in op.results if x not in found]
    return found
