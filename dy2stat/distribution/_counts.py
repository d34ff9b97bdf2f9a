"""Counts of events: Poisson's and the binomial distribution. Their formulas run in float64."""

import math
from collections.abc import Callable

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike, as_size, as_values, require
from dy2stat._ops.rearranging import positions
from dy2stat.distribution._base import Distribution
from dy2stat.distribution._numerics import (
    inside_unit_interval,
    joint_shape,
    parameters,
    times_log,
    widened,
)
from dy2stat.distribution._sampling import count_draws
from dy2stat.program.types import FLOAT64, INT64

_LARGEST_DRAWN = 1e12  # beyond it, differences of lgamma have too few digits left


def expectation(
    function: Callable[[Tensor], Tensor], counts: "Poisson | Binomial", rank: int = 0
) -> Tensor:
    """A sum over the counts near enough to the mean to matter, for a result of that rank."""
    mean, variance = (ops.nan_to_num(widened(x.detach())) for x in (counts.mean, counts.variance))
    widest = ops.max(ops.concat([variance.flatten(), ops.zeros([1], FLOAT64)]))
    reach = ops.ceil(10 * ops.sqrt(widest) + 20)
    offsets = positions(as_size(convert(2 * reach, INT64)), max(rank, mean.ndim))
    k = ops.clip(ops.floor(mean) - reach, 0) + convert(offsets, FLOAT64)
    log_probs = counts._log_prob(k)
    return ops.sum(ops.where(log_probs == -math.inf, 0, ops.exp(log_probs) * function(k)), 0)


class Poisson(Distribution):
    """The number of independent events, of which `rate` are expected."""

    def __init__(self, rate: TensorLike) -> None:
        (self.rate,) = parameters([rate] if isinstance(rate, int | float) else rate)
        super().__init__(sizes(self.rate))

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    @recording(False)
    def sample(self, shape: ShapeLike = ()) -> Tensor:
        rate = widened(self.rate)
        require(((rate >= 0) & (rate <= _LARGEST_DRAWN)).all(), "needs a rate from 0 to 1e12")
        draws = count_draws(self._log_prob, rate, rate, ops.floor(rate), self._extend_shape(shape))
        return convert(draws, self.rate.dtype)

    def _log_prob(self, k: Tensor) -> Tensor:
        rate = widened(self.rate)
        return times_log(k, rate) - rate - ops.lgamma(k + 1)

    def log_prob(self, value: TensorLike) -> Tensor:
        return convert(self._log_prob(as_values(value, FLOAT64)), self.rate.dtype)

    def entropy(self) -> Tensor:
        return convert(-expectation(self._log_prob, self), self.rate.dtype)

    def _divergence(self, other: "Poisson") -> Tensor:
        a, b = self.rate, other.rate
        return times_log(a, a) - times_log(a, b) + b - a


def _binomial_log_prob(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    ways = ops.lgamma(n + 1) - ops.lgamma(k + 1) - ops.lgamma(n - k + 1)
    return ops.where((k < 0) | (k > n), -math.inf, ways + times_log(k, p) + times_log(n - k, 1 - p))


class Binomial(Distribution):
    """The number of successes in `total_count` trials, each with the probability `probs`."""

    def __init__(self, total_count: TensorLike, probs: TensorLike) -> None:
        (self.probs,) = parameters(probs)
        self.total_count = as_values(total_count, self.probs.dtype)
        super().__init__(joint_shape(self.total_count, self.probs))

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    @recording(False)
    def sample(self, shape: ShapeLike = ()) -> Tensor:
        n, p = ops.floor(widened(self.total_count)), widened(self.probs)
        is_valid = (n >= 0) & (n <= _LARGEST_DRAWN) & (p >= 0) & (p <= 1)
        require(is_valid.all(), "needs probs from 0 to 1, and a total_count from 0 to 1e12")
        draws = count_draws(
            lambda k: _binomial_log_prob(k, n, p),
            n * p,
            n * p * (1 - p),
            ops.minimum(ops.floor((n + 1) * p), n),
            self._extend_shape(shape),
        )
        return convert(draws, self.probs.dtype)

    def _log_prob(self, k: Tensor) -> Tensor:
        probs = widened(inside_unit_interval(self.probs))
        return _binomial_log_prob(k, widened(self.total_count), probs)

    def log_prob(self, value: TensorLike) -> Tensor:
        return convert(self._log_prob(as_values(value, FLOAT64)), self.probs.dtype)

    def entropy(self) -> Tensor:
        return convert(-expectation(self._log_prob, self), self.probs.dtype)

    def _divergence(self, other: "Binomial") -> Tensor:
        rank = len(other.batch_shape)
        near = expectation(lambda k: self._log_prob(k) - other._log_prob(k), self, rank)
        is_covered = self.total_count <= other.total_count
        return ops.where(is_covered, convert(near, self.probs.dtype), math.inf)
