"""Lists whose length, or the position read from them, is known only at run time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dy2stat._core.dtypes import default_float
from dy2stat._core.tensor import Tensor
from dy2stat._ops.creation import zeros
from dy2stat._tracer.merging.forms import OPEN, Form, Freezer, Leaf, Tree
from dy2stat._tracer.merging.joining import Joiner, is_visible, leaves, stacked
from dy2stat._tracer.merging.packing import pack, unpack
from dy2stat._tracer.merging.padding import without_padding
from dy2stat._tracer.merging.raising import defer
from dy2stat._tracer.merging.values import (
    StackedItems,
    dynamic_length_error,
    is_traced,
    number,
    scalar,
)
from dy2stat._tracer.state.places import ListItems
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value, current_builder, literal
from dy2stat.program.types import INT64

_MOST_ARMS = 16


def size(value: Value) -> Any:
    """The first dimension, as a Python or a traced number."""
    count = prim.size_of(value, 0)
    return count if isinstance(count, int) else number(count)


def position(index: Any) -> Value:
    """A number or a tensor with one integer, as an int64 scalar."""
    value = scalar(index)
    if value.is_differentiable or value.type.size not in (1, None):
        raise TypeError(f"expected an integer, not {value.type}")
    value = prim.reshape(value, sizes=()) if value.ndim else value
    return value if value.dtype == INT64 else prim.cast(value, dtype=INT64)


def length(items: Sequence[Any]) -> Any:
    runs = [size(item.columns[0]) for item in items if type(item) is StackedItems]
    return sum(runs, len(items) - len(runs))


def is_worth_stacking(items: Sequence[Any]) -> bool:
    """Otherwise branches pick the item, which then keeps its own type and history."""
    return len(items) > _MOST_ARMS and all(map(_is_stackable, items))


def is_table(items: Any) -> bool:
    """Whether this is a list whose items may well be the rows of one value."""
    return type(items) in (list, tuple) and all(map(_is_stackable, items))


def _is_stackable(item: Any) -> bool:
    return isinstance(item, Tensor | float | int | np.number)


def as_rows(items: Sequence[Any]) -> StackedItems:
    freeze = Freezer(current())
    parts = [freeze(item) for item in items]
    join = Joiner("holds {} and {}")
    form = stacked(parts, "this list", join)
    if join.coercions:
        current().rolling.forbid(join.coercions[0])
    builder = current_builder()
    while builder.parent is not None and all(is_visible(x, builder.parent) for x in parts):
        builder = builder.parent  # A loop need not stack them on every trip.
    with builder:
        return _run(form.item, pack(form, parts), form.origins)


def _run(item: Form, columns: list[Value], origins: list[Any]) -> StackedItems:
    """In eager mode its items are the very objects that it was made from."""
    rows = StackedItems(item, columns)
    current().aliases.record(rows, origins)
    return rows


def from_row(rows: StackedItems, values: Sequence[Value]) -> Any:
    current().stacks.taken_from.update(zip(values, rows.columns))
    return unpack(current(), [rows.item], values, rows)[0]


def get(items: Sequence[Any], index: Any) -> Any:
    if isinstance(index, int):
        passed = items[: index + 1] if index >= 0 else items[index:]
        if StackedItems not in map(type, passed):
            return items[index]
    rows = as_rows(items)
    if isinstance(index, slice):
        return type(items)([_sliced(rows, index)])  # type: ignore[call-arg]
    columns = [_only(column, index) for column in rows.columns]
    return from_row(rows, [prim.take(column, position(index), axis=0) for column in columns])


def _only(column: Value, index: Any) -> Value:
    """The items that an index picks, among zeros.

    Eager mode does not go back through the others. A mask has the same effect, whereas a
    cotangent of zeros would turn into NaN at an infinite slope.
    """
    bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else [index]
    session = current()
    may_grow = column.shape[0] is None and session.iteration.loops
    if may_grow or any(map(is_traced, bounds)) or not session.rolling.has_filled(column):
        return column
    is_read = zeros([size(column), *[1] * (column.ndim - 1)], "bool")
    is_read[index] = True
    masked: Value = prim.select(scalar(is_read), column, 0)
    return masked


def for_each_trip(items: Sequence[Any], index: Value) -> Any:
    """The item of a Python list that a rolled loop picks."""
    session = current()
    kinds = {(type(x), getattr(x, "dtype", None)) for x in items}
    if len(kinds) == 1 and not isinstance(items[0], Tensor):
        form = Freezer(session)(items[0])
        assert isinstance(form, Leaf)
        table = literal(np.array(items, form.type.dtype))
        return unpack(session, [replace(form, value=OPEN)], [prim.take(table, index, axis=0)])[0]
    tensors = [item for item in items if isinstance(item, Tensor)]
    if any(x.is_leaf and not x.stop_gradient for x in tensors):
        session.rolling.forbid("the trips pick from a list of leaves, which take gradients singly")
    return get(items, number(index))


def _sliced(rows: StackedItems, window: slice) -> StackedItems:
    session = current()
    columns = [
        session.result(_only(column, window), recorded=True)[window] for column in rows.columns
    ]
    return _run(rows.item, [column._symbol.value for column in columns], [rows])


def put(items: list[Any], index: Any, value: Any) -> None:
    current().rolling.forbid("the trips assign to the items of a list")
    joined = as_rows([*items, value])
    last = length(items)
    columns = [
        prim.put(
            prim.slice_(column, axis=0, step=1, sizes=(0, scalar(last))),
            position(index),
            prim.take(column, np.int64(-1), axis=0),
            axis=0,
        )
        for column in joined.columns
    ]
    rows = _run(joined.item, columns, [joined])
    current().assign(ListItems(items), unrolled(rows) if isinstance(last, int) else [rows])


def unrolled(rows: StackedItems) -> list[Any]:
    """The items of a run whose length is known after all."""
    places = range(size(rows.columns[0]))
    taken = [[prim.take(column, np.int64(i), axis=0) for column in rows.columns] for i in places]
    return [from_row(rows, values) for values in taken]


def pop(items: list[Any], index: Any = -1) -> Any:
    if not isinstance(index, int) or index not in (0, -1):
        raise dynamic_length_error()
    item = get(items, index)
    if type(items[index]) is StackedItems:
        items[:] = get(items, slice(1, None) if index == 0 else slice(-1))
    else:
        del items[index]
    return item


def stack(x: Sequence[Any], axis: int = 0, name: str | None = None) -> Tensor:
    """`dy2stat.stack` of a list with a run-time length."""
    rows, session = as_rows(x), current()
    if not isinstance(rows.item, Leaf):
        raise TypeError("expected a list of tensors")
    (column,) = rows.columns
    _require_items(x)
    order = list(range(1, column.ndim))
    order.insert(range(column.ndim)[axis], 0)
    tensor = session.result(column, recorded=not rows.item.stop_gradient)
    result: Tensor = prim.transpose(tensor, perm=tuple(order))
    return result


def _require_items(items: Sequence[Any]) -> None:
    if all(type(item) is StackedItems for item in items):
        empty = prim.eq(scalar(length(items)), 0)
        defer(current(), ValueError("expected at least one tensor, but the list is empty"), empty)


def as_data(items: Sequence[Any]) -> Tensor:
    """The list as `to_tensor` would read it."""
    rows = as_rows(items)
    if not isinstance(rows.item, Leaf):
        raise rows.refusal()
    (column,) = rows.columns
    if rows.item.is_number and column.is_differentiable:
        column = prim.cast(column, dtype=default_float())
    return current().result(prim.detach(column), recorded=False)


def concat(x: Sequence[Any], axis: int = 0, name: str | None = None) -> Tensor:
    """`dy2stat.concat` of a list with a run-time length."""
    pieces = [_joined(item, axis) if type(item) is StackedItems else item for item in x]
    _require_items(x)
    result: Tensor = prim.concat(*pieces, axis=range(pieces[0].ndim)[axis])
    return result


def _joined(rows: StackedItems, axis: int) -> Tensor:
    if not isinstance(rows.item, Leaf):
        raise TypeError("expected a list of tensors")
    (column,) = rows.columns
    axis = range(column.ndim - 1)[axis]
    count, *sizes = prim.shape_of(column)
    order = [*range(1, axis + 1), 0, *range(axis + 1, column.ndim)]
    sizes[axis] = count * sizes[axis]
    value = prim.reshape(prim.transpose(column, perm=tuple(order)), sizes=tuple(sizes))
    value = without_padding(current(), column, axis, value)
    return current().result(value, recorded=not rows.item.stop_gradient)


def _hstack(x: Sequence[Any]) -> Tensor:
    ndim = get(x, 0).ndim
    return concat(x, min(ndim - 1, 1)) if ndim else stack(x)


def _vstack(x: Sequence[Any]) -> Tensor:
    ndim = get(x, 0).ndim
    return concat(x) if ndim > 1 else stack(x) if ndim else stack(x)[:, None]


JOINS: dict[str, Callable[..., Tensor]] = {
    "stack": stack,
    "concat": concat,
    "hstack": _hstack,
    "vstack": _vstack,
    "add_n": lambda inputs: (whole := stack(inputs)).sum(0, whole.dtype),
}
"""By name, the tensor functions that take a list with stacked items."""


def transposed(records: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    """`zip(*records)`, for tuples of one length."""
    rows = as_rows(records)
    record = rows.item
    if not isinstance(record, Tree) or record.layout.kind not in (tuple, list):
        raise rows.refusal()
    _require_items(records)
    columns, runs = iter(rows.columns), []
    for field in record.parts:
        if not (taken := [next(columns) for _ in leaves(field)]):
            raise rows.refusal()
        runs.append((_run(field, taken, [rows]),))
    return iter(runs)
