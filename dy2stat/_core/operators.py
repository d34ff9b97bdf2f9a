"""Python's arithmetic, comparison and logic operators on tensors and on traced numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dy2stat._core.counters import extremes
from dy2stat._core.dispatch import bind, is_eager_float, named, run_unary
from dy2stat._core.promotion import convert, is_number, number_dtype, promote
from dy2stat._core.shortcuts import shortcut_binary
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._core.traced import TracedNumber
from dy2stat.program import primitives as prim
from dy2stat.program.ir import current_builder
from dy2stat.program.primitive import Primitive
from dy2stat.program.types import BOOL, DIFFERENTIABLE, FLOAT64, INT64, type_of

Binary = Callable[[Any, Any], Tensor]

_LARGEST_INTEGER_POWER = 2**31
_ON_BOOLS = {
    prim.add: prim.or_,
    prim.mul: prim.and_,
    prim.maximum: prim.or_,
    prim.minimum: prim.and_,
}
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    name: getattr(int, f"__{name}__") for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_NO_ATTRS: dict[str, Any] = {}


def binary(primitive: Primitive, x: Any, y: Any, floating: bool = False) -> Tensor:
    """An elementwise op on two tensors, arrays or numbers, promoted to one dtype."""
    result = shortcut_binary(primitive, x, y)
    if result is not None:
        return result
    x, y = promote(x, y, floating=floating)
    if x.dtype == BOOL:
        primitive = _ON_BOOLS.get(primitive, primitive)
    if state.trace is None:  # numpy would accept more dtypes than a program does
        check_operands(primitive, x, y)
    return bind(primitive, (x, y), _NO_ATTRS)


def check_operands(primitive: Primitive, *operands: Tensor) -> None:
    try:
        primitive.infer(*[type_of(x._data) for x in operands])
    except (TypeError, ValueError) as error:
        raise named(error) from None


def power(x: Any, y: Any) -> Tensor:
    """`x ** y`. A whole-number exponent has finite derivatives at 0 to every order."""
    if type(y) is int and abs(y) < _LARGEST_INTEGER_POWER and is_eager_float(x):
        return run_unary(prim.integer_pow, x, {"exponent": y})
    is_known = is_number(y) and not isinstance(y, Tensor | complex | np.complexfloating)
    if is_known and abs(y) < _LARGEST_INTEGER_POWER and y == int(y):
        if type(x) is not Tensor or x.dtype.kind != "f":
            x, _ = promote(x, int(y) if isinstance(y, bool) else y, floating=y < 0)
        return bind(prim.integer_pow, (x,), {"exponent": int(y)})
    x, y = promote(x, y)
    if x.dtype.kind in DIFFERENTIABLE:
        return bind(prim.pow_, (x, y), _NO_ATTRS)
    return _integer_power(x, y)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, which stays exact where a float would round. A negative exponent truncates."""
    result = prim.where(
        prim.and_(exponent < 0, prim.ne(prim.abs_(base), 1)), convert(0, base.dtype), 1
    )
    exponent = prim.abs_(exponent)
    for _ in range(6):  # beyond 2 ** 63, only bases of size 0 and 1 do not overflow
        result = prim.where(prim.eq(prim.and_(exponent, 1), 1), result * base, result)
        base, exponent = base * base, exponent // 2
    final: Tensor = prim.where(exponent > 0, result * base, result)
    return final


def _as_python_would(compute: Binary, x: Any, y: Any, name: str) -> Tensor | bool:
    """An operator between numbers gives a number, in Python's 64 bits."""
    if name in _COMPARISONS and (span := extremes(x, y)) is not None:
        low, high = span
        answers = {_COMPARISONS[name](gap, 0) for gap in (low, min(max(low, 0), high), high)}
        if len(answers) == 1:  # The same on every trip.
            return answers.pop()
    dtype = np.result_type(number_dtype(x), number_dtype(y))
    if dtype.kind != "c" and (name == "truediv" or (name == "pow" and _looks_negative(y))):
        dtype = FLOAT64
    elif dtype == BOOL and name not in ("and", "or", "xor"):
        dtype = INT64
    if name in ("truediv", "floordiv", "mod") and (isinstance(y, Tensor) or y == 0):
        assert state.trace is not None
        state.trace.raise_if(prim.eq(convert(y, dtype), 0), ZeroDivisionError("division by zero"))
    if dtype == INT64 and name in ("lshift", "rshift"):
        _check_shift(convert(x, dtype), convert(y, dtype), is_left=name == "lshift")
    if dtype == INT64 and _may_overflow(name, x, y):
        _check_overflow(compute(convert(x, FLOAT64), convert(y, FLOAT64)))
    if name == "pow" and dtype.kind != "c":
        _check_power(convert(x, dtype), y)
    exponent_is_known = name == "pow" and not isinstance(y, Tensor)
    result = compute(convert(x, dtype), y if exponent_is_known else convert(y, dtype))
    return as_number(_rounded(result) if name in ("mul", "pow") and dtype == FLOAT64 else result)


def _rounded(product: Tensor) -> Tensor:
    """Native code would fuse it into a sum unrounded, and so could flip `0.1 * t + a == b`."""
    same: Tensor = prim.maximum(product, -np.inf)
    return same


def _looks_negative(exponent: Any) -> bool:
    """Python makes a float of `2 ** -k`, and a program has to choose its type beforehand."""
    if isinstance(exponent, TracedNumber):
        return exponent._symbol.value.made_by(prim.neg) is not None
    return bool(exponent < 0)


