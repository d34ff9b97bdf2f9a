"""The rearrangements that other functions are built from. Each emits an op only if it must."""

from collections.abc import Sequence

from dy2stat._core.dispatch import apply, bind, sizes
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._ops.extents import Size, are_same, product
from dy2stat.program import primitives as prim


def _has_shape(x: Tensor, shape: Sequence[Size]) -> bool:
    if state.trace is None:
        return x._data.shape == tuple(shape)
    current = sizes(x)
    return len(current) == len(shape) and all(map(are_same, current, shape))


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if _has_shape(x, shape) else bind(prim.reshape, (x,), {"sizes": tuple(shape)})


def stretched(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if _has_shape(x, shape) else bind(prim.broadcast, (x,), {"sizes": tuple(shape)})


def flattened(x: Tensor) -> Tensor:
    return reshaped(x, (product(sizes(x)),))


def permuted(x: Tensor, perm: Sequence[int]) -> Tensor:
    if list(perm) == sorted(perm):
        return x
    return bind(prim.transpose, (x,), {"perm": tuple(perm)})


def swapped_perm(ndim: int, first: int, second: int) -> list[int]:
    perm = list(range(ndim))
    perm[first], perm[second] = perm[second], perm[first]
    return perm


def with_axis(x: Tensor, axis: int) -> Tensor:
    """`x` with a new axis of size 1, which is `axis` of the result."""
    shape = list(sizes(x))
    shape.insert(axis % (len(shape) + 1), 1)
    return bind(prim.reshape, (x,), {"sizes": tuple(shape)})


def window(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    return bind(prim.slice_, (x,), {"axis": axis, "step": step, "sizes": (start, length)})


def positions(length: Size, trailing: int = 0) -> Tensor:
    """0, 1, 2 and so on, followed by that many axes of size 1."""
    return reshaped(apply(prim.iota, sizes=(length,)), (length, *[1] * trailing))


def distinct(result: Tensor, x: Tensor) -> Tensor:
    """A function never returns its argument itself: a write to one would change the other."""
    return bind(prim.copy, (x,), {}) if result is x else result
