"""The common changes of variable."""

import math
from collections.abc import Callable, Sequence

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import TensorLike, as_float, common_shape, shown
from dy2stat._ops.extents import may_match
from dy2stat._ops.probabilities import softmax
from dy2stat._ops.rearranging import stretched
from dy2stat.distribution._numerics import Shape, softplus
from dy2stat.distribution._transformed import ChainTransform, Transform, as_transforms

__all__ = [
    "AbsTransform", "AffineTransform", "ChainTransform", "ExpTransform", "IndependentTransform",
    "PowerTransform", "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform", "StackTransform",
    "StickBreakingTransform", "TanhTransform", "Transform",
]  # fmt: skip


class AbsTransform(Transform):
    """`|x|`. It is not one to one, so the inverse gives both `-y` and `y`."""

    def _forward(self, x: Tensor) -> Tensor:
        return ops.abs(x)

    def _inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return -y, y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        raise NotImplementedError("AbsTransform is not one to one, so it has no determinant")

    def _inverse_log_det_jacobian(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return ops.zeros((), y.dtype), ops.zeros((), y.dtype)


class AffineTransform(Transform):
    """`loc + scale * x`."""

    def __init__(self, loc: TensorLike, scale: TensorLike) -> None:
        self.loc, self.scale = _operand(loc), _operand(scale)

    def _forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        stretch = ops.log(ops.abs(ops.ones((), x.dtype) * self.scale))
        return stretched(stretch, self._forward_shape(sizes(x)))

    def _forward_shape(self, shape: Shape) -> Shape:
        return _broadcast_with(shape, self.loc, self.scale)

    _inverse_shape = _forward_shape


def _operand(x: TensorLike) -> Tensor | float:
    """A number stays one, so that it takes the dtype of the tensor that it meets."""
    return x if isinstance(x, int | float) else as_float(x)


def _broadcast_with(shape: Shape, *operands: Tensor | float) -> Shape:
    return common_shape(shape, *[sizes(x) for x in operands if isinstance(x, Tensor)])


class ExpTransform(Transform):
    """`exp(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return ops.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.log(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class PowerTransform(Transform):
    """`x ** power`."""

    def __init__(self, power: TensorLike) -> None:
        self.power = _operand(power)

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return ops.log(ops.abs(self.power * x ** (self.power - 1)))

    def _forward_shape(self, shape: Shape) -> Shape:
        return _broadcast_with(shape, self.power)

    _inverse_shape = _forward_shape


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return ops.sigmoid(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.logit(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return -softplus(x) - softplus(-x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return ops.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.atanh(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return math.log(4) - softplus(2 * x) - softplus(-2 * x)


class SoftmaxTransform(Transform):
    """The softmax along the last axis. It is not one to one, so it has no determinant."""

    _event_ranks = (1, 1)

    def _forward(self, x: Tensor) -> Tensor:
        return softmax(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.log(y)


class StickBreakingTransform(Transform):
    """From vectors of K numbers to K + 1 shares that sum to 1. Zeros give equal shares."""

    _event_ranks = (1, 1)

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        return ops.log(ops.arange(sizes(x)[-1], 0, -1, x.dtype))

    def _breaks(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithms of each piece but the last, and of what is left of the stick after it."""
        logits = x - self._offsets(x)
        left = -ops.cumsum(softplus(logits), -1)
        return left + logits, left

    def _forward(self, x: Tensor) -> Tensor:
        pieces, left = self._breaks(x)
        return ops.exp(ops.concat([pieces, left[..., -1:]], -1))

    def _inverse(self, y: Tensor) -> Tensor:
        left = ops.flip(ops.cumsum(ops.flip(y[..., 1:], [-1]), -1), [-1])
        return ops.log(y[..., :-1] / left) + self._offsets(left)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        pieces, left = self._breaks(x)
        return ops.sum(pieces, -1) + left[..., -1]

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class ReshapeTransform(Transform):
    """Gives the last axes another shape."""

    def __init__(self, in_event_shape: Sequence[int], out_event_shape: Sequence[int]) -> None:
        self.in_event_shape, self.out_event_shape = tuple(in_event_shape), tuple(out_event_shape)
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise ValueError(f"cannot reshape {shown(in_event_shape)} to {shown(out_event_shape)}")
        self._event_ranks = len(in_event_shape), len(out_event_shape)

    def _forward(self, x: Tensor) -> Tensor:
        return ops.reshape(x, self._forward_shape(sizes(x)))

    def _inverse(self, y: Tensor) -> Tensor:
        return ops.reshape(y, self._inverse_shape(sizes(y)))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return ops.zeros(_before(sizes(x), self.in_event_shape), x.dtype)

    def _forward_shape(self, shape: Shape) -> Shape:
        return _before(shape, self.in_event_shape) + self.out_event_shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return _before(shape, self.out_event_shape) + self.in_event_shape


def _before(shape: Shape, event: Shape) -> Shape:
    batch_rank = max(len(shape) - len(event), 0)
    if not may_match(shape[batch_rank:], event):
        raise ValueError(f"shape {shown(shape)} does not end in {shown(event)}")
    return shape[:batch_rank]


class IndependentTransform(ChainTransform):
    """`base`, with the determinant taken over that many further last axes."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        if reinterpreted_batch_rank < 1:
            raise ValueError("IndependentTransform: reinterpreted_batch_rank must be positive")
        super().__init__([base])
        taken, given = base._event_ranks
        self._event_ranks = taken + reinterpreted_batch_rank, given + reinterpreted_batch_rank


class StackTransform(Transform):
    """A transform of its own for each item along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self.transforms, self.axis = as_transforms(transforms), axis

    def _each(self, x: Tensor, use: Callable[[Transform, Tensor], Tensor]) -> Tensor:
        items = ops.unstack(x, self.axis)
        if len(items) != len(self.transforms):
            raise ValueError(f"{len(self.transforms)} transforms do not fit {len(items)} items")
        return ops.stack([*map(use, self.transforms, items)], self.axis)

    def _forward(self, x: Tensor) -> Tensor:
        return self._each(x, lambda transform, item: transform.forward(item))

    def _inverse(self, y: Tensor) -> Tensor:
        return self._each(y, lambda transform, item: transform.inverse(item))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._each(x, lambda transform, item: transform.forward_log_det_jacobian(item))
