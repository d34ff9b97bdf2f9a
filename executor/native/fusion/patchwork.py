"""Pads, joins and their sums, as ways to read other values' memory.

`pad(u)[:-2, 1:-1]` is `u` without its last row, set one row down in zeros: one patch. A `roll` is
two patches, and the gradient of a five-point stencil is four that add up.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from dy2stat.executor.native.fusion.views import StridedView
from dy2stat.program.ir import Value
from dy2stat.program.sizes import Dim, at_most, greatest, least, typical
from dy2stat.program.types import DType


class Box(NamedTuple):
    """The indices from `starts` up to `stops`, axis by axis."""

    starts: tuple[int, ...]
    stops: tuple[int, ...]

    @staticmethod
    def of(shape: tuple[int, ...]) -> Box:
        return Box((0,) * len(shape), shape)

    @property
    def volume(self) -> int:
        """At typical sizes, so only to choose a strategy by."""
        return math.prod(max(typical(stop - start), 0) for start, stop in zip(*self))

    def fills_most_of(self, shape: tuple[int, ...]) -> bool:
        return 2 * self.volume > Box.of(shape).volume

    def within(self, other: Box) -> Box:
        starts = tuple(map(greatest, self.starts, other.starts))
        return Box(starts, tuple(map(least, self.stops, other.stops)))

    def clear_of(self, other: Box) -> Box:
        """The largest part of this box that lies wholly to one side of `other`."""
        sides = []
        for axis, (start, stop) in enumerate(zip(*other)):
            below = _replaced(self.stops, axis, least(self.stops[axis], start))
            above = _replaced(self.starts, axis, greatest(self.starts[axis], stop))
            sides += [Box(self.starts, below), Box(above, self.stops)]
        return max(sides, key=lambda side: side.volume)


class Blend(Enum):
    """How a patch meets those before it. `SET` meets only zeros, and keeps a zero's sign."""

    SET = 0
    ADD = 1
    SUBTRACT = -1


class Patch(NamedTuple):
    """A view whose first element lies at the index `corner` of something larger."""

    corner: tuple[int, ...]
    view: StridedView
    blend: Blend = Blend.SET

    @property
    def box(self) -> Box:
        return Box(self.corner, tuple(a + b for a, b in zip(self.corner, self.view.shape)))

    def extended(self, shape: tuple[int, ...]) -> StridedView:
        """The view as seen from the indices of the whole. Only those in `box` may be read."""
        base, offset, _, strides = self.view
        offset -= sum(start * stride for start, stride in zip(self.corner, strides))
        return StridedView(base, offset, shape, strides)

    def moved(self, axis: int, distance: int) -> Patch:
        return self._replace(corner=_replaced(self.corner, axis, self.corner[axis] + distance))


