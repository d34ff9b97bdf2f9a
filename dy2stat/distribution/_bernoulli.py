"""Families with one probability of success."""

from collections.abc import Callable

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike, as_values
from dy2stat._ops.rearranging import stretched
from dy2stat.distribution._base import Distribution
from dy2stat.distribution._numerics import (
    inside_unit_interval,
    parameters,
    widened,
)
from dy2stat.distribution._sampling import open_uniform


class Bernoulli(Distribution):
    """1 with the probability `probs`, and otherwise 0."""

    def __init__(self, probs: TensorLike, name: str | None = None) -> None:
        (self._probs,) = parameters(probs)
        super().__init__(sizes(self._probs))

    @property
    def probs(self) -> Tensor:
        """The probability of 1, kept a rounding error away from 0 and 1."""
        return inside_unit_interval(self._probs)

    @property
    def logits(self) -> Tensor:
        """The logarithm of the odds of 1."""
        return ops.logit(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: ShapeLike = ()) -> Tensor:
        return ops.bernoulli(stretched(self._probs, self._extend_shape(shape)))

    def rsample(self, shape: ShapeLike = (), temperature: float = 1.0) -> Tensor:
        """Noisy logits over `temperature`. Their sigmoid is a relaxed draw."""
        noise = ops.logit(open_uniform(self._extend_shape(shape), self._probs.dtype))
        return (self.logits + noise) / temperature

    def log_prob(self, value: TensorLike) -> Tensor:
        x, probs = as_values(value, self._probs.dtype), self.probs
        return x * ops.log(probs) + (1 - x) * ops.log1p(-probs)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def cdf(self, value: TensorLike) -> Tensor:
        x = as_values(value, self._probs.dtype)
        return ops.where(x < 0, 0, ops.where(x < 1, 1 - self.probs, 1))

    def _divergence(self, other: "Bernoulli") -> Tensor:
        return self.log_prob(self.probs) - other.log_prob(self.probs)


class ContinuousBernoulli(Distribution):
    """On [0, 1], with a density in proportion to `probs ** x * (1 - probs) ** (1 - x)`.

    Between the `lims`, where the formulas tend to 0 / 0, their series serve.
    """

    def __init__(self, probs: TensorLike, lims: tuple[float, float] = (0.499, 0.501)) -> None:
        (self._probs,) = parameters([probs] if isinstance(probs, int | float) else probs)
        self.lims = lims
        super().__init__(sizes(self._probs))

    @property
    def probs(self) -> Tensor:
        """The parameter, kept a rounding error away from 0 and 1."""
        return inside_unit_interval(self._probs)

    def _of_logit(
        self, formula: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]
    ) -> Tensor:
        probs = widened(self.probs)
        logit, is_near = ops.logit(probs), (self.lims[0] < probs) & (probs <= self.lims[1])
        result = ops.where(is_near, series(logit), formula(ops.where(is_near, 1, logit)))
        return convert(result, self._probs.dtype)

    def _argument(self, value: TensorLike) -> Tensor:
        return widened(as_values(value, self._probs.dtype))

    @property
    def mean(self) -> Tensor:
        return self._of_logit(
            lambda t: -1 / ops.expm1(-t) - 1 / t, lambda t: 0.5 + t / 12 - t**3 / 720
        )

    @property
    def variance(self) -> Tensor:
        return self._of_logit(
            lambda t: t**-2 - (2 * ops.sinh(t / 2)) ** -2,
            lambda t: 1 / 12 - t**2 / 240 + t**4 / 6048,
        )

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self.icdf(ops.rand(self._extend_shape(shape), self._probs.dtype))

    def log_prob(self, value: TensorLike) -> Tensor:
        x = self._argument(value)
        return self._of_logit(
            lambda t: t * x - ops.log(ops.expm1(t) / t),
            lambda t: t * (x - 0.5) - t**2 / 24 + t**4 / 2880,
        )

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    def cdf(self, value: TensorLike) -> Tensor:
        x = ops.clip(self._argument(value), 0, 1)
        return self._of_logit(
            lambda t: ops.expm1(t * x) / ops.expm1(t),
            lambda t: x + t * x * (x - 1) * (0.5 + t * (2 * x - 1) / 12),
        )

    def icdf(self, value: TensorLike) -> Tensor:
        u = self._argument(value)
        return self._of_logit(
            lambda t: ops.log1p(u * ops.expm1(t)) / t,
            lambda t: u + t * u * (1 - u) * (0.5 + t * (1 - 2 * u) / 6),
        )

    def _divergence(self, other: "ContinuousBernoulli") -> Tensor:
        return self.log_prob(self.mean) - other.log_prob(self.mean)


class Geometric(Distribution):
    """The number of failures before the first success, which has the probability `probs`."""

    def __init__(self, probs: TensorLike) -> None:
        (self.probs,) = parameters(probs)
        super().__init__(sizes(self.probs))

    @property
    def mean(self) -> Tensor:
        return (1 - self.probs) / self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        u = open_uniform(self._extend_shape(shape), self.probs.dtype)
        return ops.floor(ops.log(u) / ops.log1p(-self.probs))

    def log_prob(self, value: TensorLike) -> Tensor:
        k, probs = as_values(value, self.probs.dtype), self.probs
        return k * ops.log1p(-ops.where((k == 0) & (probs == 1), 0, probs)) + ops.log(probs)

    log_pmf, pmf = log_prob, Distribution.prob

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    def cdf(self, k: TensorLike) -> Tensor:
        return -ops.expm1((as_values(k, self.probs.dtype) + 1) * ops.log1p(-self.probs))

    def _divergence(self, other: "Geometric") -> Tensor:
        return self.log_prob(self.mean) - other.log_prob(self.mean)
