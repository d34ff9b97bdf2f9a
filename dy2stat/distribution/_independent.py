"""A batch of distributions as one distribution of larger events."""

from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike
from dy2stat.distribution._base import Distribution, kl_divergence
from dy2stat.distribution._numerics import sum_last


class Independent(Distribution):
    """`base`, with that many last axes of its batch taken as part of one event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        if not isinstance(base, Distribution):
            raise TypeError(
                f"Independent: the base must be a Distribution, not {type(base).__name__}"
            )
        batch, rank = base.batch_shape, reinterpreted_batch_rank
        if not 0 < rank <= len(batch):
            raise ValueError(
                f"Independent: cannot take {rank} of the {len(batch)} axes of the batch"
            )
        self._base, self._rank = base, rank
        super().__init__(batch[:-rank], batch[-rank:] + base.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: ShapeLike = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: TensorLike) -> Tensor:
        return sum_last(self._base.log_prob(value), self._rank)

    def entropy(self) -> Tensor:
        return sum_last(self._base.entropy(), self._rank)

    def _divergence(self, other: "Independent") -> Tensor:
        if self._rank != other._rank:
            raise ValueError("kl_divergence: the two differ in their reinterpreted_batch_rank")
        each = kl_divergence(self._base, other._base)
        # That of two Categoricals has one more axis, of size 1.
        batch_rank = max(len(self._batch_shape), len(other._batch_shape))
        return sum_last(each, each.ndim - batch_rank)
