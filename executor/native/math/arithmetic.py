"""Arithmetic whose numpy meaning differs from the processor's instruction."""

from collections.abc import Callable

from dy2stat.executor.native.llvm import Function, Numeric

# A fault hook takes the lanes that failed, and the error that eager mode raises for them.
# The code carries on with a harmless value, so the hook may just record the fault.
Fault = Callable[[Numeric, type[Exception]], None]


def maximum(f: Function, x: Numeric, y: Numeric) -> Numeric:
    larger = f.maximum(x, y)
    return f.select(y != y, y, larger) if x.dtype.kind == "f" else larger


def minimum(f: Function, x: Numeric, y: Numeric) -> Numeric:
    smaller = f.minimum(x, y)
    return f.select(y != y, y, smaller) if x.dtype.kind == "f" else smaller


def sign(f: Function, x: Numeric) -> Numeric:
    return f.select(x > 0, 1, f.select(x < 0, -1, abs(x)))


def shift_left(f: Function, x: Numeric, count: Numeric) -> Numeric:
    return f.select(_is_within_width(count), x << count, 0)


def shift_right(f: Function, x: Numeric, count: Numeric) -> Numeric:
    fill = x >> (8 * x.dtype.itemsize - 1) if x.dtype.kind == "i" else 0
    return f.select(_is_within_width(count), x >> count, fill)


def _is_within_width(count: Numeric) -> Numeric:
    """LLVM leaves the result of any other shift undefined."""
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


def floor_divmod(f: Function, x: Numeric, y: Numeric, fault: Fault) -> tuple[Numeric, Numeric]:
    """Python's divmod: the remainder takes the sign of the divisor."""
    if x.dtype.kind == "f":
        return _float_divmod(f, x, y)
    fault(y == 0, ZeroDivisionError)
    if x.dtype.kind == "u":
        y = f.maximum(y, 1)
        return x // y, x % y
    # The processor traps on a zero divisor, and on the most negative integer divided by -1.
    divisor = f.select((y == 0) | (y == -1), 1, y)
    quotient, remainder = f.select(y == -1, -x, x // divisor), x % divisor
    overshot = _overshot(remainder, y)
    return quotient - overshot.cast(x.dtype), f.select(overshot, remainder + y, remainder)


def _float_divmod(f: Function, x: Numeric, y: Numeric) -> tuple[Numeric, Numeric]:
    with f.exact():
        remainder = x % y
        overshot = _overshot(remainder, y)
        nearly_whole = (x - remainder) / y - overshot.cast(x.dtype)
        quotient = f.intrinsic("floor", nearly_whole)
        quotient += (nearly_whole - quotient > 0.5).cast(x.dtype)
        quotient = f.select(y == 0, x / y, f.intrinsic("copysign", quotient, x / y))
        return quotient, f.intrinsic("copysign", f.select(overshot, remainder + y, remainder), y)


def _overshot(remainder: Numeric, divisor: Numeric) -> Numeric:
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


def constant_power(x: Numeric, exponent: int) -> Numeric:
    if exponent < 0:
        return constant_power(1 / x, -exponent)
    if exponent < 2:
        return x if exponent else x.like(1)
    even_part = constant_power(x * x, exponent // 2)
    return even_part * x if exponent % 2 else even_part


def integer_power(f: Function, x: Numeric, y: Numeric, fault: Fault) -> Numeric:
    fault(y < 0, ValueError)
    with f.while_([x.like(1), x, f.maximum(y, 0)]) as loop:
        result, square, exponent = loop.carried
        loop.proceed_if((exponent != 0).reduce("or"))
        result = f.select(exponent & 1 == 1, result * square, result)
        loop.next(result, square * square, exponent >> 1)
    return loop.results[0]


def wrap_index(f: Function, index: Numeric, sizes: tuple[Numeric | int], fault: Fault) -> Numeric:
    """Count a negative index from the end. One that is out of range becomes zero."""
    wide = index.cast("int64")
    wrapped = f.select(wide < 0, wide + sizes[0], wide)
    outside = (wrapped < 0) | (wrapped >= sizes[0])
    fault(outside, IndexError)
    return f.select(outside, 0, wrapped).cast(index.dtype)
