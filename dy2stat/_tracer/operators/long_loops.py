"""When a Python loop is long enough to roll, and what its remaining trips go through."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.callbacks.lessons import Retrace
from dy2stat._tracer.merging.values import number
from dy2stat._tracer.operators.counted import Counted, counted, enumerate_, zip_
from dy2stat._tracer.operators.lists import is_table
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Value, current_builder
from dy2stat.program.location import ConversionError, user_location

# Unrolled trips fuse with each other, which pays until they take too long to compile.
_MANY_TRIPS = 48
_FEW_TRIPS = 8
_MANY_OPS = 1500
_MOST_BRANCHES = 1000
# A loop whose first trips emit no op is Python's own business.
_LATEST_START = 4


class Indexed:
    """A sequence whose `item` also takes a traced position."""

    def __init__(self, length: int, item: Callable[[Any], Any]) -> None:
        self._length, self._item = length, item

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        if type(position) is int and position >= self._length:
            raise IndexError(position)
        return self._item(position)


class Roller:
    """Watches the trips that Python runs of one loop."""

    def __init__(self) -> None:
        session = current()
        self.trips = 0
        self._rolling = session.rolling
        self._ops = current_builder().block.ops if session.can_roll else []
        self._start = len(self._ops)
        self._ops_per_trip = 0
        self._is_undecided = session.can_roll

    def rest_to_roll(self, items: Iterator[Any]) -> Counted | None:
        """Call after each trip of a `for`."""
        if not self._is_steady():
            return None
        left = _length_hint(items)
        if left is None:  # There is no way to its later items.
            if self._is_long(self.trips):
                self._leave(ConversionError("only Python can go through what it loops over"))
            return None
        self._is_undecided = False
        return remaining(items) if self._is_long(left) and self._may_roll() else None

    def rest_after_break(self, items: Iterator[Any]) -> Counted | None:
        """For a loop that a tensor may have ended, each unrolled trip of which is a branch."""
        left = _length_hint(items) or 0
        is_endless = left > _MOST_BRANCHES
        return remaining(items) if is_endless or (left > _FEW_TRIPS and self._may_roll()) else None

    def on_trial(self, rest: Counted) -> AbstractContextManager[object]:
        """Around such a loop, which is unrolled if it fails and is short enough."""
        return nullcontext() if number(rest.length) > _MOST_BRANCHES else self._rolling.trying()

    def rolls_while(self) -> bool:
        """Call after each trip of a `while`. Only an earlier trace can know that it is long."""
        if not self._is_steady():
            return False
        long_whiles = self._rolling.plan.long_whiles
        if user_location() in long_whiles:
            return self._may_roll()
        if self._is_long(self.trips):
            long_whiles.add(user_location())
            raise Retrace
        return False

    def _is_steady(self) -> bool:
        """Whether the trip that has just ended can be taken for a model of the rest."""
        self.trips += 1
        if self._is_undecided and not self._ops_per_trip:
            ops, self._start = Block(ops=self._ops[self._start :]).walk(), len(self._ops)
            count = sum(op.primitive is not prim.constant for op in ops)
            if count and self.trips > self._rolling.plan.unlike_trips[user_location()]:
                self._ops_per_trip = count
            self._is_undecided = bool(count) or self.trips < _LATEST_START
        return self._is_undecided and self._ops_per_trip > 0

    def _is_long(self, trips: int) -> bool:
        has_many_ops = trips * self._ops_per_trip >= _MANY_OPS
        return trips >= (_FEW_TRIPS if has_many_ops else _MANY_TRIPS)

    def _may_roll(self) -> bool:
        if obstacle := self._rolling.plan.obstacles.get(user_location()):
            self._leave(obstacle)
        return obstacle is None

    def _leave(self, obstacle: ConversionError) -> None:
        self._rolling.unrolled[user_location()] = obstacle
        self._is_undecided = False


def _length_hint(items: Iterator[Any]) -> int | None:
    """How many items are left, if a rolled loop can get at them."""
    if type(items) not in (zip, enumerate):
        found = _positions_left(items)
        return found and len(found[1])
    parts = _state(items)[1]
    lengths = [*map(_length_hint, parts if type(items) is zip else parts[:1])]
    return None if None in lengths else min(filter(None, lengths), default=0) * all(lengths)


def remaining(items: Iterator[Any]) -> Counted:
    """The items that an iterator has yet to give. It stays where it is."""
    if type(items) is zip:
        _, parts, *strict = _state(items)
        return zip_(*map(remaining, parts), strict=any(strict))
    if type(items) is enumerate:
        inner, start = _state(items)[1]
        return enumerate_(remaining(inner), start)
    found = _positions_left(items)
    assert found is not None
    sequence, positions = found
    if type(sequence) is range:
        return counted(sequence[positions.start :])
    places = counted(positions)

    def item(index: Value, rows: list[Value]) -> Any:
        position = places.item(index, rows)
        if type(sequence) is Indexed:
            return sequence[position]
        return current().call(operator.getitem, sequence, position)

    return Counted(places.length, [], item)


def _state(items: Iterator[Any]) -> tuple[Any, ...]:
    """Python's own iterators show their state to `pickle`."""
    state = items.__reduce__()
    assert isinstance(state, tuple)
    return state


_SEQUENCES: list[Any] = [[], (), range(0), np.empty(0)]
_WALKERS = {type(walk(x)) for x in _SEQUENCES for walk in (iter, reversed)}


def _positions_left(items: Iterator[Any]) -> tuple[Any, range] | None:
    if type(items) not in _WALKERS:
        return None
    make, (sequence,), *at = _state(items)
    position = (at[0] if at else 0) or 0
    if not (isinstance(sequence, range | Indexed | Tensor | np.ndarray) or is_table(sequence)):
        return None
    return sequence, range(position, -1, -1) if make is reversed else range(position, len(sequence))


def trips_before_free_rest(items: Counted) -> int:
    """How many trips Python runs of a loop whose length is unknown. 0 if it need not be exact."""
    session, head = current(), user_location()
    if session.size_analysis.decide(items.length > 0) is None:  # A tensor's data decides it.
        return 0
    obstacle = session.rolling.plan.obstacles.get(head)
    if obstacle and session.has_freed_sizes():
        raise obstacle  # The next trace fixes the size, and can then unroll.
    return 0 if obstacle else 1 + session.rolling.plan.unlike_trips[head]
