"""Iterables whose length is known only at run time, and the builtins that make them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import as_view
from dy2stat._tracer.merging.raising import defer
from dy2stat._tracer.merging.values import (
    Unusable,
    changed_list_error,
    is_dynamic,
    is_traced,
    number,
    scalar,
)
from dy2stat._tracer.operators import lists, polyfills
from dy2stat._tracer.operators.lookahead import mark_spent, taken_early
from dy2stat._tracer.state.places import Cursor, ListItems
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError
from dy2stat.program.regions import UNLIMITED


@dataclass(eq=False, repr=False)
class Counted(Unusable):
    length: Value
    columns: list[Value]
    """A loop hands each iteration one row of each of these."""
    item: Callable[[Value, list[Value]], Any]
    """Makes the item from its position and its rows."""
    is_iterator: bool = False
    """Whether the items can be gone through only once."""

    def refusal(self) -> ConversionError:
        return ConversionError(
            "a tensor decides how many items this has, and it cannot be used in this way",
            hint="go through it with a `for` statement or a list comprehension",
        )


def has_unknown_length(iterable: Any) -> bool:
    if isinstance(iterable, Tensor):
        return (
            is_traced(iterable)
            and iterable.ndim > 0
            and current().stand_in(iterable)._symbol.value.shape[0] is None
        )
    return type(iterable) is Counted or is_dynamic(iterable)


def counted(iterable: Any) -> Counted:
    """The items that a loop is about to go through."""
    if type(iterable) is Counted:
        if iterable.is_iterator:
            current().note(Cursor(iterable))
            current().iteration.spent[id(iterable)] = iterable
        return iterable
    if isinstance(iterable, range):
        return Counted(scalar(len(iterable)), [], lambda index, _: _item_of(iterable, index))
    if isinstance(iterable, Tensor):
        return _rows_of(iterable)
    if type(iterable) is itertools.count:
        mark_spent(iterable)
        first = next(iterable)
        steps = progression(first, first + 1, next(iterable) - first)
        return Counted(scalar(UNLIMITED), [], steps.item)
    is_sequence = type(iterable) in (list, tuple)
    return _items_of(iterable if is_sequence else [*taken_early(iter(iterable))])


def _item_of(values: range, index: Value) -> Any:
    scaled = index if values.step == 1 else index * values.step
    return number(scaled + values.start if values.start else scaled)


def _rows_of(tensor: Tensor) -> Counted:
    session = current()
    value, recorded = session.operand(tensor), session.is_recorded(tensor)
    at_start = session.stand_in(tensor)._symbol

    def row(index: Value, rows: list[Value]) -> Any:
        if session.stand_in(tensor)._symbol is not at_start:  # The loop writes to it.
            return tensor[number(index)]
        return as_view(session.result(rows[0], recorded), tensor, lambda x: x[number(index)])

    return Counted(scalar(lists.size(value)), [value], row)


def _items_of(items: Sequence[Any]) -> Counted:
    session, at_start = current(), [*items]
    is_picked = not is_dynamic(items) and not lists.is_worth_stacking(items)
    run = None if is_picked else lists.as_rows(items)

    def item(index: Value, rows: list[Value]) -> Any:
        if not ListItems(items).holds(at_start):
            raise changed_list_error()
        if run is None:
            return session.call(polyfills.pick, tuple(items), number(index), 0, len(items))
        return lists.from_row(run, rows)

    return Counted(scalar(lists.length(items)), [] if run is None else run.columns, item)


def item_at(items: Counted, position: Any) -> Any:
    index = scalar(position)
    return items.item(index, [prim.take(column, index, axis=0) for column in items.columns])


def without_first(items: Counted, count: int) -> Counted:
    """For items of which there are at least that many."""
    if not count:
        return items
    return Counted(items.length - count, [], lambda index, _: item_at(items, number(index + count)))


def progression(start: Any, stop: Any, step: Any) -> Counted:
    first, end, stride = map(lists.position, (start, stop, step))
    if stride.constant is None:
        defer(current(), ValueError("range() arg 3 must not be zero"), prim.eq(stride, 0))
    length = end - first if stride.constant == 1 else -((first - end) // stride)

    def item(index: Value, _: list[Value]) -> Any:
        if all(x.constant is not None for x in (first, index, stride)):
            return number(first) + number(index) * number(stride)
        return number(first + index * stride)

    return Counted(prim.maximum(length, 0), [], item)


def range_(*bounds: Any) -> Any:
    bounds = tuple(number(lists.position(x)) if is_traced(x) else x for x in bounds)
    if not any(map(is_traced, bounds)):
        return range(*bounds)
    range(*[1 if isinstance(bound, Tensor) else bound for bound in bounds])  # Checks the others.
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return progression(start, stop, step)


def enumerate_(iterable: Any, start: Any = 0) -> Counted:
    inner = counted(iterable)

    def item(index: Value, rows: list[Value]) -> tuple[Any, Any]:
        return start + number(index), inner.item(index, rows)

    return Counted(inner.length, inner.columns, item, is_iterator=True)


def zip_(*iterables: Any, strict: bool = False) -> Counted:
    parts = [counted(iterable) for iterable in iterables]
    length = parts[0].length
    for part in parts[1:]:
        if strict and (length.constant is None or length.constant != part.length.constant):
            unequal = prim.ne(length, part.length)
            defer(current(), ValueError("zip() arguments differ in length"), unequal)
        length = _least(length, part.length)
    if any(part.length.constant == 0 for part in parts):
        length = scalar(0)

    def item(index: Value, rows: list[Value]) -> tuple[Any, ...]:
        remaining = iter(rows)
        return tuple(part.item(index, [next(remaining) for _ in part.columns]) for part in parts)

    columns = [column for part in parts for column in part.columns]
    return Counted(length, columns, item, is_iterator=True)


def _least(a: Value, b: Value) -> Value:
    if a.constant is None or b.constant is None:
        return prim.minimum(a, b)
    return scalar(min(a.constant, b.constant))


def reversed_(iterable: Any) -> Counted:
    inner = counted(iterable)
    last = inner.length - 1
    columns = [prim.flip(column, 0) for column in inner.columns]
    return Counted(
        inner.length, columns, lambda i, rows: inner.item(last - i, rows), is_iterator=True
    )


COMBINATORS: dict[Any, Callable[..., Counted]] = {
    enumerate: enumerate_,
    zip: zip_,
    reversed: reversed_,
}
