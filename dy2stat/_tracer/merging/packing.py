"""Between Python values and the flat lists of IR values that cross a region's boundary."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from dy2stat._core.traced import Symbol, TracedNumber, TracedTensor
from dy2stat._tracer.merging.forms import NOTHING, Form, Leaf, Stack, Tree, Union
from dy2stat._tracer.merging.joining import aligned, find_option, leaves
from dy2stat._tracer.merging.values import Choice, StackedItems
from dy2stat._tracer.state.session import Session
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value, literal
from dy2stat.program.types import COUNT, TensorType

T = TypeVar("T")

UNKNOWN_GRAD: Any = object()
"""The `.grad` of a merged tensor that may be one with a gradient of its own."""


def open_parts(forms: Iterable[Form]) -> list[Form]:
    """The leaves, stacks and unions that need values, each once, in the order of packing."""
    found: dict[Form, None] = {}
    pending = list(forms)[::-1]
    while pending:
        form = pending.pop()
        if form.is_open and form not in found:
            found[form] = None
            pending += [*getattr(form, "parts", ()), *getattr(form, "options", ())][::-1]
    return [form for form in found if not isinstance(form, Tree)]


def types_of(part: Form) -> list[TensorType]:
    if isinstance(part, Leaf):
        return [part.type]
    if isinstance(part, Stack):
        return [prim.stacked_type(leaf.type) for leaf in leaves(part.item)]
    return [COUNT]


Matches = dict[Form, Any]


def match(forms: Sequence[Form], snapshots: Sequence[Form]) -> Matches:
    """For each open part of the forms, what the snapshots have there; for a stack, a list."""
    found: Matches = {}
    pending = list(zip(forms, snapshots, strict=True))
    while pending:
        form, given = pending.pop()
        if not form.is_open or found.get(form, NOTHING) is not NOTHING:
            continue
        found[form] = [given] if isinstance(form, Stack) and isinstance(given, Stack) else given
        if isinstance(form, Union):
            options = [] if given is NOTHING else getattr(given, "options", [given])
            for option in form.options:
                position = find_option(options, option)
                pending.append((option, NOTHING if position is None else options[position]))
        elif isinstance(form, Tree):
            if given is NOTHING:
                pending += [(part, NOTHING) for part in form.parts]
                continue
            assert isinstance(given, Tree)
            if _ends_in_stack(form):
                found[form.parts[-1]] = given.parts[len(form.parts) - 1 :]
                pending += zip(form.parts[:-1], given.parts)
            else:
                pending += zip(form.parts, aligned(given, form.layout))
    return found


def _ends_in_stack(form: Tree) -> bool:
    return bool(form.parts) and isinstance(form.parts[-1], Stack) and form.parts[-1].is_open


def pack(part: Form, given: Any) -> list[Value]:
    """The values for one open part, from what `match` found for it."""
    if given is NOTHING or (isinstance(given, list) and not given):
        return [_zeros(type) for type in types_of(part)]
    if isinstance(part, Leaf):
        return [_pack_leaf(part, given)]
    if isinstance(part, Union):
        return [_pack_tag(part, given)]
    assert isinstance(part, Stack)
    return concatenate([_pack_rows(part.item, each) for each in given])


def pack_all(forms: Sequence[Form], snapshots: Sequence[Form]) -> list[Value]:
    found = match(forms, snapshots)
    return [value for part in open_parts(forms) for value in pack(part, found[part])]


def _zeros(type: TensorType) -> Value:
    return literal(np.broadcast_to(np.zeros((), type.dtype), [n or 0 for n in type.shape]))


def _pack_leaf(form: Leaf, given: Leaf) -> Value:
    dtype, shape = form.type
    if given.symbol is None:
        value = literal(np.asarray(given.value).astype(dtype))
    else:
        value = given.symbol.value
        if given.stop_gradient and not given.symbol.is_cut:
            value = prim.detach(value)
    if value.dtype != dtype:
        value = prim.cast(value, dtype=dtype)
    if value.ndim != len(shape):
        value = prim.broadcast(value, sizes=tuple(1 if n is None else n for n in shape))
    return value


def _pack_tag(form: Union, given: Form) -> Value:
    if not isinstance(given, Union):
        return literal(np.int64(find_option(form.options, given) or 0))
    assert given.tag is not None
    positions = [find_option(form.options, option) for option in given.options]
    if positions == list(range(len(positions))):
        return given.tag
    tag: Value = prim.take(np.array(positions, np.int64), given.tag, axis=0)
    return tag


def _pack_rows(item: Form, given: Form) -> list[Value]:
    if not isinstance(given, Stack):
        return [prim.reshape(x, sizes=(1, *prim.shape_of(x))) for x in pack_all([item], [given])]
    columns = []
    for leaf, column in zip(leaves(item), given.columns or ()):
        dtype, shape = leaf.type
        column = column if column.dtype == dtype else prim.cast(column, dtype=dtype)
        if column.ndim <= len(shape):  # Numbers that have become tensors.
            length = prim.size_of(column, 0)
            column = prim.reshape(column, sizes=(length, *[1] * len(shape)))
            column = prim.broadcast(column, sizes=(length, *[n or 1 for n in shape]))
        columns.append(column)
    return columns


def concatenate(runs: list[list[Value]]) -> list[Value]:
    """One run of items from several, column by column."""
    if len(runs) == 1:
        return runs[0]
    return [prim.concat(*_same_item_shape(pieces), axis=0) for pieces in zip(*runs)]


def _same_item_shape(pieces: Sequence[Value]) -> Sequence[Value]:
    """A run of no items has 0 for each unknown size, so it takes the sizes of the others."""
    if len({piece.shape[1:] for piece in pieces}) == 1 and None not in pieces[0].shape[1:]:
        return pieces
    sizes = [*map(_largest, zip(*[prim.shape_of(piece)[1:] for piece in pieces]))]
    return [prim.reshape(piece, sizes=(prim.size_of(piece, 0), *sizes)) for piece in pieces]


def _largest(sizes: Sequence[int | Value]) -> int | Value:
    if all(isinstance(size, int) and size == sizes[0] for size in sizes):
        return sizes[0]
    values = [literal(np.int64(n)) if isinstance(n, int) else n for n in sizes]
    return functools.reduce(prim.maximum, values)


class Unpacker:
    """Makes the Python values that forms describe, on IR values given for their open parts."""

    def __init__(
        self, session: Session, values: dict[Form, list[Value]], run: StackedItems | None = None
    ) -> None:
        self._session = session
        self._run = [] if run is None else [run]  # that the values are an item of
        self._values = values
        self._made: dict[Form, Any] = {}

    def __call__(self, form: Form) -> Any:
        if not form.is_open:
            return form.value
        if form not in self._made:
            self._made[form] = made = self._make(form)
            self._session.aliases.record(made, [*form.origins, *self._run])
            self._session.has_merged = True
        return self._made[form]

    def _make(self, form: Form) -> Any:
        if isinstance(form, Tree):
            made = form.layout.assemble([*map(self, form.parts)])
            if not form.layout.is_ordered:
                self._session.iteration.unordered[id(made)] = made
            return made
        values = self._values[form]
        if isinstance(form, Stack):
            return StackedItems(form.item, values)
        if isinstance(form, Union):
            if (tag := values[0].constant) is not None:
                return self(form.options[tag])
            return Choice(values[0], [*map(self, form.options)], form.label)
        assert isinstance(form, Leaf)
        if form.is_number and values[0].constant is not None:
            return form.as_number(values[0].constant)
        if form.is_number:
            number = TracedNumber(Symbol(values[0]))
            number._numpy_dtype = form.numpy_dtype
            return number
        is_cut = form.stop_gradient or not values[0].is_differentiable
        tensor = TracedTensor(Symbol(values[0], form.stop_gradient, form.is_leaf, is_cut))
        if any(map(self._may_have_grad, form.origins)) or (self._run and not is_cut):
            tensor._grad = UNKNOWN_GRAD
        elif form.is_leaf and not is_cut:
            self._session.leaves[tensor] = None
        return tensor

    def _may_have_grad(self, origin: Any) -> bool:
        if self._session.guards.is_outside(origin):
            return bool(origin.is_leaf and not origin.stop_gradient)
        return origin._grad is not None


def distribute(parts: Iterable[Form], values: Iterable[T]) -> dict[Form, list[T]]:
    remaining: Iterator[T] = iter(values)
    return {part: [next(remaining) for _ in types_of(part)] for part in parts}


def unpack(
    session: Session,
    forms: Sequence[Form],
    values: Iterable[Value],
    run: StackedItems | None = None,
) -> list[Any]:
    return [*map(Unpacker(session, distribute(open_parts(forms), values), run), forms)]
