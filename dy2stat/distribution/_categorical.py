"""Choices among categories, which lie along the last axis."""

import math

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike, as_shape, as_values, check_ndim
from dy2stat._ops.probabilities import log_softmax, softmax
from dy2stat._ops.rearranging import flattened, reshaped
from dy2stat.distribution._base import Distribution
from dy2stat.distribution._counts import Binomial, expectation
from dy2stat.distribution._numerics import parameters, times_log, widened
from dy2stat.distribution._sampling import category_counts, category_draws
from dy2stat.program.types import FLOAT64


def _normalised(weights: Tensor) -> Tensor:
    return weights / ops.sum(weights, -1, keepdim=True)


def _averaged(log_probs: Tensor, values: Tensor) -> Tensor:
    """An impossible category adds nothing, whatever its value."""
    terms = ops.where(log_probs == -math.inf, 0, ops.exp(log_probs) * values)
    return ops.sum(terms, -1, keepdim=True)


class Categorical(Distribution):
    """A position along the last axis.

    As in Paddle, `sample`, `entropy` and `kl_divergence` take the softmax of `logits`, but `probs`
    and `log_prob` divide `logits` by their sum. Given `probs` instead, all methods agree.
    """

    def __init__(
        self, logits: TensorLike = None, name: str | None = None, *, probs: TensorLike = None
    ) -> None:
        if (logits is None) == (probs is None):
            raise ValueError("Categorical takes either logits or probs")
        (self._given,) = parameters(probs if logits is None else logits)
        self._has_logits = probs is None
        check_ndim(self._given, 1)
        super().__init__(sizes(self._given)[:-1])

    @property
    def logits(self) -> Tensor:
        """The logits as given, or the logarithm of `probs`."""
        given = self._given
        return given if self._has_logits else ops.where(given == 0, -math.inf, ops.log(given))

    @recording(False)
    def sample(self, shape: ShapeLike = ()) -> Tensor:
        weights = softmax(self._given) if self._has_logits else self._given
        return category_draws(weights, as_shape(shape))

    def probs(self, value: TensorLike) -> Tensor:
        """The probabilities at the positions along the last axis of `value`.

        A vector of positions serves each distribution of a batch.
        """
        shares, index = _normalised(self._given), as_tensor(value)
        if shares.ndim == 1 or index.ndim <= 1:
            picked = ops.index_select(shares, flattened(index), -1)
            return reshaped(picked, (*self._batch_shape, *sizes(index)))
        return ops.take_along_axis(shares, index, -1)

    def log_prob(self, value: TensorLike) -> Tensor:
        return ops.log(self.probs(value))

    def entropy(self) -> Tensor:
        log_probs = log_softmax(self.logits)
        return -_averaged(log_probs, log_probs)[..., 0]

    def _divergence(self, other: "Categorical") -> Tensor:
        log_probs = log_softmax(self.logits)
        return _averaged(log_probs, log_probs - log_softmax(other.logits))


class Multinomial(Distribution):
    """How often each category comes up in `total_count` draws."""

    def __init__(self, total_count: int, probs: TensorLike) -> None:
        if not isinstance(total_count, int) or total_count < 1:
            raise ValueError(
                f"Multinomial: total_count must be a positive int, not {total_count!r}"
            )
        self.total_count, (self._weights,) = total_count, parameters(probs)
        check_ndim(self._weights, 1)
        shape = sizes(self._weights)
        super().__init__(shape[:-1], shape[-1:])

    @property
    def probs(self) -> Tensor:
        """The probabilities as given, scaled to sum to 1."""
        return _normalised(self._weights)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    @recording(False)
    def sample(self, shape: ShapeLike = ()) -> Tensor:
        return category_counts(self._weights, self.total_count, self._extend_shape(shape))

    def log_prob(self, value: TensorLike) -> Tensor:
        counts, probs = as_values(value, FLOAT64), _normalised(widened(self._weights))
        terms = times_log(counts, probs) - ops.lgamma(counts + 1)
        return convert(
            ops.lgamma(ops.sum(counts, -1) + 1) + ops.sum(terms, -1), self._weights.dtype
        )

    def entropy(self) -> Tensor:
        n, probs = self.total_count, _normalised(widened(self._weights))
        orders = expectation(lambda k: ops.lgamma(k + 1), Binomial(n, probs))
        total = ops.sum(orders - n * times_log(probs, probs), -1) - math.lgamma(n + 1)
        return convert(total, self._weights.dtype)
