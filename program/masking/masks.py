"""Which elements of a cotangent are *live*: some path from the outputs selects them.

A zero cannot say that an element was not selected, since it turns into NaN at an op whose slope
there is infinite or NaN. So the cotangent that `select` hands to each side carries a mask.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Operand
from dy2stat.program.types import FLOAT32

_MOST_SIDES = 8


@dataclass(frozen=True, eq=False)
class _Side:
    """The elements where a condition holds, or those where it does not."""

    condition: Operand
    holds: bool

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _Side)
            and self.condition is other.condition
            and self.holds == other.holds
        )

    def __hash__(self) -> int:
        return id(self.condition) + self.holds


@dataclass(frozen=True, eq=False)
class Mask:
    """The elements where the bools `flags` equal `holds`. The flags broadcast to the cotangent.

    `sides` are the choices that led here. They let the masks from both sides of one `select` be
    seen to cover everything, so that `where(x > 0, x, f(x))` passes no mask on to what made `x`.
    """

    flags: Operand
    holds: bool
    sides: frozenset[_Side]

    @staticmethod
    def of(flags: Operand, holds: bool = True) -> Mask:
        return Mask(flags, holds, frozenset([_Side(flags, holds)]))

    @property
    def live(self) -> Operand:
        return self.flags if self.holds else prim.not_(self.flags)

    def spread_over(self, like: Operand) -> Operand:
        """`live` in the full shape of a cotangent."""
        return prim.broadcast(self.live, sizes=prim.shape_of(like))

    def keep(self, x: Operand) -> Operand:
        """`x` with zeros for its dead elements. A derivative of this is masked in turn."""
        return prim.select(self.flags, *((x, 0) if self.holds else (0, x)))

    def clean(self, x: Operand) -> Operand:
        """`keep`, for an `x` whose dead elements can only do harm by not being finite."""
        return x if is_finite_array(x) else self.keep(x)

    def including(self, grad: Operand) -> Mask:
        """The mask of what a hook made of the cotangent, which may have revived dead elements."""
        return Mask.of(prim.or_(self.live, prim.ne(grad, 0)))

    def reduced_to(self, like: Operand) -> Mask:
        """The mask of an operand that was broadcast: an element is live if any of its copies is."""
        shape, goal = tuple(self.flags.shape), tuple(like.shape)
        added = len(shape) - len(goal)
        pairs = list(zip(reversed(shape), reversed(goal)))
        if added <= 0 and all(size == 1 or wanted not in (1, None) for size, wanted in pairs):
            return self
        if None in goal:  # such a size may turn out to be 1
            zeros = prim.broadcast(np.float32(0), sizes=prim.shape_of(like))
            ones = prim.cast(self.live, dtype=FLOAT32) + zeros
            return Mask(prim.sum_like(ones, like) > 0, True, self.sides)
        axes = [axis for axis in range(len(shape)) if axis < added or goal[axis - added] == 1]
        flags = any_along(self.live, axes)
        sizes = prim.shape_of(flags)[max(added, 0) :]
        return Mask(prim.reshape(flags, sizes=sizes), True, self.sides)


def intersection(mask: Mask | None, other: Mask) -> Mask:
    """Here and below, None stands for a mask in which all is live."""
    if mask is None or mask.sides <= other.sides:
        return other
    if other.sides <= mask.sides:
        return mask
    flags, sides = prim.and_(mask.live, other.live), mask.sides | other.sides
    return Mask(flags, True, sides) if len(sides) <= _MOST_SIDES else Mask.of(flags)


def mask_union(mask: Mask | None, other: Mask | None) -> Mask | None:
    if mask is None or other is None:
        return None
    if mask.sides <= other.sides:
        return mask
    if other.sides <= mask.sides:
        return other
    shared, differing = mask.sides & other.sides, list(mask.sides ^ other.sides)
    are_opposite = len(differing) == 2 and differing[0].condition is differing[1].condition
    if are_opposite and not shared:
        return None
    flags = prim.or_(mask.live, other.live)
    return Mask(flags, True, shared) if are_opposite else Mask.of(flags)


def is_finite_array(x: Operand) -> bool:
    """A shortcut for the plain eager pass, where looking costs a fraction of selecting."""
    return type(x) is np.ndarray and bool(np.isfinite(x).all())


def any_along(flags: Operand, axes: list[int]) -> Operand:
    """Whether any flag holds along the axes, which are kept with size 1 and may be empty.

    It is a sum of floats, because that is a reduction which tiles take.
    """
    longer = tuple(axis for axis in axes if flags.shape[axis] != 1)
    if not longer:
        return flags
    return (
        prim.keep_axes(prim.sum_(prim.cast(flags, dtype=FLOAT32), axes=longer), flags, longer) > 0
    )


@dataclass(frozen=True, eq=False)
class Masked:
    """A cotangent that is zero outside its mask."""

    value: Operand
    mask: Mask

    __array_ufunc__ = None  # so that `array + masked` reaches `__radd__`

    def __add__(self, other: Operand) -> Operand:
        value, mask = unmasked(other)
        return masked(self.value + value, mask_union(self.mask, mask))

    __radd__ = __add__


def masked(value: Operand, mask: Mask | None) -> Operand:
    return value if mask is None or value is None else Masked(value, mask)


def unmasked(grad: Operand) -> tuple[Operand, Mask | None]:
    return (grad.value, grad.mask) if type(grad) is Masked else (grad, None)
