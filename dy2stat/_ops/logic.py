"""Comparisons and logic."""

import math

import numpy as np

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.operators import binary
from dy2stat._core.promotion import as_tensor, convert, promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import TensorLike, as_mask
from dy2stat._ops.calling import method
from dy2stat._ops.extents import least, may_match
from dy2stat._ops.rearranging import window
from dy2stat._ops.reductions import all
from dy2stat.program import primitives as prim

__all__ = [
    "allclose", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "equal", "equal_all", "greater_equal", "greater_than",
    "isclose", "isfinite", "isinf", "isnan", "less_equal", "less_than", "logical_and",
    "logical_not", "logical_or", "logical_xor", "not_equal",
]  # fmt: skip


@method
def equal(x: TensorLike, y: TensorLike) -> Tensor:
    """`x == y`, element by element."""
    return binary(prim.eq, x, y)


@method
def not_equal(x: TensorLike, y: TensorLike) -> Tensor:
    """`x != y`."""
    return binary(prim.ne, x, y)


@method
def less_than(x: TensorLike, y: TensorLike) -> Tensor:
    """`x < y`."""
    return binary(prim.lt, x, y)


@method
def less_equal(x: TensorLike, y: TensorLike) -> Tensor:
    """`x <= y`."""
    return binary(prim.le, x, y)


@method
def greater_than(x: TensorLike, y: TensorLike) -> Tensor:
    """`x > y`."""
    return binary(prim.lt, y, x)


@method
def greater_equal(x: TensorLike, y: TensorLike) -> Tensor:
    """`x >= y`."""
    return binary(prim.le, y, x)


@method
def logical_and(x: TensorLike, y: TensorLike) -> Tensor:
    """Whether both are nonzero."""
    return binary(prim.and_, as_mask(x), as_mask(y))


@method
def logical_or(x: TensorLike, y: TensorLike) -> Tensor:
    """Whether either is nonzero."""
    return binary(prim.or_, as_mask(x), as_mask(y))


@method
def logical_xor(x: TensorLike, y: TensorLike) -> Tensor:
    """Whether just one is nonzero."""
    return binary(prim.xor, as_mask(x), as_mask(y))


@method
def bitwise_and(x: TensorLike, y: TensorLike) -> Tensor:
    """`x & y`."""
    return binary(prim.and_, x, y)


@method
def bitwise_or(x: TensorLike, y: TensorLike) -> Tensor:
    """`x | y`."""
    return binary(prim.or_, x, y)


@method
def bitwise_xor(x: TensorLike, y: TensorLike) -> Tensor:
    """`x ^ y`."""
    return binary(prim.xor, x, y)


@method
def bitwise_left_shift(x: TensorLike, y: TensorLike, is_arithmetic: bool = True) -> Tensor:
    """`x << y`. A count that is negative, or the dtype's width or more, shifts all bits out."""
    return binary(prim.shift_left, x, y)


@method
def bitwise_right_shift(x: TensorLike, y: TensorLike, is_arithmetic: bool = True) -> Tensor:
    """`x >> y`, which keeps the sign. Without `is_arithmetic`, zeros come in from the left."""
    x, y = promote(x, y)
    shifted = binary(prim.shift_right, x, y)
    if is_arithmetic or x.dtype.kind == "u":
        return shifted
    sign_bit = convert(np.iinfo(x.dtype).min, x.dtype)
    copies_of_sign = prim.where((y >= 0) & (y < 8 * x.dtype.itemsize), (sign_bit >> y) << 1, -1)
    return shifted & ~copies_of_sign


@method
def logical_not(x: Tensor) -> Tensor:
    """Whether each element is zero."""
    return ~as_mask(x)


@method
def bitwise_not(x: Tensor) -> Tensor:
    """`~x`."""
    return ~as_tensor(x)


@method
def isnan(x: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return not_equal(x, x)


@method
def isinf(x: Tensor) -> Tensor:
    """Whether each element is infinite."""
    return equal(_magnitude(x), math.inf)


@method
def isfinite(x: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return _magnitude(x) < math.inf


def _magnitude(x: Tensor) -> Tensor:
    """For a complex number, that of its larger part, which cannot overflow. Infinity beats NaN."""
    (x,) = promote(x, floating=True)
    if x.dtype.kind != "c":
        return abs(x)
    re, im = abs(prim.real(x)), abs(prim.imag(x))
    return apply(prim.where, (re == math.inf) | (im == math.inf), math.inf, prim.maximum(re, im))


@method
def isclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`, element by element."""
    x, y = promote(x, y, floating=True)
    close = equal(x, y) | (isfinite(y) & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@method
def allclose(
    x: Tensor, y: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False
) -> Tensor:
    """Whether `isclose` holds throughout, as a 0-d tensor."""
    return all(isclose(x, y, rtol, atol, equal_nan))


@method
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    """Whether the shapes and all elements are equal, as a 0-d tensor."""
    x, y = promote(x, y)
    if not may_match(sizes(x), sizes(y)):
        return as_tensor(False)
    same_shape = as_tensor(True)
    for axis, (a, b) in enumerate(zip(sizes(x), sizes(y))):
        same_shape &= a == b
        x, y = (window(each, axis, 0, least(a, b)) for each in (x, y))
    return same_shape & all(equal(x, y))
