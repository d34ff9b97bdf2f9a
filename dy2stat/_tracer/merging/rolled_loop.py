"""The later trips of a long Python loop as one `loop`, if that changes no value and no type."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2stat._tracer.callbacks.lessons import Retrace
from dy2stat._tracer.merging.forecast import Forecast, Known, Length
from dy2stat._tracer.merging.forms import Form, Leaf
from dy2stat._tracer.merging.loop import Loop
from dy2stat._tracer.merging.packing import distribute
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Builder, Value, literal
from dy2stat.program.location import ConversionError, user_location
from dy2stat.program.regions import UNLIMITED

_MOST_UNLIKE_TRIPS = 3


@dataclass
class RolledLoop(Loop):
    trips_before: int = 0
    """How many trips Python has run."""

    def run(self, proceed: Any = True, limit: Any = UNLIMITED) -> None:
        rolling = self.session.rolling
        self._bound = literal(limit)
        known = self._bound.constant
        self._limit = None if known is None else int(known)  # None if a free size decides it.
        self._trips: int | Value | None = None
        self._ends: list[Known] = []
        with rolling.trying() as head:
            super().run(proceed, limit)
        if isinstance(self._trips, int):
            rolling.rolled[head] = self.trips_before + self._trips

    def _enter(self, counter: Value, entry: dict[Form, list[Value]]) -> None:
        numbers = [values[0] for part, values in entry.items() if _is_number(part)]
        self.session.rolling.numbers.update([counter, *numbers])
        self.session.counters[counter] = self._bound

    def _coerce(self, reason: str) -> None:
        """Python runs one more trip, after which the types may have settled."""
        unlike_trips, head = self.session.rolling.plan.unlike_trips, user_location()
        if unlike_trips[head] == _MOST_UNLIKE_TRIPS:
            raise ConversionError(reason)
        unlike_trips[head] += 1
        raise Retrace

    def _control(self, body: Builder, initial: list[Value], limit: Any, proceed: Any) -> list[Any]:
        block = body.block
        has_checks = any(op.primitive is prim.raise_ for op in block.walk())
        has_counts = not all(isinstance(x, Leaf) and not x.is_number for x in self._carried)
        is_counted = self._limit != UNLIMITED and bool(block.results[0].constant)
        self._trips, self._ends = self._limit, [None] * len(initial)
        if self._limit is None:
            self._trips = limit if is_counted else None
            return [limit, proceed]
        if has_checks or has_counts or not is_counted:
            forecast = Forecast(block, initial, self._limit)
            forecast.drop_passed_checks()
            self._trips, self._ends = forecast.trips, forecast.carries
        if self._trips is None:
            return [limit, proceed]
        with body:
            block.results[0] = literal(np.True_)
        return [np.int64(self._trips), proceed]

    def _refine(self, finals: list[Value], stacked: list[Value]) -> tuple[list[Value], list[Value]]:
        refined = finals[:1]
        ends = distribute(self._carried, self._ends[1:])
        for part, values in distribute(self._carried, finals[1:]).items():
            for value, end in zip(values, ends[part]):
                if isinstance(end, Length):
                    value = _with_length(value, end.items)
                elif end is not None and (_is_number(part) or not isinstance(part, Leaf)):
                    value = literal(end)
                refined.append(value)
                self.session.rolling.columns.update([] if isinstance(part, Leaf) else [value])
        stacked = [_with_length(column, self._trips) for column in stacked]
        self.session.rolling.columns.update(stacked)
        return refined, stacked


def _is_number(part: Form) -> bool:
    return isinstance(part, Leaf) and part.is_number


def _with_length(column: Value, length: int | Value | None) -> Value:
    if length is None or column.shape[0] is not None:
        return column
    known: Value = prim.reshape(column, sizes=(length, *prim.shape_of(column)[1:]))
    return known
