"""The calls into Python that one call of a compiled function has made.

That call may take several attempts: entries whose guards miss, a trace, a trace that has learnt
more, and at last eager mode. Each attempt takes from the log what an earlier one has done.
"""

import itertools
import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.graph.node import clock
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._tracer.callbacks.objects import KeptHook
from dy2stat._tracer.state.places import Place, contents_of
from dy2stat.program.location import Location
from dy2stat.program.types import INT64, Array

_STEP_BITS = 32
_numbers = itertools.count()
_logs: weakref.WeakValueDictionary[int, "CallLog"] = weakref.WeakValueDictionary()


class CallKey(NamedTuple):
    """How one attempt recognises the calls of another."""

    name: str
    location: Location


class Raised(NamedTuple):
    """The outcome of a call that failed."""

    error: Exception


@dataclass(eq=False)
class Record:
    """One call that was really made."""

    callee: Any
    args: Sequence[Any]
    outcome: Any
    inputs: Sequence[Tensor] = ()
    """The tensors through which the eager graph of its results leads back into the program."""
    undone: list[tuple[Place, Any]] = field(default_factory=list)
    """What it wrote to outside state, which was put back for the attempts that follow."""
    changed_args: list[int] = field(default_factory=list)

    def repeat_writes(self, args: Sequence[Any]) -> None:
        """Leave the state, and these like arguments, as the call left its own."""
        for place, value in self.undone:
            place.set(value)
        for position in self.changed_args:
            for mine, theirs in zip(contents_of(args[position]), contents_of(self.args[position])):
                mine.set(theirs.get())


@dataclass(eq=False)
class LogStep:
    """A call as the current attempt has met it. A ticket is the number of a step."""

    number: int
    record: Record | None
    operands: Sequence[Array] = ()
    results: Sequence[Array] = ()
    following: dict[object, list["LogStep"]] = field(default_factory=lambda: defaultdict(list))
    """By their host, the steps that were made with this one's ticket."""


class CallLog:
    def __init__(self) -> None:
        self.birth = next(clock)
        self.is_running = True
        """False once the compiled call has returned, and only its backward passes remain."""
        self.shared: dict[object, tuple[Sequence[Any], Sequence[Place]]] = {}
        """For each host: the outside objects that it is given, and the places to watch."""
        self.has_contexts = False
        """Whether `close` has to look for context managers to exit."""
        self.steps = [LogStep(0, None)]
        self._number = next(_numbers) % 2 ** (63 - _STEP_BITS)
        self._records: dict[CallKey, list[Record]] = defaultdict(list)
        self._taken: Counter[CallKey] = Counter()
        self._hooks: dict[int, KeptHook] = {}

    @property
    def has_calls(self) -> bool:
        return any(self._records.values())

    @property
    def is_ahead(self) -> bool:
        """Whether any call has been made that the current attempt has yet to take."""
        return any(len(records) > self._taken[key] for key, records in self._records.items())

    def restart(self) -> None:
        """Begin another attempt."""
        del self.steps[1:]
        self.steps[0].following.clear()
        self._taken.clear()

    def take(self, key: CallKey, args: Sequence[Any], is_pure: bool) -> Record | None:
        """The record of this call, if an earlier attempt has made it."""
        records, position = self._records[key], self._taken[key]
        if position == len(records):
            return None
        # Another attempt may have folded some of the pure calls on this line.
        if is_pure and not _are_same(args, records[position].args):
            return None
        self._taken[key] += 1
        return records[position]

    def add(self, key: CallKey, record: Record) -> None:
        self._records[key].insert(self._taken[key], record)
        self._taken[key] += 1
        self.has_contexts |= key.name.endswith("__enter__")

    def forget(self, key: CallKey, record: Record) -> None:
        """Have the next attempt make this call again."""
        self._records[key].remove(record)
        self._taken[key] -= 1

    def add_step(self, record: Record) -> LogStep:
        step = LogStep(len(self.steps), record)
        self.steps.append(step)
        return step

    def result(self, ticket: int, path: Sequence[int] = ()) -> Any:
        """What a call returned, or the part of it that these positions lead to."""
        record = self.steps[ticket % 2**_STEP_BITS].record
        assert record is not None
        found = record.outcome
        for position in path:
            found = [*found.values()][position] if type(found) is dict else found[position]
        return found

    def ticket(self, step: int) -> Array:
        return np.asarray(self._number << _STEP_BITS | step, INT64)

    def first_ticket(self) -> Tensor:
        """The input by which a program finds this log, and a backward pass keeps it."""
        _logs[self._number] = self
        tensor = wrap(self.ticket(0))
        tensor._keeps = self
        return tensor

    def hook(self, number: int) -> KeptHook:
        return self._hooks.setdefault(number, KeptHook())

    def close(self) -> None:
        """End the compiled call. If it was refused, that exits the contexts that it has entered."""
        self.is_running = False
        if not self.has_contexts:
            return
        entered, exited = (
            [
                record.args[0]
                for key, records in self._records.items()
                for record in records
                if key.name.endswith(method) and type(record.outcome) is not Raised
            ]
            for method in ("__enter__", "__exit__")
        )
        for manager in reversed(entered):
            if (done := next((i for i, x in enumerate(exited) if x is manager), None)) is None:
                manager.__exit__(None, None, None)
            else:
                del exited[done]


def find_step(ticket: Array) -> tuple[CallLog, LogStep]:
    number, step = divmod(int(ticket), 2**_STEP_BITS)
    log = _logs[number]
    return log, log.steps[step]


def _are_same(args: Sequence[Any], others: Sequence[Any]) -> bool:
    def is_same(a: Any, b: Any) -> bool:
        if a is b or type(a) is not type(b):
            return a is b
        if isinstance(a, list | tuple):
            return _are_same(a, b)
        if isinstance(a, Tensor | np.ndarray):
            return np.array_equal(a, b)
        return isinstance(a, int | float | complex | str | slice | np.generic) and bool(a == b)

    return len(args) == len(others) and all(map(is_same, args, others))
