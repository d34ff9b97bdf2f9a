"""The native form of each elementwise primitive, for scalars and vectors of any width."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import (
    arithmetic,
    bessel,
    error_function,
    exponential,
    gamma,
    hyperbolic,
    logarithm,
    trigonometric,
)
from dy2stat.executor.native.math.arithmetic import Fault
from dy2stat.program.primitive import Primitive, merge_sizes

Rule = Callable[..., Numeric]  # (function, *operands, **attrs)

_DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"}


def supports(primitive: Primitive, dtypes: Iterable[np.dtype | str]) -> bool:
    """Whether `emit_elementwise` can emit `primitive` on operands and results of `dtypes`."""
    known = primitive.name in _RULES or primitive.name in _FAULTING_RULES
    if not known and primitive.native is None:
        return False
    return all(map(_has_dtype, dtypes))


@cache
def _has_dtype(dtype: np.dtype | str) -> bool:
    return np.dtype(dtype).name in _DTYPES  # numpy builds the name anew each time


def emit_elementwise(
    f: Function,
    primitive: Primitive,
    attrs: Mapping[str, Any],
    operands: Sequence[Numeric],
    fault: Fault,
) -> Numeric:
    """Emit `primitive`. Scalars among the operands are widened to the lanes of the others."""
    lanes = max(operand.lanes for operand in operands)
    operands, attrs = merge_sizes([operand.splat(lanes) for operand in operands], dict(attrs))
    if primitive.name in _FAULTING_RULES:
        return _FAULTING_RULES[primitive.name](f, *operands, fault=fault, **attrs)
    rule = primitive.native or _RULES[primitive.name]
    return rule(f, *operands, **attrs)


def _plain(operation: Callable[..., Numeric]) -> Rule:
    return lambda f, *operands: operation(*operands)


def _rounding(intrinsic: str) -> Rule:
    return lambda f, x: f.intrinsic(intrinsic, x) if x.dtype.kind == "f" else x


def _pow(f: Function, x: Numeric, y: Numeric, fault: Fault) -> Numeric:
    if x.dtype.kind == "f":
        return logarithm.power(f, x, y)
    return arithmetic.integer_power(f, x, y, fault)


_RULES: dict[str, Rule] = {
    "add": _plain(operator.add),
    "sub": _plain(operator.sub),
    "mul": _plain(operator.mul),
    "div": _plain(operator.truediv),
    "neg": _plain(operator.neg),
    "abs": _plain(abs),
    "sign": arithmetic.sign,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "integer_pow": lambda f, x, exponent: arithmetic.constant_power(x, exponent),
    "floor": _rounding("floor"),
    "ceil": _rounding("ceil"),
    "round": _rounding("roundeven"),
    "sqrt": lambda f, x: f.intrinsic("sqrt", x),
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "softplus": logarithm.softplus,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "erfinv": error_function.erfinv,
    "lgamma": gamma.lgamma,
    "polygamma": gamma.polygamma,
    "bessel_i": bessel.bessel_i,
    "bessel_ie": bessel.bessel_ie,
    "eq": _plain(operator.eq),
    "ne": _plain(operator.ne),
    "lt": _plain(operator.lt),
    "le": _plain(operator.le),
    "and": _plain(operator.and_),
    "or": _plain(operator.or_),
    "xor": _plain(operator.xor),
    "not": _plain(operator.invert),
    "shift_left": arithmetic.shift_left,
    "shift_right": arithmetic.shift_right,
    "copy": lambda f, x: x,
    "detach": lambda f, x: x,
    "where": Function.select,
    "cast": lambda f, x, dtype: x.cast(dtype),
}

_FAULTING_RULES: dict[str, Rule] = {
    "floor_div": lambda f, x, y, fault: arithmetic.floor_divmod(f, x, y, fault)[0],
    "mod": lambda f, x, y, fault: arithmetic.floor_divmod(f, x, y, fault)[1],
    "pow": _pow,
    "wrap_index": arithmetic.wrap_index,
}
