"""Gradient clipping, for an optimizer's `grad_clip`. The parameters' `.grad` stay as they are."""

from collections.abc import Sequence

from dy2stat import _ops as ops
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.complex_numbers import from_real_view, real_view

Pairs = list[tuple[Tensor, Tensor]]


class ClipGradBase:
    """Called with (parameter, gradient) pairs, it returns the pairs with clipped gradients."""

    def __call__(self, params_grads: Pairs) -> Pairs:
        chosen = {p: g for p, g in params_grads if g is not None and getattr(p, "need_clip", True)}
        views = self._clip([*map(real_view, chosen.values())]) if chosen else []
        clipped = {p: from_real_view(view, g) for (p, g), view in zip(chosen.items(), views)}
        return [(p, clipped.get(p, g)) for p, g in params_grads]

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError


class ClipGradByValue(ClipGradBase):
    """Keeps every element between `min` and `max`. By default `min` is `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if self.max < self.min:
            raise ValueError(f"ClipGradByValue: min={self.min} is above max={self.max}")

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return [ops.clip(grad, self.min, self.max) for grad in grads]


def _shrunk(grads: Sequence[Tensor], limit: float) -> list[Tensor]:
    norm = ops.sqrt(ops.add_n([ops.sum(grad * grad) for grad in grads]))
    factor = ops.where(norm <= limit, ops.ones_like(norm), limit / norm)
    return [grad * convert(factor, grad.dtype) for grad in grads]


class ClipGradByNorm(ClipGradBase):
    """Scales each gradient down on its own, to an L2 norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = float(clip_norm)

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return [_shrunk([grad], self.clip_norm)[0] for grad in grads]


class ClipGradByGlobalNorm(ClipGradBase):
    """Scales all gradients down by one factor, to a joint L2 norm of at most `clip_norm`."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm = float(clip_norm)

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return _shrunk(grads, self.clip_norm)