class Patchwork(NamedTuple):
    """Zeros of `shape`, with the patches blended in one after another.

    `bases` also has those whose patches a slice has cut away, since after a fault the interpreter
    needs them to get here.
    """

    shape: tuple[int, ...]
    dtype: DType
    patches: tuple[Patch, ...]
    bases: tuple[Value, ...]

    @staticmethod
    def of(view: View) -> Patchwork:
        if isinstance(view, Patchwork):
            return view
        patch = Patch((0,) * len(view.shape), view)
        return Patchwork(view.shape, view.base.dtype, (patch,), (view.base,))

    def simplest(self) -> View:
        if len(self.patches) == len(self.bases) == 1:
            (_, view, blend), *_ = self.patches
            if view.shape == self.shape and blend is not Blend.SUBTRACT:
                return view
        return self

    def placed(self, corner: tuple[int, ...], shape: tuple[int, ...]) -> Patchwork:
        """Itself, at `corner` among zeros of `shape`."""
        patches = [
            patch._replace(corner=tuple(a + b for a, b in zip(patch.corner, corner)))
            for patch in self.patches
        ]
        return self._replace(shape=shape, patches=tuple(patches))

    def padded(self, axis: int, start: int, total: int) -> Patchwork:
        patches = tuple(patch.moved(axis, start) for patch in self.patches)
        return self._replace(shape=_replaced(self.shape, axis, total), patches=patches)

    def cropped(self, axis: int, start: int, length: int) -> Patchwork:
        patches = []
        for corner, view, blend in self.patches:
            first = max(corner[axis], start)
            stop = min(corner[axis] + view.shape[axis], start + length)
            # A patch of free size may be empty in some calls, if its corner stays in its array.
            is_open = isinstance(length, Dim) and first == corner[axis] and first != stop
            if (is_open and at_most(first, stop)) or first < stop:
                part = view.part(axis, first - corner[axis], stop - first, 1)
                patches.append(Patch(_replaced(corner, axis, first - start), part, blend))
        return self._replace(shape=_replaced(self.shape, axis, length), patches=tuple(patches))

    def flipped(self, axis: int) -> Patchwork:
        patches = []
        for corner, view, blend in self.patches:
            length = view.shape[axis]
            mirrored = _replaced(corner, axis, self.shape[axis] - corner[axis] - length)
            if length > 0:
                patches.append(Patch(mirrored, view.part(axis, length - 1, length, -1), blend))
        return self._replace(patches=tuple(patches))

    def overlaid(self, other: Patchwork, blend: Blend) -> Patchwork:
        """Its sum with `other` or its difference, or with `SET` the union of two that lie apart."""
        patches = other.patches
        if blend is not Blend.SET:
            signs = [blend.value * (patch.blend.value or 1) for patch in patches]
            patches = tuple(p._replace(blend=Blend(sign)) for p, sign in zip(patches, signs))
        bases = tuple(dict.fromkeys(self.bases + other.bases))
        return self._replace(patches=self.patches + patches, bases=bases)

    def reshape(self, shape: tuple[int, ...]) -> Patchwork | None:
        """The reshaped patchwork, or None unless only axes of size 1 come or go."""
        kept = [axis for axis, size in enumerate(self.shape) if size != 1]
        if [self.shape[axis] for axis in kept] != [size for size in shape if size != 1]:
            return None

        def spread(items: tuple[int, ...], filler: int) -> tuple[int, ...]:
            axes = iter(kept)
            return tuple(filler if size == 1 else items[next(axes)] for size in shape)

        patches = [
            Patch(spread(corner, 0), StridedView(x, start, spread(sizes, 1), spread(steps, 0)), how)
            for corner, (x, start, sizes, steps), how in self.patches
        ]
        return self._replace(shape=shape, patches=tuple(patches))

    def broadcast(self, shape: tuple[int, ...]) -> Patchwork:
        """The broadcast patchwork, which may only gain axes of size 1."""
        reshaped = self.reshape(shape)
        assert reshaped is not None, "a patchwork that is repeated is stored first"
        return reshaped

    def squeeze(self) -> Patchwork:
        return self.broadcast(tuple(size for size in self.shape if size != 1))


View = StridedView | Patchwork


def bases_of(view: View) -> Sequence[Value]:
    return view.bases if isinstance(view, Patchwork) else (view.base,)


def patches_in(views: Sequence[View]) -> Iterator[Patch]:
    return (patch for view in views if isinstance(view, Patchwork) for patch in view.patches)


@lru_cache(maxsize=256)
def interior(shape: tuple[int, ...], boxes: tuple[Box, ...]) -> Box:
    """A box that lies inside all the large boxes, and meets none of the small ones."""
    result = Box.of(shape)
    for box in sorted(dict.fromkeys(boxes), key=lambda box: -box.volume):
        result = result.within(box) if box.fills_most_of(shape) else result.clear_of(box)
    return result


def _replaced(items: tuple[int, ...], axis: int, item: int) -> tuple[int, ...]:
    return (*items[:axis], item, *items[axis + 1 :])
