"""`int`, `float`, `round` and `math` on values that are known only at run time."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2stat._core.promotion import is_number
from dy2stat._tracer.merging.raising import defer
from dy2stat._tracer.merging.values import number, scalar
from dy2stat._tracer.operators.numpy_ops import numpy_scalar
from dy2stat._tracer.operators.opaque import call_python
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value
from dy2stat.program.primitive import PRIMITIVES
from dy2stat.program.types import BOOL, COMPLEX128, FLOAT64, INT64, DType

_SAME_NAME = """acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 lgamma log1p sin
sinh sqrt tan tanh"""


def _single(x: Any, dtype: DType | None = None) -> Value:
    value = scalar(x)
    if value.type.size not in (1, None):
        raise ValueError(f"only a tensor of one element is a number, not one of {value.type}")
    if dtype is None:
        dtype = {"f": FLOAT64, "c": COMPLEX128, "b": BOOL}.get(value.dtype.kind, INT64)
    if value.constant is not None and not value.is_complex:
        return scalar(value.constant.reshape(()).astype(dtype))
    value = prim.reshape(value, sizes=()) if value.ndim else value
    return value if value.dtype == dtype else prim.cast(value, dtype=dtype)


def item(x: Any) -> Any:
    return number(_single(x))


def float_(x: Any) -> Any:
    return number(_single(x, FLOAT64))


def complex_(real: Any, imag: Any = 0) -> Any:
    return number(_single(real, COMPLEX128) + _single(imag, COMPLEX128) * 1j)


def part(x: Any, name: str) -> Any:
    """The attribute `real` or `imag` of a number. A tensor has methods of those names."""
    return number(scalar(getattr(x, name)()))


def _complex_exp(x: Any) -> Any:
    z = _single(x, COMPLEX128)
    size = prim.exp(prim.real(z))
    defer(
        current(),
        OverflowError("math range error"),
        _is_finite(prim.real(z)) & prim.eq(size, np.inf),
    )
    return number(prim.exp(z))


def _integer(rounding: Callable[[Value], Value]) -> Callable[[Any], Any]:
    def convert(x: Any) -> Any:
        value = _single(x)
        if value.is_float and value.constant is None:
            error = ValueError("cannot convert float NaN or infinity to integer")
            defer(current(), error, prim.not_(_is_finite(value)))
            too_large = OverflowError("a compiled int has 64 bits, and this float needs more")
            defer(current(), too_large, prim.abs_(value) >= 2.0**63)
        return number(_single(number(rounding(value) if value.is_float else value), INT64))

    return convert


def _is_finite(value: Value) -> Value:
    return prim.abs_(value) < np.inf


def round_(x: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return _integer(prim.round_)(x)
    return number(prim.round_(_single(x, FLOAT64) * 10.0**ndigits) / 10.0**ndigits)


def _real(compute: Callable[..., Value]) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        values = [_single(x, FLOAT64) for x in operands]
        result = compute(*values)
        failed = prim.not_(_is_finite(result))
        for value in values:
            failed = failed & _is_finite(value)
        defer(current(), ValueError("math domain error"), failed)
        return number(result)

    return function


def _ufunc(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if not all(map(is_number, operands)):
            return call_python(getattr(np, name), operands)
        dtype = operands[0]._numpy_dtype
        value = _single(operands[0], dtype if dtype is not None and dtype.kind == "f" else FLOAT64)
        return numpy_scalar(current().result(PRIMITIVES[name](value), recorded=False))

    return function


def _test(compute: Callable[[Value], Value]) -> Callable[[Any], Any]:
    return lambda x: number(compute(_single(x, FLOAT64)))


NUMERIC: dict[Any, Callable[..., Any]] = {
    int: _integer(lambda value: value),
    float: float_,
    complex: complex_,
    cmath.exp: _complex_exp,
    round: round_,
    divmod: lambda a, b: (a // b, a % b),
    math.floor: _integer(prim.floor),
    math.ceil: _integer(prim.ceil),
    math.trunc: _integer(lambda value: value),
    math.isnan: _test(lambda x: prim.ne(x, x)),
    math.isinf: _test(lambda x: prim.eq(prim.abs_(x), np.inf)),
    math.isfinite: _test(_is_finite),
    math.fabs: _real(prim.abs_),
    math.pow: _real(prim.pow_),
    math.log: _real(lambda x, base=None: prim.log(x) / prim.log(base) if base else prim.log(x)),
    math.log2: _real(lambda x: prim.log(x) / math.log(2)),
    math.log10: _real(lambda x: prim.log(x) / math.log(10)),
    math.hypot: _real(lambda x, y: prim.sqrt(x * x + y * y)),
    **{getattr(math, name): _real(PRIMITIVES[name]) for name in _SAME_NAME.split()},
    **{getattr(np, name): _ufunc(name) for name in ("cos", "exp", "log", "sin", "sqrt", "tanh")},
}
"""What takes the place of each function when an argument is a tensor."""
