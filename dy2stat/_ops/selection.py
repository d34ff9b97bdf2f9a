"""Turns what stands between square brackets into steps, each of which can read and write."""

import functools
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, cast

import numpy as np

from dy2stat._core.counters import sliding_width
from dy2stat._core.dispatch import apply, bind, sizes
from dy2stat._core.promotion import as_tensor
from dy2stat._core.shortcuts import shortcut_item, shortcut_window
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    as_index,
    as_int,
    as_size,
    common_shape,
    fits,
    invalid,
    is_integer,
    shown,
    signed,
)
from dy2stat._ops.creation import to_tensor
from dy2stat._ops.extents import (
    Size,
    ceil_div,
    choose,
    greatest,
    is_exactly,
    least,
    may_match,
    product,
)
from dy2stat._ops.rearranging import distinct, flattened, permuted, positions, reshaped, window
from dy2stat.program import primitives as prim
from dy2stat.program.types import BOOL, INT64, replace_axis

_WIDEST_MARGIN = 8
_PLAIN_BOUNDS = frozenset({int, NoneType})
_PLAIN_ENTRIES = _PLAIN_BOUNDS | {slice, EllipsisType}


class Window(NamedTuple):
    axis: int
    start: Size
    length: Size
    step: int
    is_most: bool  # of the axis, as the interior of a grid is

    def read(self, x: Tensor) -> Tensor:
        axis, start, length, step, _ = self
        if step == 1 and (part := shortcut_window(x, axis, start, length)) is not None:
            return part
        return window(x, axis, start, length, step)

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        axis, start, length, step, is_most = self
        if step == 1 and is_most:
            # A join fuses with what computes the part. A small part is better put in place.
            stop = start + length
            margins = (0, start), (stop, sizes(x)[axis] - stop)
            before, after = (
                [] if is_exactly(n, 0) else [window(x, axis, at, n)] for at, n in margins
            )
            return apply(prim.concat, *before, part, *after, axis=axis)
        places = positions(length) * step + start
        return apply(prim.put, x, places, part, axis=self.axis)


class IndexArray(NamedTuple):
    axis: int
    places: Any  # int64: an array, a tensor or a traced number

    def read(self, x: Tensor) -> Tensor:
        axis, places = self
        if type(places) is np.ndarray and (item := shortcut_item(x, places, axis)) is not None:
            return item
        return bind(prim.take, (x, places), {"axis": axis})

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        places = self.places
        if places.ndim > 1:
            places = flattened(places)
            part = reshaped(part, replace_axis(sizes(x), self.axis, *sizes(places)))
        return apply(prim.put, x, places, part, axis=self.axis)


class Reshape(NamedTuple):
    shape: tuple[Size, ...]

    def read(self, x: Tensor) -> Tensor:
        return reshaped(x, self.shape)

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        return reshaped(part, sizes(x))


class Transpose(NamedTuple):
    perm: list[int]

    def read(self, x: Tensor) -> Tensor:
        return permuted(x, self.perm)

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        return permuted(part, [self.perm.index(axis) for axis in range(len(self.perm))])


Step = Window | IndexArray | Reshape | Transpose


class Picker(NamedTuple):
    """An entry of a key that is an array: of positions, or a mask over as many axes as it has."""

    array: Tensor

    @property
    def is_mask(self) -> bool:
        return self.array.dtype == BOOL


