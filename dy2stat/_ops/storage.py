"""Putting a result into a tensor that exists already."""

from collections.abc import Callable

from dy2stat._core import writes
from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import fits, invalid, shown
from dy2stat.program import primitives as prim


def fitted(value: Tensor, target: Tensor) -> Tensor:
    """`value`, which must have the shape of `target`, in its dtype."""
    shape = sizes(target)
    if not fits(sizes(value), shape):
        raise invalid(f"shape {shown(value)} does not fit a tensor of shape {shown(target)}")
    if not all(isinstance(size, int) for size in (*shape, *sizes(value))):
        value = prim.reshape(value, sizes=shape)
    return convert(value, target.dtype)


def update(target: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
    """Make `target` hold `compute(target)`, as an op that is differentiated."""

    def _compute(old: Tensor) -> Tensor:
        new = compute(old)
        if new.dtype.kind == "f" and old.dtype.kind in "biu":
            raise invalid(f"a {new.dtype} result cannot be kept in a {old.dtype} tensor", TypeError)
        return fitted(new, old)

    return writes.update(target, _compute)


def store(target: Tensor, value: Tensor) -> Tensor:
    return update(target, lambda _: prim.copy(value))
