"""Arithmetic, rounding and bounds, element by element. Operands broadcast."""

import functools
import math
import warnings
from collections.abc import Sequence

import numpy as np

from dy2stat._core.dispatch import apply, bind
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.operators import binary, power
from dy2stat._core.promotion import as_tensor, convert, promote
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import Scalar, TensorLike, alike, as_numeric, invalid
from dy2stat._ops.calling import method, public
from dy2stat._ops.rearranging import distinct
from dy2stat._ops.storage import update
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Primitive

__all__ = [
    "abs", "add", "add_n", "cast", "ceil", "clamp", "clip", "div", "divide", "floor",
    "floor_divide", "fmax", "fmin", "frac", "heaviside", "increment", "lerp", "maximum", "minimum",
    "mod", "mul", "multiply", "nan_to_num", "neg", "pow", "remainder", "round", "scale", "sign",
    "square", "sub", "subtract", "trunc",
]  # fmt: skip


@method
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The elements in another dtype. Floats become integers by dropping their fraction.

    Complex numbers become real by dropping their imaginary part, with a warning.
    """
    x, dtype = x if isinstance(x, Tensor) else as_tensor(x), as_dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        message = f"a cast to {dtype} drops the imaginary part; real() says so"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=3)
        x = prim.real(x)
    return apply(prim.cast, x, dtype=dtype)


tensor_method(cast, "astype")


@tensor_method
def type_as(x: Tensor, other: Tensor) -> Tensor:
    """The elements in the dtype of `other`."""
    return cast(x, other.dtype)


def _times(x: TensorLike, factor: Scalar) -> TensorLike:
    return x if type(factor) in (int, float) and factor == 1 else binary(prim.mul, x, factor)


@method
def add(x: TensorLike, y: TensorLike, *, alpha: Scalar = 1) -> Tensor:
    """`x + alpha * y`."""
    return binary(prim.add, x, _times(y, alpha))


@method
def subtract(x: TensorLike, y: TensorLike, *, alpha: Scalar = 1) -> Tensor:
    """`x - alpha * y`."""
    return binary(prim.sub, x, _times(y, alpha))


@method
def multiply(x: TensorLike, y: TensorLike) -> Tensor:
    """`x * y`."""
    return binary(prim.mul, x, y)


@method
def divide(x: TensorLike, y: TensorLike, *, rounding_mode: str | None = None) -> Tensor:
    """`x / y`, rounded down if `rounding_mode` is "floor" and towards zero if it is "trunc"."""
    if rounding_mode is None:
        return binary(prim.div, x, y, floating=True)
    if rounding_mode == "floor":
        return floor_divide(x, y)
    if rounding_mode != "trunc":
        raise invalid(f'rounding_mode must be None, "floor" or "trunc", not {rounding_mode!r}')
    x, y = promote(x, y)
    return trunc(x / y) if x.dtype.kind == "f" else abs(x) // abs(y) * sign(x) * sign(y)


@method
def floor_divide(x: TensorLike, y: TensorLike) -> Tensor:
    """`x // y`."""
    return binary(prim.floor_div, x, y)


@method
def remainder(x: TensorLike, y: TensorLike) -> Tensor:
    """`x % y`, which has the sign of `y`."""
    return binary(prim.mod, x, y)


div = tensor_method(divide, "div")
mod = tensor_method(remainder, "mod")
mul = tensor_method(multiply, "mul")
sub = tensor_method(subtract, "sub")


@method
def increment(x: Tensor, value: float = 1.0) -> Tensor:
    """Add `value` to `x`, in place."""
    return update(x, lambda old: old + convert(value, old.dtype))


@method
def pow(x: TensorLike, y: TensorLike) -> Tensor:
    """`x ** y`."""
    return power(x, y)


@method
def square(x: Tensor) -> Tensor:
    """`x ** 2`."""
    return bind(prim.integer_pow, (as_numeric(x),), {"exponent": 2})


@method
def neg(x: Tensor) -> Tensor:
    """`-x`."""
    return -as_tensor(x)


@method
def abs(x: Tensor) -> Tensor:
    """The absolute value, whose gradient is 0 at 0."""
    return as_tensor(x).__abs__()


@method
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1."""
    return apply(prim.sign, as_numeric(x))