def entries_of(key: object) -> list[Any]:
    """Each entry as None, an Ellipsis, a slice, a size or a Picker."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if _PLAIN_ENTRIES.issuperset(map(type, entries)):
        return entries
    return [entry if type(entry) in _PLAIN_ENTRIES else _entry(entry) for entry in entries]


def _entry(entry: object) -> Any:
    if type(entry) is Picker:
        return entry
    if is_integer(entry):
        return as_size(entry)
    if not isinstance(entry, Tensor | np.ndarray | list | tuple | range | bool | np.bool_):
        raise invalid(f"cannot index with a {type(entry).__name__}", IndexError)
    array = to_tensor(entry) if isinstance(entry, list | tuple) else as_tensor(signed(entry))
    return Picker(array if array.dtype == BOOL else as_index(array))


def _axes_used(entry: object) -> int:
    if type(entry) is Picker and entry.is_mask:
        return entry.array.ndim
    return entry is not None and entry is not ...


class Selection:
    """The part of a tensor of some shape that a key picks, by numpy's rules."""

    def __init__(self, shape: Sequence[Size], entries: Sequence[Any]) -> None:
        self.steps: list[Step] = []
        self.shape = tuple(shape)
        self._pickers: dict[int, Tensor] = {}
        spare = len(shape) - sum(map(_axes_used, entries))
        if spare < 0:
            raise invalid(f"too many indices for shape {shown(shape)}", IndexError)
        if len(entries) > 1 and sum([entry is ... for entry in entries]) > 1:
            raise invalid("an index can hold only one ellipsis", IndexError)
        axis = 0
        for entry in entries:
            axis += spare if entry is ... else self._add(entry, axis)
        if self._pickers:
            self._add_pickers(entries)
        self.is_view = not self._pickers

    def read(self, x: Tensor) -> Tensor:
        part = x
        for step in self.steps:
            part = step.read(part)
        return distinct(part, x)

    def write(self, x: Tensor, part: Tensor) -> Tensor:
        """`x` with the selection replaced by `part`, which has its shape."""
        wholes = [x]
        for step in self.steps[:-1]:
            wholes.append(step.read(wholes[-1]))
        for step, whole in reversed(list(zip(self.steps, wholes))):
            part = step.write(whole, part)
        return part

    def _add(self, entry: Any, axis: int) -> int:
        """Apply one entry at `axis`. Gives the number of axes that it leaves."""
        if type(entry) is slice:
            self._add_slice(entry, axis)
        elif entry is None:
            self._merge(axis, 0)
        elif type(entry) is Picker:
            self._pickers[axis] = self._masked(entry.array, axis) if entry.is_mask else entry.array
        else:
            self._add_items(axis, np.asarray(entry, INT64) if type(entry) is int else entry)
            return 0
        return 1

    def _add_slice(self, entry: slice, axis: int) -> None:
        if entry.start is None and entry.stop is None and entry.step is None:
            return
        step = 1 if entry.step is None else as_int(entry.step)
        if step == 0:
            raise invalid("the step of a slice cannot be zero")
        size = self.shape[axis]
        start, length = _span(entry, step, size)
        self.steps.append(Window(axis, start, length, step, _is_most(entry, length, size)))
        self.shape = replace_axis(self.shape, axis, length)

    def _add_items(self, axis: int, places: Any) -> None:
        size = self.shape[axis]
        if type(places) is np.ndarray and type(size) is int and not -size <= int(places) < size:
            raise invalid(f"index {places} is out of range for an axis of size {size}", IndexError)
        self.steps.append(IndexArray(axis, places))
        self.shape = replace_axis(self.shape, axis, *(sizes(places) if places.ndim else ()))

    def _merge(self, axis: int, count: int) -> None:
        """Make that many axes one."""
        if count != 1:
            before, end = self.shape[:axis], axis + count
            self.shape = (*before, product(self.shape[axis:end]), *self.shape[end:])
            self.steps.append(Reshape(self.shape))

    def _masked(self, mask: Tensor, axis: int) -> Tensor:
        covered = self.shape[axis : axis + mask.ndim]
        if not (fits if mask.ndim > 1 else may_match)(sizes(mask), covered):
            raise invalid(
                f"a mask of shape {shown(mask)} does not fit {shown(covered)}", IndexError
            )
        self._merge(axis, mask.ndim)
        return apply(prim.nonzero, reshaped(mask, (self.shape[axis],)))

    def _add_pickers(self, entries: Sequence[Any]) -> None:
        """Arrays pick together, from one merged axis. It comes first unless they are adjacent."""
        axes = list(self._pickers)
        spots = [
            spot
            for spot, entry in enumerate(entries)
            if not (entry is None or entry is ... or type(entry) is slice)
        ]
        first = axes[0] if spots[-1] - spots[0] < len(spots) else 0
        places = flat_places(list(self._pickers.values()), [self.shape[axis] for axis in axes])
        others = [axis for axis in range(len(self.shape)) if axis not in axes]
        perm = [*others[:first], *axes, *others[first:]]
        if perm != sorted(perm):
            self.steps.append(Transpose(perm))
        self.shape = tuple(self.shape[axis] for axis in perm)
        self._merge(first, len(axes))
        self._add_items(first, places)


