"""Families that shift and stretch one standard distribution."""

import math

import numpy as np

from dy2stat import _ops as ops
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike, as_values
from dy2stat.distribution._base import Distribution
from dy2stat.distribution._numerics import joint_shape, parameters
from dy2stat.distribution._sampling import open_uniform
from dy2stat.distribution._transformed import TransformedDistribution
from dy2stat.distribution.transform import ExpTransform


class LocationScale(Distribution):
    """A subclass states the standard distribution, which has `loc` 0 and `scale` 1."""

    _MEAN = _VARIANCE = _ENTROPY = 0.0

    def __init__(self, loc: TensorLike, scale: TensorLike, name: str | None = None) -> None:
        self.loc, self.scale = parameters(loc, scale)
        super().__init__(joint_shape(self.loc, self.scale))

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _quantile(self, u: Tensor) -> Tensor:
        raise NotImplementedError

    def _standardised(self, value: TensorLike) -> Tensor:
        return (as_values(value, self.loc.dtype) - self.loc) / self.scale

    @property
    def mean(self) -> Tensor:
        return self._for_each(self.loc + self._MEAN * self.scale if self._MEAN else self.loc)

    @property
    def variance(self) -> Tensor:
        return self._for_each(self._VARIANCE * self.scale**2)

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self.icdf(open_uniform(self._extend_shape(shape), self.loc.dtype))

    def log_prob(self, value: TensorLike) -> Tensor:
        return self._log_density(self._standardised(value)) - ops.log(self.scale)

    def entropy(self) -> Tensor:
        return self._for_each(self._ENTROPY + ops.log(self.scale))

    def cdf(self, value: TensorLike) -> Tensor:
        return self._cdf(self._standardised(value))

    def icdf(self, value: TensorLike) -> Tensor:
        return self.loc + self.scale * self._quantile(as_values(value, self.loc.dtype))


class Normal(LocationScale):
    """The normal distribution. As in Paddle, gradients flow through `sample` too."""

    _VARIANCE, _ENTROPY = 1.0, (1 + math.log(math.tau)) / 2

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * (z * z + math.log(math.tau))

    def _cdf(self, z: Tensor) -> Tensor:
        return ops.erfc(-z / math.sqrt(2)) / 2

    def _quantile(self, u: Tensor) -> Tensor:
        return math.sqrt(2) * ops.erfinv(2 * u - 1)

    def sample(self, shape: ShapeLike = (), seed: int = 0) -> Tensor:
        if seed:
            return self.icdf(open_uniform(self._extend_shape(shape), self.loc.dtype, seed))
        return self.rsample(shape)

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self.loc + self.scale * ops.randn(self._extend_shape(shape), self.loc.dtype)

    probs = Distribution.prob

    def _divergence(self, other: "Normal") -> Tensor:
        ratio, offset = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return (ratio**2 + offset**2 - 1) / 2 - ops.log(ratio)


class LogNormal(TransformedDistribution):
    """The distribution of `exp(x)` for a normal `x` with this `loc` and `scale`."""

    def __init__(self, loc: TensorLike, scale: TensorLike) -> None:
        self.loc, self.scale = parameters(loc, scale)
        super().__init__(Normal(self.loc, self.scale), [ExpTransform()])

    @property
    def mean(self) -> Tensor:
        return ops.exp(self.loc + self.scale**2 / 2)

    @property
    def variance(self) -> Tensor:
        return ops.expm1(self.scale**2) * self.mean**2

    def log_prob(self, value: TensorLike) -> Tensor:
        return super().log_prob(as_values(value, self.loc.dtype))

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc

    probs = Distribution.prob

    def _divergence(self, other: "LogNormal") -> Tensor:
        return self._base.kl_divergence(other._base)


class Laplace(LocationScale):
    """The density falls as `exp(-|x - loc| / scale)`."""

    _VARIANCE, _ENTROPY = 2.0, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -ops.abs(z) - math.log(2)

    def _cdf(self, z: Tensor) -> Tensor:
        return ops.where(z < 0, ops.exp(z) / 2, 1 - ops.exp(-z) / 2)

    def _quantile(self, u: Tensor) -> Tensor:
        return ops.where(u < 0.5, ops.log(2 * u), -ops.log(2 - 2 * u))

    def _divergence(self, other: "Laplace") -> Tensor:
        gap, ratio = ops.abs(self.loc - other.loc), self.scale / other.scale
        return ratio * ops.exp(-gap / self.scale) + gap / other.scale - ops.log(ratio) - 1


class Cauchy(LocationScale):
    """The density falls as `1 / (1 + z**2)`. Asking for a moment raises ValueError."""

    _ENTROPY = math.log(4 * math.pi)

    @property
    def mean(self) -> Tensor:
        raise ValueError("a Cauchy distribution has no mean")

    @property
    def variance(self) -> Tensor:
        raise ValueError("a Cauchy distribution has no variance")

    def _log_density(self, z: Tensor) -> Tensor:
        return -ops.log1p(z * z) - math.log(math.pi)

    def _cdf(self, z: Tensor) -> Tensor:
        return ops.atan2(1.0, -z) / math.pi

    def _quantile(self, u: Tensor) -> Tensor:
        return ops.tan(math.pi * (u - 0.5))

    def _divergence(self, other: "Cauchy") -> Tensor:
        distance = (self.scale - other.scale) ** 2 + (self.loc - other.loc) ** 2
        return ops.log1p(distance / (4 * self.scale * other.scale))


class Gumbel(LocationScale):
    """The distribution of a maximum, with the distribution function `exp(-exp(-z))`."""

    _MEAN, _VARIANCE, _ENTROPY = np.euler_gamma, math.pi**2 / 6, 1 + np.euler_gamma

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - ops.exp(-z)

    def _cdf(self, z: Tensor) -> Tensor:
        return ops.exp(-ops.exp(-z))

    def _quantile(self, u: Tensor) -> Tensor:
        return -ops.log(-ops.log(u))

    def _divergence(self, other: "Gumbel") -> Tensor:
        ratio, offset = self.scale / other.scale, (self.loc - other.loc) / other.scale
        tail = ops.expm1(ops.lgamma(1 + ratio) - offset)
        return tail + offset + np.euler_gamma * (ratio - 1) - ops.log(ratio)


class Uniform(Distribution):
    """Even between `low` and `high`, both left out. As in Paddle, `sample` takes gradients too."""

    def __init__(self, low: TensorLike, high: TensorLike, name: str | None = None) -> None:
        self.low, self.high = parameters(low, high)
        super().__init__(joint_shape(self.low, self.high))

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def sample(self, shape: ShapeLike = (), seed: int = 0) -> Tensor:
        return self.icdf(open_uniform(self._extend_shape(shape), self.low.dtype, seed))

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self.sample(shape)

    def log_prob(self, value: TensorLike) -> Tensor:
        x = as_values(value, self.low.dtype)
        return ops.where((self.low < x) & (x < self.high), -self.entropy(), -math.inf)

    probs = Distribution.prob

    def entropy(self) -> Tensor:
        return ops.log(self.high - self.low)

    def cdf(self, value: TensorLike) -> Tensor:
        return ops.clip(
            (as_values(value, self.low.dtype) - self.low) / (self.high - self.low), 0, 1
        )

    def icdf(self, value: TensorLike) -> Tensor:
        return self.low + (self.high - self.low) * as_values(value, self.low.dtype)

    def _divergence(self, other: "Uniform") -> Tensor:
        is_inside = (other.low <= self.low) & (self.high <= other.high)
        return ops.where(is_inside, other.entropy() - self.entropy(), math.inf)