@public
def add_n(inputs: Tensor | Sequence[Tensor]) -> Tensor:
    """The sum of a list of tensors."""
    terms = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    if not terms:
        raise invalid("needs at least one tensor")
    return distinct(functools.reduce(add, terms), terms[0])


@method
def scale(
    x: Tensor,
    scale: Scalar = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`."""
    if act is not None:
        raise invalid(f"act is not supported: apply {act} to the result")
    x = as_tensor(x)
    if isinstance(bias, Tensor) or bias != 0:
        return convert(x * scale + bias if bias_after_scale else (x + bias) * scale, x.dtype)
    return convert(x * scale, x.dtype)


@method
def lerp(x: TensorLike, y: TensorLike, weight: TensorLike) -> Tensor:
    """The point at `weight` on the line that is `x` at 0 and `y` at 1."""
    return add(x, subtract(y, x) * weight)


def _rounded(primitive: Primitive, x: Tensor) -> Tensor:
    x = as_tensor(x)
    return apply(prim.copy if x.dtype.kind in "biu" else primitive, x)


@method
def floor(x: Tensor) -> Tensor:
    """Rounded down."""
    return _rounded(prim.floor, x)


@method
def ceil(x: Tensor) -> Tensor:
    """Rounded up."""
    return _rounded(prim.ceil, x)


@method
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """Rounded to that many decimal places, with halves going to the even neighbour."""
    x = as_tensor(x)
    if decimals == 0 or (decimals > 0 and x.dtype.kind in "biu"):
        return _rounded(prim.round_, x)
    if decimals < 0:
        return convert(prim.round_(x / 10.0**-decimals) * 10.0**-decimals, x.dtype)
    return _rounded(prim.round_, x * 10.0**decimals) / 10.0**decimals


@method
def trunc(x: Tensor) -> Tensor:
    """Rounded towards zero."""
    return apply(prim.where, as_tensor(x) < 0, ceil(x), floor(x))


@method
def frac(x: Tensor) -> Tensor:
    """`x - trunc(x)`."""
    return subtract(x, trunc(x))


@method
def maximum(x: TensorLike, y: TensorLike) -> Tensor:
    """The larger of each pair. A tie shares the gradient, and NaN wins."""
    return binary(prim.maximum, x, y)


@method
def minimum(x: TensorLike, y: TensorLike) -> Tensor:
    """The smaller of each pair. A tie shares the gradient, and NaN wins."""
    return binary(prim.minimum, x, y)


@method
def fmax(x: TensorLike, y: TensorLike) -> Tensor:
    """The larger of each pair, where NaN loses."""
    x, y = promote(x, y)
    return apply(prim.select, (x >= y) | (y != y), x, y)


@method
def fmin(x: TensorLike, y: TensorLike) -> Tensor:
    """The smaller of each pair, where NaN loses."""
    x, y = promote(x, y)
    return apply(prim.select, (x <= y) | (y != y), x, y)


@method
def clip(x: Tensor, min: TensorLike = None, max: TensorLike = None) -> Tensor:
    """`x` kept between the bounds. On a bound, the gradient still goes to `x`."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise invalid(f"the lower bound {min} is above the upper bound {max}")
    result = as_tensor(x)
    if min is not None:
        result, low = alike(result, min)
        result = apply(prim.where, apply(prim.lt, result, low), low, result)
    if max is not None:
        result, high = alike(result, max)
        result = apply(prim.where, apply(prim.lt, high, result), high, result)
    return distinct(result, x)


clamp = tensor_method(clip, "clamp")


@method
def heaviside(x: TensorLike, y: TensorLike) -> Tensor:
    """0 where `x` is negative, 1 where it is positive, and `y` where it is 0."""
    x, y = promote(x, y)
    return apply(prim.where, x == 0, y, prim.where(x < 0, 0, sign(x)))


@method
def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with NaN and infinities replaced, the latter by default with the extreme floats."""
    x = as_tensor(x)
    if x.dtype.kind == "c":
        return apply(prim.as_complex, nan_to_num(prim.as_real(x), nan, posinf, neginf))
    if x.dtype.kind != "f":
        return distinct(x, x)
    limit = float(np.finfo(x.dtype).max)
    result = prim.select(x == math.inf, limit if posinf is None else posinf, x)
    result = prim.select(x == -math.inf, -limit if neginf is None else neginf, result)
    return apply(prim.select, x != x, nan, result)
