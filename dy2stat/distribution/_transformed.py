"""Changes of variable, and the distributions that they lead to."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import ShapeLike, TensorLike, as_float, check_ndim
from dy2stat._ops.extents import Size
from dy2stat.distribution._base import AttributesOnly, Distribution
from dy2stat.distribution._numerics import Shape, sum_last


class Transform(AttributesOnly):
    """The base class of changes of variable.

    A subclass defines `_forward`, `_inverse`, and `_forward_log_det_jacobian` or
    `_inverse_log_det_jacobian`. Calling one applies it to a tensor or a distribution, or chains
    another transform after it.
    """

    _event_ranks = (0, 0)  # how many last axes it treats as a whole, of its input and its result

    def __call__(self, input: Any) -> Any:
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return (
            ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)
        )

    def forward(self, x: TensorLike) -> Tensor:
        """y for an x."""
        return self._forward(self._checked(x, 0))

    def inverse(self, y: TensorLike) -> Tensor:
        """x for a y."""
        return self._inverse(self._checked(y, 1))

    def forward_log_det_jacobian(self, x: TensorLike) -> Tensor:
        """`log |det dy/dx|` at x."""
        return self._forward_log_det_jacobian(self._checked(x, 0))

    def inverse_log_det_jacobian(self, y: TensorLike) -> Tensor:
        """`log |det dx/dy|` at y."""
        return self._inverse_log_det_jacobian(self._checked(y, 1))

    def forward_shape(self, shape: Sequence[Size]) -> Shape:
        """The shape of y, for an x of this shape."""
        return tuple(self._forward_shape(tuple(shape)))

    def inverse_shape(self, shape: Sequence[Size]) -> Shape:
        """The shape of x, for a y of this shape."""
        return tuple(self._inverse_shape(tuple(shape)))

    def _checked(self, value: TensorLike, side: int) -> Tensor:
        tensor = as_float(value)
        check_ndim(tensor, self._event_ranks[side])
        return tensor

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no _forward")

    def _inverse(self, y: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no _inverse")

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        if type(self)._inverse_log_det_jacobian is Transform._inverse_log_det_jacobian:
            raise NotImplementedError(f"{type(self).__name__} defines no log_det_jacobian")
        return -self.inverse_log_det_jacobian(self.forward(x))

    def _inverse_log_det_jacobian(self, y: Tensor) -> Any:
        return -self._forward_log_det_jacobian(self._inverse(y))

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape


def as_transforms(transforms: Sequence[Transform]) -> list[Transform]:
    if not (isinstance(transforms, Sequence) and all(isinstance(t, Transform) for t in transforms)):
        raise TypeError(f"expected a list of transforms, not {transforms!r}")
    return list(transforms)


class ChainTransform(Transform):
    """The transforms one after another, from the first to the last."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = as_transforms(transforms)
        first = last = 0
        for transform in self.transforms:
            taken, given = transform._event_ranks
            first, last = first + max(taken - last, 0), max(last - taken, 0) + given
        self._event_ranks = first, last

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform.forward(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            y = transform.inverse(y)
        return y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total, rank = ops.zeros((), x.dtype), self._event_ranks[0]
        for transform in self.transforms:
            total = total + _over_event(transform, x, rank)
            x = transform.forward(x)
            rank += transform._event_ranks[1] - transform._event_ranks[0]
        return total

    def _forward_shape(self, shape: Shape) -> Shape:
        for transform in self.transforms:
            shape = transform.forward_shape(shape)
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        for transform in reversed(self.transforms):
            shape = transform.inverse_shape(shape)
        return shape


def _over_event(transform: Transform, x: Tensor, rank: int) -> Tensor:
    """The log-determinant for events of that rank, which may exceed the transform's own."""
    return sum_last(transform.forward_log_det_jacobian(x), rank - transform._event_ranks[0])


class TransformedDistribution(Distribution):
    """The distribution of draws from `base` that have passed through the transforms in turn."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        if not isinstance(base, Distribution):
            raise TypeError(f"the base must be a Distribution, not {type(base).__name__}")
        self._base, self._chain = base, ChainTransform(transforms)
        (taken, given), shape = self._chain._event_ranks, base.batch_shape + base.event_shape
        if len(shape) < taken:
            raise ValueError(f"the transforms need {taken} axes, but a draw has {len(shape)}")
        shape = self._chain.forward_shape(shape)
        batch_rank = len(shape) - given - max(len(base.event_shape) - taken, 0)
        super().__init__(shape[:batch_rank], shape[batch_rank:])

    def sample(self, shape: ShapeLike = ()) -> Tensor:
        return self._drawn(self._base.sample, shape)

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        return self._drawn(self._base.rsample, shape)

    def _drawn(self, draw: Callable[[ShapeLike], Tensor], shape: ShapeLike) -> Tensor:
        """Where a transform broadcasts to more axes than the base has, each place gets a draw."""
        whole = self._chain.inverse_shape(self._extend_shape(shape))
        own_rank = len(self._base.batch_shape + self._base.event_shape)
        return self._chain.forward(draw(whole[: len(whole) - own_rank]))

    def log_prob(self, value: TensorLike) -> Tensor:
        x, rank, stretches = as_float(value), len(self._event_shape), []
        for transform in reversed(self._chain.transforms):
            x = transform.inverse(x)
            rank += transform._event_ranks[0] - transform._event_ranks[1]
            stretches.append(_over_event(transform, x, rank))
        total = sum_last(self._base.log_prob(x), rank - len(self._base.event_shape))
        return functools.reduce(operator.sub, stretches, total)
