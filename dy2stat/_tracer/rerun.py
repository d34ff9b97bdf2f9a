"""Finishes a call in eager mode, after the attempts to compile it have already called Python."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._tracer import operators
from dy2stat._tracer.callbacks.differentiating import link_to_real
from dy2stat._tracer.callbacks.lessons import Lessons
from dy2stat._tracer.callbacks.log import CallKey, CallLog, Raised, Record
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.callbacks.results import has_structure, holds_tensors, parts_of
from dy2stat._tracer.policy import BY_VALUE
from dy2stat._tracer.state.places import Place
from dy2stat._tracer.state.records import Callbacks
from dy2stat._tracer.state.session import Session
from dy2stat.program.location import ConversionError, user_location

T = TypeVar("T")


class EagerRerun(Session):
    """Converted code runs on real tensors, and takes from the log each call that is in it."""

    def __init__(self, log: CallLog, lessons: Lessons) -> None:
        super().__init__("")
        self.python = Callbacks(log, lessons)
        self._log = log
        self._live: dict[int, Any] = {}  # the results for which a trace has a stand-in

    def run(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._log.restart()
        self._log.has_contexts = False  # The `with` statements now see to them.
        for value in (function, *args, *kwargs.values()):
            self.guards.admit("args", "", value)  # It tells outside iterators from the others.
            self.guards.open(value)
        previous, state.rerun = state.rerun, self
        try:
            return self.call(function, *args, **kwargs)
        finally:
            state.rerun = previous

    def converts(self) -> bool:
        return self._log.is_ahead

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return operators.call(function)(*args, **kwargs)

    def note(self, place: Place) -> None:
        """Writes are real, and never undone."""

    def is_opaque(self, value: Any) -> bool:
        return id(value) in self._live or super().is_opaque(value)

    def call_python(self, request: Request) -> Any:
        args = [*request.args, *request.kwargs.values()]
        record = self._log.take(CallKey(request.name, user_location()), args, request.is_pure)
        if record is None or not _is_usable(record, args):
            outcome = request.outcome()
        else:
            record.repeat_writes(args)
            outcome = record.outcome
        if type(outcome) is Raised:
            raise outcome.error
        self._keep(outcome)
        return outcome

    def traced_if_possible(
        self, key: Hashable, attempt: Callable[[], T], whole: Request, may_call: bool = False
    ) -> T:
        result: T = self.call_python(whole) if key in self.python.lessons.untraceable else attempt()
        return result

    def _keep(self, result: Any) -> None:
        if isinstance(result, tuple) or holds_tensors(result):
            for part in parts_of(result):
                self._keep(part)
        elif not (
            result is None or isinstance(result, (*BY_VALUE, Tensor)) or has_structure(result)
        ):
            self._live[id(result)] = result


def _is_usable(record: Record, args: Sequence[Any]) -> bool:
    """False if its outcome rests on the graph of a program that has now been given up."""
    if type(record.outcome) is Raised:
        return not isinstance(record.outcome.error, ConversionError)
    outputs = [y for y in _tensors_in(record.outcome) if not y.stop_gradient]
    return not outputs or link_to_real(record, args, outputs)


def _tensors_in(result: Any) -> list[Tensor]:
    if isinstance(result, tuple) or holds_tensors(result):
        return [y for part in parts_of(result) for y in _tensors_in(part)]
    return [result] if isinstance(result, Tensor) else []
