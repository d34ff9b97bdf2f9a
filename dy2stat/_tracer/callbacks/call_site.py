"""One place in a compiled function that calls Python, as it behaves at run time."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._tracer.callbacks.calling import outcome_of
from dy2stat._tracer.callbacks.differentiating import DifferentiableHost, argument, captured_tensors
from dy2stat._tracer.callbacks.lessons import Lessons, Retrace
from dy2stat._tracer.callbacks.log import CallKey, CallLog, Raised, Record
from dy2stat._tracer.callbacks.results import (
    Expected,
    admits,
    join,
    observe,
    program_types,
    program_values,
)
from dy2stat._tracer.state.places import DictItems, Place, attributes_of, contents_of
from dy2stat.program.location import ConversionError, locate
from dy2stat.program.types import Array, TensorType


class Arguments(NamedTuple):
    """A call with real values in place of the trace's stand-ins."""

    callee: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    copies: list[tuple[Any, CallKey | None]]
    """The mutable objects that were rebuilt, each with the folded call that made it, if any."""
    writes: list[tuple[Place, Any]]
    """What the function has written so far, of the state that the callee can reach."""


@dataclass(eq=False, repr=False)
class CallSite(DifferentiableHost):
    key: CallKey
    build: Callable[[Sequence[Tensor], Sequence[Any], CallLog], Arguments]
    """Takes the operands, the outside objects and the log."""
    lessons: Lessons
    lesson: Hashable
    is_pure: bool
    records: bool | None
    """Whether gradients are recorded. In a backward pass, None: it is for that pass to say."""
    is_discarded: bool = False
    expected: Expected | None = None
    differentiable: Sequence[int] = ()
    captured: list[Tensor] = field(default_factory=list)
    """The outside tensors that the last operands stand for."""

    def __repr__(self) -> str:
        return self.key.name

    def in_prelude(self, log: CallLog, objects: Sequence[Any], watched: Sequence[Place]) -> Any:
        """Make the call, which has no operands, and return its outcome."""
        record = self._record(log, (), objects, watched)
        log.add_step(record)
        return record.outcome

    # As the host of an op

    def result_types(self, operands: Sequence[TensorType]) -> list[TensorType]:
        return [*program_types(self.expected)] if self.expected else []

    def outputs(self, record: Record) -> list[Tensor]:
        return [*program_values(self.expected, record.outcome)] if self.expected else []

    def run(self, log: CallLog, _: Record | None, operands: Sequence[Array]) -> Record:
        objects, watched = log.shared[self]
        record = self._record(log, operands, objects, watched if log.is_running else ())
        if type(record.outcome) is Raised:
            raise locate(record.outcome.error, self.key.location)
        if not self.is_discarded:
            self._check_result(log, record, objects)
        return record

    def _check_result(self, log: CallLog, record: Record, objects: Sequence[Any]) -> None:
        lessons, value = self.lessons, record.outcome
        if self.expected is None or not admits(self.expected, value):
            seen = observe(value)
            lessons.results[self.lesson] = join(lessons.results.get(self.lesson, seen), seen)
            raise Retrace
        if self.records is None:
            return
        try:
            more = captured_tensors(self.outputs(record), record, log.birth, self.key)
        except ConversionError as refusal:
            raise self._refuse(refusal) from None
        if more:
            lessons.captured[self.lesson, *map(id, objects)] = [*self.captured, *more]
            record.inputs = [*record.inputs, *more]
            raise Retrace

    # Making the call

    def _record(
        self,
        log: CallLog,
        operands: Sequence[Array],
        objects: Sequence[Any],
        watched: Sequence[Place],
    ) -> Record:
        records = state.grad_enabled if self.records is None else self.records
        tensors = [wrap(np.asarray(array)) for array in operands]
        tracked = self.differentiable[: len(self.differentiable) - len(self.captured)]
        for position in tracked if records else ():
            tensors[position] = argument(operands[position], self.key)
        call = self.build(tensors, objects, log)
        args = [*call.args, *call.kwargs.values()]
        if record := log.take(self.key, args, self.is_pure):
            record.repeat_writes(args)
            return record
        copied = {place: (x, maker) for x, maker in call.copies for place in _places_in(x)}
        with _applied(call.writes), recording(records):
            before = {place: place.get() for place in (*watched, *dict(call.writes), *copied)}
            outcome = outcome_of(call.callee, call.args, call.kwargs, self.key.location)
            record = Record(call.callee, args, outcome)
            changed = [place for place, old in before.items() if not place.holds(old)]
            for place in changed:
                if place not in copied:
                    record.undone.append((place, place.get()))
                    place.set(before[place])
        record.inputs = [*(tensors[position] for position in tracked), *self.captured]
        log.add(self.key, record)
        if changed and log.is_running:
            raise self._note_changes(log, record, [copied[x] for x in changed if x in copied])
        # A later write to a view must reach the array itself, not this copy of it.
        if makers := [maker for x, maker in call.copies if maker and _is_view(record.outcome, x)]:
            self.lessons.unfolded.update(makers)
            raise Retrace
        return record

    def _note_changes(
        self, log: CallLog, record: Record, copies: list[tuple[Any, CallKey | None]]
    ) -> Retrace:
        """The call has changed what the trace took for known."""
        ids = {id(copy) for copy, _ in copies}
        record.changed_args = [i for i, given in enumerate(record.args) if id(given) in ids]
        if len(record.changed_args) < len(ids):
            log.forget(self.key, record)
        makers = [maker for _, maker in copies if maker]
        if not record.undone and len(makers) == len(copies):
            self.lessons.unfolded.update(makers)
            return Retrace()
        what = record.undone[0][0].label if record.undone else f"a {type(copies[0][0]).__name__}"
        return self._refuse(
            ConversionError(
                f"{self.key.name}() changes {what or 'an object'}, which the function also uses",
                at=self.key.location,
                hint="have it return the new value, as rng.permutation() does for rng.shuffle()",
            )
        )

    def _refuse(self, refusal: ConversionError) -> Retrace:
        self.lessons.refusals[self.key] = refusal
        return Retrace()


def _places_in(copy: Any) -> list[Place]:
    attributes = None if isinstance(copy, Tensor) else attributes_of(copy)
    return [*contents_of(copy), *([] if attributes is None else [DictItems(attributes)])]


def _is_view(result: Any, array: Array) -> bool:
    return isinstance(result, np.ndarray) and np.may_share_memory(result, array)


@contextmanager
def _applied(writes: Sequence[tuple[Place, Any]]) -> Iterator[None]:
    before = [(place, place.get()) for place, _ in writes]
    try:
        for place, value in writes:
            place.set(value)
        yield
    finally:
        for place, old in reversed(before):
            place.set(old)
