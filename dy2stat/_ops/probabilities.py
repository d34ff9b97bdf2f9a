"""Turns scores into probabilities."""

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.promotion import convert
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_axis, as_float
from dy2stat._ops.calling import method, public
from dy2stat._ops.extents import is_exactly
from dy2stat._ops.reductions import max, sum
from dy2stat._ops.smooth import log
from dy2stat.program import primitives as prim


def _shifted(x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    """`x` less its largest item. Softmax ignores the shift, so no gradient goes through it."""
    x = as_float(x if dtype is None else convert(x, as_dtype(dtype)))
    scores, length = apply(prim.detach, x), sizes(x)[as_axis(axis, x.ndim)] if x.ndim else 1
    if is_exactly(length, 0):
        return x
    if not isinstance(length, int):  # it may yet be 0
        assert state.trace is not None
        padded = prim.with_least_item(state.trace.cut(x), as_axis(axis, x.ndim))
        scores = state.trace.result(padded, recorded=False)
    return x - max(scores, axis, keepdim=True)


@method
def softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    weights = apply(prim.exp, _shifted(x, axis, dtype))
    return weights / sum(weights, axis, keepdim=True)


@public
def log_softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    shifted = _shifted(x, axis, dtype)
    return shifted - log(sum(apply(prim.exp, shifted), axis, keepdim=True))
