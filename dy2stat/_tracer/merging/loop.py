"""A loop on a tensor: the body is traced until the forms of what it changes stay the same."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dy2stat._tracer.merging.forms import NOTHING, Conflict, Form, Freezer, Stack, Union
from dy2stat._tracer.merging.joining import Joiner
from dy2stat._tracer.merging.packing import (
    Matches,
    Unpacker,
    concatenate,
    distribute,
    match,
    open_parts,
    pack,
    pack_all,
    types_of,
)
from dy2stat._tracer.merging.padding import require_equal, unknown_sizes
from dy2stat._tracer.merging.paths import Path, Variables, explore, settle
from dy2stat._tracer.merging.values import NO_RESULT, Lost, scalar
from dy2stat._tracer.state.places import MISSING, Place
from dy2stat._tracer.state.records import OpenLoop
from dy2stat._tracer.state.session import Session
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.loop_history import LoopHistory
from dy2stat.program.ir import Block, Builder, Value, current_builder, literal
from dy2stat.program.location import ConversionError, user_location
from dy2stat.program.loops.lists import stop_carrying_lists
from dy2stat.program.regions import UNLIMITED, append_loop
from dy2stat.program.types import COUNT

_MOST_ROUNDS = 26
_MOST_OPTIONS = 6

TraceTrip = Callable[[Value, list[Value]], Any]
"""Takes the number of the iteration and an item of each sequence; returns whether to go on."""


class _Trip(NamedTuple):
    """The body as one round has traced it."""

    path: Path
    loop: OpenLoop
    counter: Value
    entry: dict[Form, list[Value]]
    items: list[Value]
    extras: list[Value]
    """The further carries that a `LoopHistory` keeps."""
    linked: list[Value]
    """The carries with that history."""


@dataclass
class Loop:
    session: Session
    step: TraceTrip
    variables: Variables
    live: str
    roots: Iterable[Any]
    sequences: Sequence[Value] = ()
    _forms: dict[Place, Form] = field(default_factory=dict)
    _carried: list[Form] = field(default_factory=list)
    _history: LoopHistory | None = None

    def run(self, proceed: Any = True, limit: Any = UNLIMITED) -> None:
        for _ in range(_MOST_ROUNDS):
            trip = self._trace_body()
            changed = [place for place in trip.path.writes if place not in self._dead()]
            places = list(dict.fromkeys([*self._forms, *changed]))
            freeze = Freezer(self.session)
            starts = [freeze(place.get()) for place in places]
            *ends, _ = trip.path.snapshots(self.session, places, set())
            if self._widen(places, starts, ends):
                self._history = None
            elif self._close(trip, starts, ends, [limit, scalar(proceed)]):
                return
        raise ConversionError(
            "what this loop changes takes a new form in every iteration",
            hint="keep its state in tensors, numbers, and lists of like tensors",
        )

    def _dead(self) -> set[Place]:
        return self.variables.other_than(self.live)

    def _trace_body(self) -> _Trip:
        session, builder = self.session, current_builder().region(repeated=True)
        block, history = builder.block, self._history
        index = block.add_param(COUNT)
        parts = open_parts(self._forms.values())
        entry = {part: [block.add_param(type) for type in types_of(part)] for part in parts}
        extras = history.extra_params(block) if history else []
        self._enter(index, entry)
        with builder:
            # Ops for now, so that a gradient taken in the body can follow them to their sequences.
            items = [prim.take(sequence, index, axis=0) for sequence in self.sequences]
            carries = [index, *(x for part in self._carried if history for x in entry[part])]
            linked = history.carries_with_history(carries, extras) if history else carries

        def iteration() -> Any:
            self._assign(entry | distribute(self._carried if history else (), linked[1:]))
            return self.step(index, items)

        facts, opened = session.facts, OpenLoop(block, is_draft=history is None)
        session.facts = dict(facts)
        session.iteration.loops.append(opened)
        try:
            path = explore(session, builder, iteration, self.variables, self.roots)
        finally:
            session.facts = facts
            session.iteration.loops.pop()
        return _Trip(path, opened, index, entry, items, extras, linked)

    def _assign(self, values: dict[Form, list[Value]]) -> None:
        unpack = Unpacker(self.session, values)
        for place in self._dead():
            place.set(MISSING)
        for place, form in self._forms.items():
            settle(self.session, place, unpack(form), self.variables)

    def _widen(self, places: list[Place], starts: list[Form], ends: list[Form]) -> bool:
        """Join what the body leaves into the forms. Returns whether any has changed."""
        join, before = Joiner("enters this loop as {} but is {} after one pass"), dict(self._forms)
        for place, start, end in zip(places, starts, ends):
            form = join(before.get(place, start), end, place.label)
            if isinstance(form, Union) and len(form.options) > _MOST_OPTIONS:
                reason = f"{place.label} is another object in each iteration of this loop"
                form = Conflict(Lost(reason, "carry tensors and numbers only", user_location()))
            self._forms[place] = form
        if join.coercions:
            self._coerce(join.coercions[0])
        return self._forms != before

    def _close(self, trip: _Trip, starts: list[Form], ends: list[Form], control: list[Any]) -> bool:
        """Append the loop. Returns False if its body must be traced again, with more history."""
        path, _, index, entry, items, extras, linked = trip
        forms, block, history = list(self._forms.values()), path.builder.block, self._history
        first, last = match(forms, starts), match(forms, ends)
        appended = _only_appended(block, entry, last)
        appended = [part for part in appended if not history or part not in self._carried]
        carried = self._carried = [part for part in entry if part not in appended]
        with path.builder:
            proceed = literal(np.False_) if path.result is NO_RESULT else scalar(path.result)
            carries = [index + 1, *(x for part in carried for x in pack(part, last[part]))]
            carries += history.extra_results(linked, extras) if history else ()
            outputs = [x for part in appended for x in _new_items(part, last[part][1:])]
            sizes = unknown_sizes(outputs)
            block.results = [proceed, *carries, *outputs, *sizes.values()]
            path.builder.check_visible(block.results)
        del block.ops[: len(items)]  # Those that took the items, which now become params.
        for item in items:
            item.producer = None
        path.install_hooks()
        block.params = [index, *(x for part in carried for x in entry[part]), *extras, *items]
        initial = [literal(np.int64(0)), *(x for part in carried for x in pack(part, first[part]))]
        initial += history.extra_initials() if history else ()
        limit, may_start = self._control(path.builder, initial, *control)
        _, finals, stacked = append_loop(limit, may_start, initial, self.sequences, block)
        if history is None and self._needs_history(trip.loop):
            return False
        if history is None:
            finals = stop_carrying_lists(current_builder().block.ops[-1])

        for (position, axis), column in zip(sizes, stacked[len(outputs) :]):
            require_equal(self.session, stacked[position], axis, column)
        finals, stacked = self._refine(finals, stacked)
        values = distribute(carried, finals[1:])
        for part, columns in distribute(appended, stacked).items():
            columns = columns if _is_one_item(last[part][1:]) else [*map(_flattened, columns)]
            runs = [pack(part, first[part])] if first[part] and first[part] is not NOTHING else []
            values[part] = concatenate([*runs, columns])
        self._assign(values)
        return True

    # For a subclass that knows more about the trips

    def _enter(self, counter: Value, entry: dict[Form, list[Value]]) -> None:
        """Called with the params of the body, before it is traced."""

    def _coerce(self, reason: str) -> None:
        """Called if a carry must have a type that it does not have on every trip."""

    def _control(self, body: Builder, initial: list[Value], limit: Any, proceed: Any) -> list[Any]:
        """The first two operands of the loop."""
        return [limit, proceed]

    def _refine(self, finals: list[Value], stacked: list[Value]) -> tuple[list[Value], list[Value]]:
        return finals, stacked

    def _needs_history(self, draft: OpenLoop) -> bool:
        """If so, take the draft of the loop back out of the program."""
        ops = current_builder().block.ops
        blocks = (region for op in Block(ops=ops[-1:]).walk() for region in op.regions)
        if any(block.queries for block in blocks):
            history = LoopHistory(ops[-1])
            if history.is_needed or draft.has_guessed:
                self._history = history
                del ops[-1]
        return self._history is not None


def _only_appended(block: Block, entry: dict[Form, list[Value]], last: Matches) -> list[Form]:
    """Runs that the body never reads, and adds a fixed number of items to, need no carry."""
    used = {value for op in block.ops for value in op.operands}
    passed = [x for given in last.values() if isinstance(given, list) for x in given]
    found: list[Form] = []
    for part, columns in entry.items():
        given = last[part]
        if isinstance(part, Stack) and given is not NOTHING and len(given) > 1:
            is_kept = [getattr(x, "columns", None) is columns for x in passed].count(True) == 1
            starts_with_it = getattr(given[0], "columns", None) is columns
            runs = [x.columns for x in given[1:] if isinstance(x, Stack)]
            is_fixed = all(run and run[0].shape[0] is not None for run in runs)
            if is_kept and starts_with_it and is_fixed and used.isdisjoint(columns):
                found.append(part)
    return found


def _new_items(part: Any, items: list[Form]) -> list[Value]:
    return pack_all([part.item], items) if _is_one_item(items) else pack(part, items)


def _is_one_item(items: list[Form]) -> bool:
    return len(items) == 1 and not isinstance(items[0], Stack)


def _flattened(column: Value) -> Value:
    trips, count, *rest = prim.shape_of(column)
    flat: Value = prim.reshape(column, sizes=(trips * count, *rest))
    return flat
