"""Draws that take more than a formula of one uniform number."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import require
from dy2stat._ops.extents import Size, product
from dy2stat._ops.rearranging import permuted, reshaped, stretched
from dy2stat.distribution._numerics import Shape, widened
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.ir import Value
from dy2stat.program.types import FLOAT64, INT64, DType

Proposal = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From two uniform numbers in (0, 1]: a candidate, and whether it is rejected."""


def open_uniform(shape: Shape, dtype: DType, seed: int = 0) -> Tensor:
    """Uniform numbers that are neither 0 nor 1."""
    margin = float(np.finfo(dtype).epsneg)
    return ops.clip(ops.uniform(shape, dtype, seed=seed), margin / 2, 1 - margin)


def by_rejection(shape: Shape, propose: Proposal) -> Tensor:
    """For each element, the first candidate that is not rejected.

    The rounds have a key of their own, so the generator moves by one step however many they are.
    """

    def attempt(key: Tensor, drawn: Tensor, is_pending: Tensor) -> list[Tensor]:
        u, v = (1 - apply(prim.random, key + i, sizes=shape, dtype=FLOAT64) for i in range(2))
        candidate, is_rejected = propose(u, v)
        return [key + 2, ops.where(is_pending, candidate, drawn), is_pending & is_rejected]

    start = [ops.randint(2**53, shape=()), ops.zeros(shape, FLOAT64), ops.ones(shape, "bool")]
    trace = state.trace
    if trace is None:
        while start[-1].any():
            start = attempt(*start)
        return start[1]

    def trip(carries: list[Value], _: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        following = attempt(*(trace.result(value, False) for value in carries))
        return trace.cut(following[-1].any()), [*map(trace.cut, following)], []

    return trace.result(regions.loop(trip, [*map(trace.cut, start)]).carries[1], False)


@recording(False)
def log_gamma_draws(concentration: Tensor) -> Tensor:
    """The logarithms of draws with rate 1, in float64, by Marsaglia and Tsang's method (2000).

    It draws with the concentration raised by 1, and a power of a uniform number takes that back.
    """
    require(((concentration > 0) & (concentration < math.inf)).all(), "needs positive parameters")
    shift = concentration + 2 / 3

    def propose(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        normal = math.sqrt(2) * ops.erfinv(2 * v - 1)
        step = normal / ops.sqrt(9 * shift)
        exponent = 3 * ops.log1p(step)
        bound = normal * normal / 2 + shift * (exponent - ops.expm1(exponent))
        return exponent, ~(ops.log(u) < bound)

    shape = sizes(concentration)
    raised = ops.log(shift) + by_rejection(shape, propose)
    return raised + ops.log(open_uniform(shape, FLOAT64)) / concentration


def count_draws(
    log_prob: Callable[[Tensor], Tensor], mean: Tensor, variance: Tensor, mode: Tensor, shape: Shape
) -> Tensor:
    """Poisson or binomial counts, by the ratio of uniforms with Stadlober's bounds."""
    width, peak = ratio_width(variance), log_prob(mode)

    def propose(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        count = ops.floor(mean + 0.5 + width * (2 * v - 1) / u)
        return count, (count < 0) | (2 * ops.log(u) > log_prob(count) - peak)

    return by_rejection(shape, propose)


def ratio_width(variance: Tensor) -> Tensor:
    """No less than `|x - mean - 1/2| * sqrt(prob(floor(x)) / prob(mode))` at any x."""
    return ops.sqrt((variance + 0.5) * (2 / math.e)) + (1.5 - math.sqrt(3 / math.e))


def cumulated(weights: Tensor) -> Tensor:
    """Where each category's share of the unit interval ends."""
    ends = ops.cumsum(widened(weights), -1)
    is_valid = (weights >= 0).all() & (ends[..., -1] > 0).all() & ends.isfinite().all()
    require(is_valid, "needs finite probabilities that are not negative, and not all zero")
    return ends / ends[..., -1:]


def category_draws(weights: Tensor, shape: Sequence[Size]) -> Tensor:
    """Positions along the last axis, in the shape `shape + weights.shape[:-1]`."""
    batch = sizes(weights)[:-1]
    points = ops.rand((*batch, product(shape)), FLOAT64)
    places = ops.searchsorted(cumulated(weights), points, right=True)
    return reshaped(permuted(places, [len(batch), *range(len(batch))]), (*shape, *batch))


def category_counts(weights: Tensor, total: int, shape: Shape) -> Tensor:
    """How often each category comes up in `total` draws. The weights broadcast to `shape`."""
    points = ops.sort(ops.rand((*shape[:-1], total), FLOAT64))
    passed = ops.searchsorted(points, stretched(cumulated(weights), shape))
    before = ops.concat([ops.zeros((*shape[:-1], 1), INT64), passed[..., :-1]], -1)
    return convert(passed - before, weights.dtype)
