"""A cotangent, which the path that a call takes may never produce.

Eager mode then skips the ops that it would have gone through. Zeros cannot stand in for it: they
turn into NaN at an op with an infinite slope, as the `sqrt` that an `if` guards has at 0.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.ir import Block, Value, literal
from dy2stat.program.masking import Mask, intersection, mask_union


@dataclass(frozen=True, eq=False)
class Cotangent:
    value: Value
    present: Value | None = None
    """A bool scalar that says whether there is a gradient. None if there always is."""
    is_clean: bool = True
    """Whether the value is zeros where there is none. Otherwise it may then be anything."""
    present_rows: Value | None = None
    """`present` for each item, if this is the cotangent of a loop's sequence."""
    mask: Mask | None = None
    """The elements that a `select` passed on, if there is a gradient. The others are zero."""

    @property
    def present_mask(self) -> Mask | None:
        """The mask, with nothing live where there is no gradient."""
        return self.mask if self.present is None else intersection(self.mask, Mask.of(self.present))

    def or_zeros(self) -> Value:
        if self.is_clean or self.present is None:
            return self.value
        # A `cond` and not a `where`, so that the derivative of this is absent in turn.
        value = self.value
        return regions.cond(self.present, lambda: [value], lambda: [regions.zeros_like(value)])[0]

    def cleaned(self) -> "Cotangent":
        return replace(self, value=self.or_zeros(), is_clean=True)

    def after_hook(self, value: Value) -> "Cotangent":
        """The cotangent that a hook has made of this one. It may fill in what was masked."""
        return replace(self, value=value, mask=self.mask and self.mask.including(value))

    def __add__(self, other: Self) -> "Cotangent":
        if self.present is other.present:
            value, is_clean = self.value + other.value, self.is_clean and other.is_clean
        else:
            value, is_clean = self.or_zeros() + other.or_zeros(), True
        present = either([self.present, other.present])
        rows = either([self.present_rows, other.present_rows])
        if self.present is other.present or not (self.mask or other.mask):
            return Cotangent(value, present, is_clean, rows, mask_union(self.mask, other.mask))
        mask = mask_union(self.present_mask, other.present_mask)
        return Cotangent(value, present, is_clean, rows, mask)


Gradient = Cotangent | None
BlockVjp = Callable[[Block, Sequence[Value], Sequence[Gradient], Sequence[bool]], list[Gradient]]
Presence = Value | bool
Item = TypeVar("Item")


def either(flags: Iterable[Value | None]) -> Value | None:
    """Whether any flag holds, where a flag of None always does."""
    distinct = dict.fromkeys(flags)
    return None if None in distinct else functools.reduce(operator.or_, distinct)


def computed_from(
    value: Value, sources: Iterable[Gradient], mask: Mask | None = None, is_clean: bool = False
) -> Cotangent:
    """A gradient that exists whenever one of these does."""
    present = either(source.present for source in sources if source)
    return Cotangent(value, present, is_clean or present is None, mask=mask)


def spread(values: Iterable[Item], present: Sequence[bool]) -> list[Item | None]:
    remaining = iter(values)
    return [next(remaining) if is_present else None for is_present in present]


def raw_value(grad: Gradient, like: Value) -> Value:
    return grad.value if grad else regions.zeros_like(like)


def or_zeros(grad: Gradient, like: Value) -> Value:
    return grad.or_zeros() if grad else regions.zeros_like(like)


def live_elements(grad: Gradient, like: Value) -> Value:
    """A bool for each element, which is how a mask crosses the edge of a region or a program."""
    mask = grad and grad.present_mask
    live = mask.live if mask else np.bool_(grad is not None)
    return literal(prim.broadcast(live, sizes=prim.shape_of(like)))


def presence(grad: Gradient) -> Presence:
    return grad is not None and (grad.present or True)
