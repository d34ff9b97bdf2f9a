"""Primitives that treat each element on its own. Operands broadcast and share one dtype.

A VJP rule multiplies the cotangent by a slope that does not involve it, so that CSE can share
that slope between all the backward passes through an op.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dy2stat.program.numpy_rules import numpy_where
from dy2stat.program.primitive import JOINTLY, PRIMITIVES, Operand, Primitive, Raises, Rule, sample
from dy2stat.program.primitives.checks import (
    ANY_KIND,
    BITS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    common_dtype,
)
from dy2stat.program.types import BOOL, FLOAT32, INT64, Array, DType, TensorType, broadcast_shapes

_POSITIVE, _INSIDE_ONE = (0.3, 2.5), (-0.8, 0.8)
_ON_ZERO_DIVISOR = Raises(ZeroDivisionError, operand=1, kinds="iu")
_INTEGER_SAMPLES = (np.array([[7, -7, 0], [-3, 12, 5]]), np.array([2, 3, -4]))


def elementwise_primitive(
    name: str,
    numpy: Callable[..., Any],
    *vjp: Rule | None,
    kinds: str = FLOATS,
    result: DType | None = None,
    **options: Any,
) -> Primitive:
    """Declare an op with one operand per rule in `vjp`, whose dtype is one of `kinds`."""

    def infer(*operands: TensorType) -> TensorType:
        if len(operands) != len(vjp):
            raise TypeError(f"takes {len(vjp)} operands, not {len(operands)}")
        dtype = common_dtype(*operands, kinds=kinds)
        shape = broadcast_shapes(*[operand.shape for operand in operands])
        return TensorType(dtype if result is None else result, shape)

    samples = [sample(*[(2, 3), (3,)][: len(vjp)])] if "f" in kinds else []
    if "i" in kinds:
        samples.append(sample(*_INTEGER_SAMPLES[: len(vjp)]))
    options.setdefault("samples", samples)
    return Primitive(name, infer, numpy, vjp, elementwise=True, **options)


def _checked_division(divide: np.ufunc) -> Callable[[Array, Array], Any]:
    def kernel(x: Array, y: Array) -> Any:
        result = divide(x, y)
        if result.dtype.kind != "f" and result.size and not np.all(y):
            raise ZeroDivisionError("integer division or modulo by zero")
        return result

    return kernel


_real_or_complex = partial(elementwise_primitive, takes_complex=True)


def _unsigned_zeros(function: np.ufunc) -> Callable[..., Any]:
    """For a function with a branch cut. Rewrites lose the sign of a zero, so it picks no side."""

    def kernel(x: Array, *others: Array) -> Any:
        return function(x + 0 if np.asarray(x).dtype.kind == "c" else x, *others)

    return kernel


# Arithmetic

add = _real_or_complex(
    "add", np.add, lambda grad, *_: grad, lambda grad, *_: grad, kinds=NUMBERS, linear=JOINTLY
)
sub = _real_or_complex(
    "sub", np.subtract, lambda grad, *_: grad, lambda grad, *_: -grad, kinds=NUMBERS, linear=JOINTLY
)
mul = _real_or_complex(
    "mul",
    np.multiply,
    lambda grad, _, _x, y: grad * y,
    lambda grad, _, x, _y: grad * x,
    kinds=NUMBERS,
    linear=[0, 1],
)
div = _real_or_complex(
    "div",
    np.divide,
    lambda grad, _, _x, y: grad / y,
    lambda grad, out, _x, y: -(grad * (out / y)),
    linear=[0],
    domain=_POSITIVE,
)
neg = _real_or_complex("neg", np.negative, lambda grad, *_: -grad, kinds=NUMBERS, linear=[0])
floor_div = elementwise_primitive(
    "floor_div",
    _checked_division(np.floor_divide),
    lambda grad, *_: _zero(grad),
    lambda grad, *_: _zero(grad),
    kinds=NUMBERS,
    raises=_ON_ZERO_DIVISOR,
)
mod = elementwise_primitive(
    "mod",
    _checked_division(np.remainder),
    lambda grad, *_: grad,
    lambda grad, _, x, y: -(grad * floor_div(x, y)),
    kinds=NUMBERS,
    raises=_ON_ZERO_DIVISOR,
)


def _pow_base_vjp(grad: Operand, _: Operand, x: Operand, y: Operand) -> Operand:
    # At x = y = 0, the slope y * x ** (y - 1) would be 0 * inf.
    return grad * (y * pow_(x, where(and_(eq(x, 0), eq(y, 0)), 0, y - 1)))


pow_: Primitive = _real_or_complex(
    "pow",
    _unsigned_zeros(np.power),
    _pow_base_vjp,
    lambda grad, out, x, _y: grad * (out * log(where(eq(x, 0), 1, x))),
    domain=_POSITIVE,
)


def _integer_pow_type(x: TensorType, *, exponent: int) -> TensorType:
    common_dtype(x, kinds=NUMBERS if exponent >= 0 else FLOATS)
    return x


def _integer_pow_vjp(grad: Operand, _: Operand, x: Operand, exponent: int) -> Operand:
    return grad * (exponent * integer_pow(x, exponent=exponent - 1 if exponent else 0))


integer_pow = Primitive(
    "integer_pow",
    _integer_pow_type,
    lambda x, *, exponent: x**exponent,
    vjp=[_integer_pow_vjp],
    elementwise=True,
    takes_complex=True,
    samples=[sample((2, 3), exponent=n) for n in (0, 2, 5, -2)],
    domain=_POSITIVE,
)

# Kinks and steps


def _zero(grad: Operand) -> Operand:
    """A gradient of zero that stays in the graph, so that higher orders are zero, not missing."""
    return where(np.False_, grad, 0)


def _share(grad: Operand, wins: Operand, ties: Operand) -> Operand:
    """An operand's part of the cotangent of a maximum or minimum: all, half at a tie, or none."""
    return where(wins, grad, where(ties, 0.5 * grad, 0))


