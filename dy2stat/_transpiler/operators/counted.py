"""Iterables whose length is known only at run time, and the builtins that make them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._transpiler.merging.raising import defer
from dy2stat._transpiler.merging.values import Unusable, is_dynamic, number, scalar
from dy2stat._transpiler.operators import lists
from dy2stat._transpiler.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError


@dataclass(eq=False, repr=False)
class Counted(Unusable):
    length: Value
    columns: list[Value]
    """A loop hands each iteration one row of each of these."""
    item: Callable[[Value, list[Value]], Any]
    """Makes the item from its position and its rows."""

    def refusal(self) -> ConversionError:
        return ConversionError(
            "a tensor decides how many items this has, and it cannot be used in this way",
            hint="go through it with a `for` statement or a list comprehension",
        )


def has_unknown_length(iterable: Any) -> bool:
    if isinstance(iterable, Tensor):
        return iterable.ndim > 0 and current().stand_in(iterable)._symbol.value.shape[0] is None
    return type(iterable) is Counted or is_dynamic(iterable)


def counted(iterable: Any) -> Counted:
    session = current()
    if type(iterable) is Counted:
        return iterable
    if isinstance(iterable, range):
        return progression(iterable.start, iterable.stop, iterable.step)
    if isinstance(iterable, Tensor):
        value, recorded = session.operand(iterable), session.is_recorded(iterable)
        return Counted(
            scalar(lists.size(value)), [value], lambda _, rows: session.result(rows[0], recorded)
        )
    run = lists.as_rows(list(iterable) if not is_dynamic(iterable) else iterable)
    length = scalar(lists.size(run.columns[0]))
    return Counted(length, run.columns, lambda _, rows: lists.from_row(run, rows))


def progression(start: Any, stop: Any, step: Any) -> Counted:
    first, end, stride = map(lists.position, (start, stop, step))
    if stride.constant is None:
        defer(current(), ValueError("range() arg 3 must not be zero"), prim.eq(stride, 0))
    length = end - first if stride.constant == 1 else -((first - end) // stride)
    return Counted(prim.maximum(length, 0), [], lambda index, _: number(first + index * stride))


def range_(*bounds: Any) -> Any:
    bounds = tuple(number(lists.position(x)) if isinstance(x, Tensor) else x for x in bounds)
    if not any(isinstance(bound, Tensor) for bound in bounds):
        return range(*bounds)
    range(*[1 if isinstance(bound, Tensor) else bound for bound in bounds])  # Checks the others.
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return progression(start, stop, step)


def enumerate_(iterable: Any, start: Any = 0) -> Counted:
    inner = counted(iterable)
    return Counted(
        inner.length, inner.columns, lambda i, rows: (start + number(i), inner.item(i, rows))
    )


def zip_(*iterables: Any, strict: bool = False) -> Counted:
    parts = [counted(iterable) for iterable in iterables]
    length = parts[0].length
    for part in parts[1:]:
        if strict:
            unequal = prim.ne(length, part.length)
            defer(current(), ValueError("zip() arguments differ in length"), unequal)
        length = prim.minimum(length, part.length)

    def item(index: Value, rows: list[Value]) -> tuple[Any, ...]:
        remaining = iter(rows)
        return tuple(part.item(index, [next(remaining) for _ in part.columns]) for part in parts)

    return Counted(length, [column for part in parts for column in part.columns], item)


def reversed_(iterable: Any) -> Counted:
    inner = counted(iterable)
    last = inner.length - 1
    columns = [prim.flip(column, 0) for column in inner.columns]
    return Counted(inner.length, columns, lambda index, rows: inner.item(last - index, rows))


COMBINATORS: dict[Any, Callable[..., Counted]] = {
    enumerate: enumerate_,
    zip: zip_,
    reversed: reversed_,
}
