"""Combines the values that are written to one place."""

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import invalid
from dy2stat._ops.creation import filled
from dy2stat._ops.extents import Size
from dy2stat._ops.rearranging import positions, reshaped, window
from dy2stat.program import primitives as prim
from dy2stat.program.types import DIFFERENTIABLE, INT64


def combined(old: Tensor, places: Tensor, values: Tensor, how: str, include_old: bool) -> Tensor:
    """The vector `old`, with the combination of the values for each place that has any."""
    if how not in _COMBINERS:
        raise invalid(f"reduce must be one of assign, {', '.join(_COMBINERS)}, not {how!r}")
    (length,) = sizes(old)
    if how == "add" and include_old:
        return old + sums_at(places, values, length)
    places = prim.wrap_index(places, sizes=(length,))
    if include_old:
        places = prim.concat(positions(length), places, axis=0)
        return _COMBINERS[how](places, prim.concat(old, values, axis=0), length)
    is_hit = counts_at(places, length) > 0
    return apply(prim.where, is_hit, _COMBINERS[how](places, values, length), old)


def sums_at(places: Tensor, values: Tensor, length: Size) -> Tensor:
    return apply(prim.scatter_add, values, places, axis=0, sizes=(length,))


def counts_at(places: Tensor, length: Size) -> Tensor:
    return sums_at(places, filled(sizes(places), 1, INT64), length)


def _means(places: Tensor, values: Tensor, length: Size) -> Tensor:
    counts = convert(prim.maximum(counts_at(places, length), 1), values.dtype)
    sums = sums_at(places, values, length)
    return sums / counts if values.dtype.kind in DIFFERENTIABLE else sums // counts


def _last_written(places: Tensor, values: Tensor, length: Size) -> Tensor:
    return apply(prim.put, filled((length,), 0, values.dtype), places, values, axis=0)


def _products(places: Tensor, values: Tensor, length: Size) -> Tensor:
    """Running products over the values sorted by place, which start anew at each place."""
    order = prim.argsort(places, axis=0)
    places, values = places[order], values[order]
    before = window(prim.concat(filled((1,), -1, INT64), places, axis=0), 0, 0, *sizes(places))
    is_first = places != before
    factors, starts = prim.where(is_first, 0, values), prim.where(is_first, values, 0)
    return _last_written(places, prim.recurrence(factors, starts, axis=0), length)


def extremes_at(places: Tensor, values: Tensor, length: Size, largest: bool) -> Tensor:
    """For each place, the mean of the rows that tie for the extreme, which so share the gradient.

    It is 0 where there are none.
    """
    if values.dtype.kind == "b":
        return extremes_at(places, convert(values, INT64), length, largest) != 0
    flip = prim.copy if largest else prim.neg if values.dtype.kind == "f" else prim.not_
    flipped = flip(prim.detach(values))
    extremes = flip(apply(prim.scatter_max, flipped, places, axis=0, sizes=(length,)))
    if values.dtype.kind != "f":
        is_hit = counts_at(places, length) > 0
        flags = reshaped(is_hit, (length, *[1] * (values.ndim - 1)))
        return apply(prim.where, flags, extremes, 0)
    ties = (values == prim.take(extremes, places, axis=0)) | (values != values)
    counts = prim.maximum(sums_at(places, convert(ties, values.dtype), length), 1)
    return sums_at(places, prim.where(ties, values, 0), length) / counts


_COMBINERS = {
    "add": sums_at,
    "mul": _products,
    "multiply": _products,
    "mean": _means,
    "amax": lambda places, values, length: extremes_at(places, values, length, largest=True),
    "amin": lambda places, values, length: extremes_at(places, values, length, largest=False),
}
