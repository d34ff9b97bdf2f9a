"""The gamma distribution, and the families that are made of its draws."""

import math

import numpy as np

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike, as_values, check_ndim, require
from dy2stat._ops.probabilities import softmax
from dy2stat.distribution._base import Distribution
from dy2stat.distribution._implicit_gamma import log_standard_gamma
from dy2stat.distribution._numerics import joint_shape, parameters, times_log, widened
from dy2stat.distribution._sampling import open_uniform
from dy2stat.program.types import DType


def _inside_support(draws: Tensor, dtype: DType, below_one: bool = False) -> Tensor:
    """Rounding must not leave a draw on an edge, where its density may be infinite."""
    info = np.finfo(dtype)
    highest = 1 - float(info.epsneg) if below_one else None
    return ops.clip(convert(draws, dtype), float(info.tiny), highest)


class Gamma(Distribution):
    """The density is in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: TensorLike, rate: TensorLike) -> None:
        self._concentration, self.rate = parameters(concentration, rate)
        super().__init__(joint_shape(self._concentration, self.rate))

    @property
    def concentration(self) -> Tensor:
        """The shape parameter."""
        return self._concentration

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        logarithms = log_standard_gamma(self.concentration, self._extend_shape(shape))
        return _inside_support(ops.exp(logarithms) / widened(self.rate), self.rate.dtype)

    def log_prob(self, value: TensorLike) -> Tensor:
        a, x = self.concentration, as_values(value, self.rate.dtype)
        return times_log(a - 1, x) - self.rate * x + (a * ops.log(self.rate) - ops.lgamma(a))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + ops.lgamma(a) + (1 - a) * ops.digamma(a) - ops.log(self.rate)

    def _divergence(self, other: "Gamma") -> Tensor:
        a, b, ratio = self.concentration, other.concentration, other.rate / self.rate
        by_shape = (a - b) * ops.digamma(a) - ops.lgamma(a) + ops.lgamma(b)
        return by_shape + a * (ratio - 1) - b * ops.log(ratio)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    def __init__(self, df: TensorLike) -> None:
        super().__init__(df, 0.5)
        self.df = self._concentration
        require((self.df > 0).all(), "the df of a Chi2 must be positive")

    @property
    def concentration(self) -> Tensor:
        return self.df / 2


class Exponential(Distribution):
    """The time until an event that comes at this `rate`."""

    def __init__(self, rate: TensorLike) -> None:
        (self.rate,) = parameters(rate)
        super().__init__(sizes(self.rate))

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean**2

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self.icdf(open_uniform(self._extend_shape(shape), self.rate.dtype))

    def log_prob(self, value: TensorLike) -> Tensor:
        return ops.log(self.rate) - self.rate * as_values(value, self.rate.dtype)

    def entropy(self) -> Tensor:
        return 1 - ops.log(self.rate)

    def cdf(self, value: TensorLike) -> Tensor:
        return -ops.expm1(-self.rate * as_values(value, self.rate.dtype))

    def icdf(self, value: TensorLike) -> Tensor:
        return -ops.log1p(-as_values(value, self.rate.dtype)) / self.rate

    def _divergence(self, other: "Exponential") -> Tensor:
        ratio = other.rate / self.rate
        return ratio - 1 - ops.log(ratio)


def _log_beta(a: Tensor) -> Tensor:
    return ops.sum(ops.lgamma(a), -1) - ops.lgamma(ops.sum(a, -1))


class Dirichlet(Distribution):
    """Vectors of shares that sum to 1, along the last axis of `concentration`."""

    def __init__(self, concentration: TensorLike) -> None:
        (self.concentration,) = parameters(concentration)
        check_ndim(self.concentration, 1)
        shape = sizes(self.concentration)
        super().__init__(shape[:-1], shape[-1:])

    def _total(self) -> Tensor:
        return ops.sum(self.concentration, -1, keepdim=True)

    def _mean_logarithm(self) -> Tensor:
        return ops.digamma(self.concentration) - ops.digamma(self._total())

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total() + 1)

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        logarithms = log_standard_gamma(self.concentration, self._extend_shape(shape))
        return _inside_support(softmax(logarithms), self.concentration.dtype, below_one=True)

    def log_prob(self, value: TensorLike) -> Tensor:
        a = self.concentration
        return ops.sum(times_log(a - 1, as_values(value, a.dtype)), -1) - _log_beta(a)

    def entropy(self) -> Tensor:
        a = self.concentration
        return _log_beta(a) - ops.sum((a - 1) * self._mean_logarithm(), -1)

    def _divergence(self, other: "Dirichlet") -> Tensor:
        a, b = self.concentration, other.concentration
        return _log_beta(b) - _log_beta(a) + ops.sum((a - b) * self._mean_logarithm(), -1)


class Beta(Distribution):
    """The density is in proportion to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`."""

    def __init__(self, alpha: TensorLike, beta: TensorLike) -> None:
        self.alpha, self.beta = parameters(alpha, beta)
        super().__init__(joint_shape(self.alpha, self.beta))

    def _shares(self) -> Dirichlet:
        return Dirichlet(ops.stack([self._for_each(self.alpha), self._for_each(self.beta)], -1))

    @property
    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Tensor:
        return self._shares().variance[..., 0]

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self._shares().rsample(shape)[..., 0]

    def log_prob(self, value: TensorLike) -> Tensor:
        x = as_values(value, self.alpha.dtype)
        return self._shares().log_prob(ops.stack([x, 1 - x], -1))

    def entropy(self) -> Tensor:
        return self._shares().entropy()

    def _divergence(self, other: "Beta") -> Tensor:
        return self._shares().kl_divergence(other._shares())


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom. As in Paddle, `sample` takes gradients too."""

    def __init__(
        self, df: TensorLike, loc: TensorLike, scale: TensorLike, name: str | None = None
    ) -> None:
        self.df, self.loc, self.scale = parameters(df, loc, scale)
        is_valid = (self.df >= 0).all() & (self.scale >= 0).all()
        require(is_valid, "the df and the scale of a StudentT cannot be negative")
        super().__init__(joint_shape(self.df, self.loc, self.scale))

    @property
    def mean(self) -> Tensor:
        return self._for_each(ops.where(self.df > 1, self.loc, math.nan))

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / (self.df - 2)
        defined = ops.where(self.df > 2, finite, math.inf)
        return self._for_each(ops.where(self.df > 1, defined, math.nan))

    def sample(self, shape: ShapeLike = ()) -> Tensor:
        return self.rsample(shape)

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        whole, half = self._extend_shape(shape), widened(self.df) / 2
        spread = ops.exp((ops.log(half) - log_standard_gamma(half, whole)) / 2)
        return self.loc + self.scale * convert(spread, self.df.dtype) * ops.randn(
            whole, self.df.dtype
        )

    def _log_normaliser(self) -> Tensor:
        df = widened(self.df)
        standard = ops.log(math.pi * df) / 2 + ops.lgamma(df / 2) - ops.lgamma((df + 1) / 2)
        return convert(standard, self.df.dtype) + ops.log(self.scale)

    def log_prob(self, value: TensorLike) -> Tensor:
        z = (as_values(value, self.df.dtype) - self.loc) / self.scale
        return -(self.df + 1) / 2 * ops.log1p(z * z / self.df) - self._log_normaliser()

    def entropy(self) -> Tensor:
        half = widened(self.df) / 2
        tails = (half + 0.5) * (ops.digamma(half + 0.5) - ops.digamma(half))
        return self._for_each(convert(tails, self.df.dtype) + self._log_normaliser())