maximum = elementwise_primitive(
    "maximum",
    np.maximum,
    lambda grad, _, x, y: _share(grad, x > y, eq(x, y)),
    lambda grad, _, x, y: _share(grad, y > x, eq(x, y)),
    kinds=NUMBERS,
)
minimum = elementwise_primitive(
    "minimum",
    np.minimum,
    lambda grad, _, x, y: _share(grad, x < y, eq(x, y)),
    lambda grad, _, x, y: _share(grad, y < x, eq(x, y)),
    kinds=NUMBERS,
)
abs_ = elementwise_primitive("abs", np.abs, lambda grad, _, x: grad * sign(x), kinds=NUMBERS)
sign: Primitive = elementwise_primitive(
    "sign", np.sign, lambda grad, *_: _zero(grad), kinds=NUMBERS
)
floor = elementwise_primitive("floor", np.floor, lambda grad, *_: _zero(grad))
ceil = elementwise_primitive("ceil", np.ceil, lambda grad, *_: _zero(grad))
round_ = elementwise_primitive("round", np.rint, lambda grad, *_: _zero(grad))

# Smooth functions

exp: Primitive = _real_or_complex("exp", np.exp, lambda grad, out, _x: grad * out)
expm1 = _real_or_complex("expm1", np.expm1, lambda grad, _, x: grad * exp(x))
log: Primitive = _real_or_complex(
    "log", _unsigned_zeros(np.log), lambda grad, _, x: grad / x, domain=_POSITIVE
)
log1p = _real_or_complex(
    "log1p", _unsigned_zeros(np.log1p), lambda grad, _, x: grad / (1 + x), domain=_POSITIVE
)
sqrt = _real_or_complex(
    "sqrt", _unsigned_zeros(np.sqrt), lambda grad, out, _x: grad * (0.5 / out), domain=_POSITIVE
)
sin: Primitive = _real_or_complex("sin", np.sin, lambda grad, _, x: grad * cos(x))
cos: Primitive = _real_or_complex("cos", np.cos, lambda grad, _, x: -(grad * sin(x)))
tan = _real_or_complex(
    "tan", np.tan, lambda grad, out, _x: grad * (1 + out * out), domain=_INSIDE_ONE
)
asin = _real_or_complex(
    "asin",
    _unsigned_zeros(np.arcsin),
    lambda grad, _, x: grad / sqrt(1 - x * x),
    domain=_INSIDE_ONE,
)
acos = _real_or_complex(
    "acos",
    _unsigned_zeros(np.arccos),
    lambda grad, _, x: -(grad / sqrt(1 - x * x)),
    domain=_INSIDE_ONE,
)
atan = _real_or_complex("atan", _unsigned_zeros(np.arctan), lambda grad, _, x: grad / (1 + x * x))
atan2 = elementwise_primitive(
    "atan2",
    np.arctan2,
    lambda grad, _, y, x: grad * (x / (x * x + y * y)),
    lambda grad, _, y, x: -(grad * (y / (x * x + y * y))),
)


def _acosh_vjp(grad: Operand, _: Operand, x: Operand) -> Operand:
    """Left of the imaginary axis, the root of the product has the other sign."""
    return grad / (sqrt(x - 1) * sqrt(x + 1) if x.dtype.kind == "c" else sqrt(x * x - 1))


sinh: Primitive = _real_or_complex("sinh", np.sinh, lambda grad, _, x: grad * cosh(x))
cosh: Primitive = _real_or_complex("cosh", np.cosh, lambda grad, _, x: grad * sinh(x))
tanh = _real_or_complex("tanh", np.tanh, lambda grad, out, _x: grad * (1 - out * out))
asinh = _real_or_complex(
    "asinh", _unsigned_zeros(np.arcsinh), lambda grad, _, x: grad / sqrt(x * x + 1)
)
acosh = _real_or_complex("acosh", _unsigned_zeros(np.arccosh), _acosh_vjp, domain=(1.3, 3.0))
atanh = _real_or_complex(
    "atanh", _unsigned_zeros(np.arctanh), lambda grad, _, x: grad / (1 - x * x), domain=_INSIDE_ONE
)