def _check_power(base: Tensor, exponent: Any) -> None:
    """Raise where Python would, and where it would give a number of another kind."""
    trace = state.trace
    assert trace is not None
    is_known = not isinstance(exponent, Tensor)
    power = convert(exponent, base.dtype)
    if base.dtype == INT64:
        if not is_known:
            reason = "a compiled int cannot be raised to a negative power; make the base a float"
            trace.raise_if(power < 0, ValueError(reason))
        return
    if not is_known or exponent < 0:
        error = ZeroDivisionError("zero cannot be raised to a negative power")
        trace.raise_if(prim.and_(prim.eq(base, 0), power < 0), error)
    if number_dtype(exponent).kind == "f" and not (is_known and exponent % 1 == 0):
        is_complex = prim.and_(base < 0, prim.floor(power) < power)
        trace.raise_if(is_complex, ValueError("a negative number has no real fractional power"))


def _check_shift(x: Tensor, count: Tensor, is_left: bool) -> None:
    assert state.trace is not None
    state.trace.raise_if(count < 0, ValueError("negative shift count"))
    if is_left:
        _check_overflow(convert(x, FLOAT64) * 2.0 ** convert(prim.minimum(count, 64), FLOAT64))


def _may_overflow(name: str, x: Any, y: Any) -> bool:
    """A product in a loop, such as a factorial, soon outgrows 64 bits. One of sizes does not."""
    if name == "mul" and (first := extremes(x)) and (second := extremes(y)):
        return max(map(abs, first)) * max(map(abs, second)) >= 2**63
    is_large = any(isinstance(n, int) and abs(n) >= 2**31 for n in (x, y))
    return name == "pow" or (name == "mul" and (is_large or current_builder().parent is not None))


def _check_overflow(estimate: Tensor) -> None:
    assert state.trace is not None
    error = OverflowError("a compiled int has 64 bits, and this needs more; start from a float")
    state.trace.raise_if(prim.abs_(estimate) >= 2.0**63, error)


def as_number(scalar: Any) -> TracedNumber:
    return TracedNumber(scalar._symbol)


def _define(name: str, how: Primitive | Binary, reflects: bool = True) -> None:
    primitive = how if isinstance(how, Primitive) else None
    compute = partial(binary, how, floating=how is prim.div) if isinstance(how, Primitive) else how

    def operator(x: Any, y: Any) -> Any:
        if primitive and (result := shortcut_binary(primitive, x, y)) is not None:
            return result
        if not (isinstance(x, _OPERANDS) and isinstance(y, _OPERANDS)):
            return NotImplemented
        if type(x) is TracedNumber or type(y) is TracedNumber:
            if state.trace is not None and is_number(x) and is_number(y):
                return _as_python_would(compute, x, y, name)
            if isinstance(x, list | tuple) or isinstance(y, list | tuple):
                return NotImplemented  # `[0] * n` repeats the list.
        return compute(x, y)

    def reflected(y: Any, x: Any) -> Any:
        return operator(x, y)

    for function in (operator, reflected):  # for error messages and profiles
        function.__code__ = function.__code__.replace(co_name=f"__{name}__")
    tensor_method(operator, f"__{name}__")
    if reflects:
        tensor_method(reflected, f"__r{name}__")


_OPERANDS = (Tensor, float, int, complex, np.ndarray, np.number, np.bool_, list, tuple)

for _name, _primitive in {
    "add": prim.add,
    "sub": prim.sub,
    "mul": prim.mul,
    "truediv": prim.div,
    "floordiv": prim.floor_div,
    "mod": prim.mod,
    "and": prim.and_,
    "or": prim.or_,
    "xor": prim.xor,
    "lshift": prim.shift_left,
    "rshift": prim.shift_right,
}.items():
    _define(_name, _primitive)
for _primitive in (prim.eq, prim.ne, prim.lt, prim.le):
    _define(_primitive.name, _primitive, reflects=False)
_define("gt", lambda x, y: binary(prim.lt, y, x), reflects=False)
_define("ge", lambda x, y: binary(prim.le, y, x), reflects=False)
_define("pow", power)


def _modulus(z: Tensor) -> Tensor:
    """`abs(z)`, with the derivatives of a norm at 0. It is a copy, which the user may write to."""
    return bind(prim.copy, prim.norm(prim.real(z), prim.imag(z), axes=())[:1], _NO_ATTRS)


def _define_unary(name: str, primitive: Primitive) -> None:
    def operator(x: Tensor) -> Tensor:
        if primitive is not prim.not_ and is_eager_float(x):
            return run_unary(primitive, x, _NO_ATTRS)
        if primitive is prim.abs_ and x.dtype.kind == "c":
            return as_number(_modulus(x)) if type(x) is TracedNumber else _modulus(x)
        if type(x) is TracedNumber:
            return as_number(primitive(convert(x, np.result_type(x.dtype, INT64))))
        if state.trace is None:
            check_operands(primitive, x)
        return bind(primitive, (x,), _NO_ATTRS)

    operator.__code__ = operator.__code__.replace(co_name=f"__{name}__")
    tensor_method(operator, f"__{name}__")


_define_unary("neg", prim.neg)
_define_unary("abs", prim.abs_)
_define_unary("invert", prim.not_)
tensor_method(lambda x: x, "__pos__")