def select(x: Tensor, key: object) -> Selection:
    """The selection. In eager mode, one made of plain numbers is worked out only once."""
    if state.trace is not None:
        return Selection(sizes(x), entries_of(key))
    if type(key) is int:
        return _plain_selection(x._data.shape, key)
    frozen = []
    for entry in key if type(key) is tuple else (key,):
        is_plain = type(entry) in _PLAIN_ENTRIES
        if type(entry) is slice:
            entry = start, stop, step = entry.start, entry.stop, entry.step
            is_plain = {type(start), type(stop), type(step)} <= _PLAIN_BOUNDS
        if not is_plain:
            return Selection(x._data.shape, entries_of(key))
        frozen.append(entry)
    return _plain_selection(x._data.shape, *frozen)


@functools.lru_cache(maxsize=1024)
def _plain_selection(shape: tuple[int, ...], *frozen: Any) -> Selection:
    return Selection(shape, [slice(*each) if type(each) is tuple else each for each in frozen])


def flat_places(indices: Sequence[Tensor], shape: Sequence[Size]) -> Tensor:
    """Positions along several axes as positions along those axes merged."""
    if len(indices) == 1:
        return indices[0]
    common_shape(*map(sizes, indices))
    places = apply(prim.wrap_index, indices[0], sizes=(shape[0],))
    for index, size in zip(indices[1:], shape[1:]):
        places = places * size + prim.wrap_index(index, sizes=(size,))
    return places


def _is_most(entry: slice, length: Size, size: Size) -> bool:
    """Whether a slice leaves out only margins. With a free size, only its bounds can tell."""
    if type(length) is int and type(size) is int:
        return size < 2 * length < 2 * size
    if type(size) is int or not _PLAIN_BOUNDS.issuperset(map(type, (entry.start, entry.stop))):
        return False
    margins = entry.start or 0, -(entry.stop or 0)
    return entry.stop != 0 and min(margins) >= 0 and 0 < max(margins) <= _WIDEST_MARGIN


def _span(entry: slice, step: int, size: Size) -> tuple[Size, Size]:
    """Where a slice starts and how many items it has."""
    start = None if entry.start is None else as_size(entry.start)
    stop = None if entry.stop is None else as_size(entry.stop)
    if not (isinstance(start, Tensor) or isinstance(stop, Tensor) or isinstance(size, Tensor)):
        items = range(*slice(start, stop, step).indices(size))
        return max(items.start, 0), len(items)
    may_slide = step > 0 and isinstance(start, Tensor) and isinstance(stop, Tensor)
    if may_slide and (width := sliding_width(cast(Tensor, start), cast(Tensor, stop), size)):
        return start, ceil_div(width, step)
    if step > 0:
        start = 0 if start is None else _bound(start, size, 0, size)
        stop = size if stop is None else _bound(stop, size, 0, size)
        distance = stop if is_exactly(start, 0) else greatest(stop - start, 0)
    else:
        start = size - 1 if start is None else _bound(start, size, -1, size - 1)
        stop = -1 if stop is None else _bound(stop, size, -1, size - 1)
        distance = greatest(start - stop, 0)
    return start, ceil_div(distance, abs(step))


def _bound(position: Size, size: Size, low: int, high: Size) -> Size:
    if not isinstance(position, int):
        return choose(position < 0, greatest(position + size, low), least(position, high))
    if position < 0:
        return greatest(size + max(position, -(2**62)), low)
    return 0 if position == low else least(min(position, 2**62), high)