def _sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return numpy_where(x < 0, small, 1) / (1 + small)


sigmoid = elementwise_primitive("sigmoid", _sigmoid, lambda grad, out, _x: grad * (out * (1 - out)))
softplus = elementwise_primitive(
    "softplus", lambda x: np.logaddexp(x, 0), lambda grad, _, x: grad * sigmoid(x)
)

# Comparison, logic and selection

eq: Primitive = _real_or_complex("eq", np.equal, None, None, kinds=ANY_KIND, result=BOOL)
ne = _real_or_complex("ne", np.not_equal, None, None, kinds=ANY_KIND, result=BOOL)
lt = elementwise_primitive("lt", np.less, None, None, kinds=ANY_KIND, result=BOOL)
le = elementwise_primitive("le", np.less_equal, None, None, kinds=ANY_KIND, result=BOOL)
and_ = elementwise_primitive("and", np.bitwise_and, None, None, kinds=BITS)
or_ = elementwise_primitive("or", np.bitwise_or, None, None, kinds=BITS)
xor = elementwise_primitive("xor", np.bitwise_xor, None, None, kinds=BITS)
not_ = elementwise_primitive("not", np.invert, None, kinds=BITS)

# A count that is negative, or the width or more, shifts all bits out. `shift_right` keeps the sign.
shift_left = elementwise_primitive("shift_left", np.left_shift, None, None, kinds=INTEGERS)
shift_right = elementwise_primitive("shift_right", np.right_shift, None, None, kinds=INTEGERS)

# The identity on a flag that is seldom true: see `program/rare_paths.py`.
rarely = elementwise_primitive(
    "rarely",
    lambda flag: flag,
    None,
    kinds=BITS,
    decomposition=lambda flag: flag,
    samples=[sample(np.array([True, False]))],
)


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    if condition.dtype != BOOL:
        raise TypeError(f"the condition must be bool, not {condition.dtype.name}")
    return TensorType(common_dtype(x, y), broadcast_shapes(condition.shape, x.shape, y.shape))


where: Primitive = Primitive(
    "where",
    _where_type,
    numpy_where,
    vjp=[
        None,
        lambda grad, _, condition, _x, _y: where(condition, grad, 0),
        lambda grad, _, condition, _x, _y: where(condition, 0, grad),
    ],
    elementwise=True,
    linear=JOINTLY,
    takes_complex=True,
    samples=[sample(np.array([True, False, True]), (2, 3), (2, 1))],
)


# A `where` whose unselected side takes no part in any derivative: see `program/masking`. Masks
# have a cost, so VJP rules and activations such as relu use the plain `where`.
select: Primitive = replace(
    where,
    name="select",
    vjp=[
        None,
        lambda grad, _, condition, _x, _y: select(condition, grad, 0),
        lambda grad, _, condition, _x, _y: select(condition, 0, grad),
    ],
    decomposition=where,
)


def _cast_type(x: TensorType, *, dtype: np.dtype) -> TensorType:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise TypeError(
            f"a {x.dtype} tensor would lose its imaginary part as {dtype}: "
            "use real(), imag(), abs() or as_real()"
        )
    return TensorType(dtype, x.shape)


def _cast(x: Array, *, dtype: np.dtype) -> Array:
    if x.dtype.kind == "f" and dtype.kind == "u":
        x = x.astype(np.int32)  # or else a negative number wraps on x86-64, and gives 0 on aarch64
    return x.astype(dtype, copy=False)


def _cast_vjp(grad: Operand, _: Operand, x_type: Operand, dtype: np.dtype) -> Operand:
    is_widened = dtype.kind == "c" and x_type.dtype.kind != "c"
    return cast(PRIMITIVES["real"](grad) if is_widened else grad, dtype=x_type.dtype)


cast: Primitive = Primitive(
    "cast",
    _cast_type,
    _cast,
    vjp=[_cast_vjp],
    elementwise=True,
    takes_complex=True,
    linear=JOINTLY,
    samples=[
        sample((2, 3), dtype=INT64),
        sample((2, 3), dtype=FLOAT32),
        sample(_INTEGER_SAMPLES[0], dtype=FLOAT32),
    ],
)

# The identity, through which no gradient flows.
detach = _real_or_complex("detach", lambda x: x, None, kinds=ANY_KIND, linear=[0])

# The identity. A gradient with respect to the copy counts its uses, not the original's.
copy = _real_or_complex("copy", lambda x: x, lambda grad, *_: grad, kinds=ANY_KIND, linear=[0])
