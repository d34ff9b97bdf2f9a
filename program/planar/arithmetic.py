"""Complex arithmetic and functions, in real primitives.

As in the numpy kernels, a zero has no sign: on a branch cut, it counts as positive.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from dy2stat.program import primitives as prim
from dy2stat.program.blocks import is_zero
from dy2stat.program.ir import Value
from dy2stat.program.primitive import Primitive
from dy2stat.program.regions import zeros_like


@dataclass(frozen=True)
class Parts:
    """A complex value as two real ones of the same shape."""

    re: Value
    im: Value

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Parts") -> "Parts":
        return Parts(self.re - other.re, self.im - other.im)

    def __mul__(self, other: "Parts") -> "Parts":
        return _product(prim.mul, self, other)

    def conj(self) -> "Parts":
        return Parts(self.re, -self.im)

    def swapped(self) -> "Parts":
        """i conj(z). It turns each circular function into its hyperbolic one, and back."""
        return Parts(self.im, self.re)


def of_real(x: Value) -> Parts:
    return Parts(x, zeros_like(x))


def _product(multiply: Primitive, a: Parts, b: Parts, **attrs: Any) -> Parts:
    """A factor that is known to be real or imaginary takes two multiplications, not four."""

    def times(x: Value, y: Value) -> Value:
        """A sign goes outside, so that conjugating the operand of a matmul costs no pass."""
        if negation := x.made_by(prim.neg):
            return -times(negation.operands[0], y)
        if negation := y.made_by(prim.neg):
            return -times(x, negation.operands[0])
        return multiply(x, y, **attrs)

    if is_zero(a.im):
        if is_zero(b.re):
            return of_real(times(a.re, b.im)).swapped()
        return Parts(times(a.re, b.re), times(a.re, b.im))
    if is_zero(b.im):
        if is_zero(a.re):
            return of_real(times(a.im, b.re)).swapped()
        return Parts(times(a.re, b.re), times(a.im, b.re))
    if is_zero(a.re):
        return Parts(-times(a.im, b.im), times(a.im, b.re))
    if is_zero(b.re):
        return Parts(-times(a.im, b.im), times(a.re, b.im))
    return Parts(times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re))


def _divide(a: Parts, b: Parts) -> Parts:
    """Smith's method, in which the square of `b` cannot overflow."""
    if is_zero(b.im):
        return Parts(a.re / b.re, a.im / b.re)
    is_steep = prim.abs_(b.re) < prim.abs_(b.im)
    long, short = prim.where(is_steep, b.im, b.re), prim.where(is_steep, b.re, b.im)
    ratio = prim.where(prim.eq(short, 0), 0, short / long)
    scaled = a * Parts(prim.where(is_steep, ratio, 1), -prim.where(is_steep, 1, ratio))
    size = long + short * ratio
    return Parts(scaled.re / size, scaled.im / size)


def _integer_pow(z: Parts, exponent: int) -> Parts:
    if exponent <= 0:
        one = of_real(zeros_like(z.re) + 1)
        return _divide(one, _integer_pow(z, -exponent)) if exponent else one
    if exponent == 1:
        return z
    half = _integer_pow(z, exponent // 2)
    return half * half * z if exponent % 2 else half * half


def _is_origin(z: Parts) -> Value:
    return prim.eq(z.re, 0) & prim.eq(z.im, 0)


def _pow(z: Parts, w: Parts) -> Parts:
    power, at_origin = _exp(w * _log(z)), _is_origin(z)
    limit = prim.where(_is_origin(w) | (w.re > 0), 0, zeros_like(w.re) + math.nan)
    re = prim.where(at_origin, prim.where(_is_origin(w), 1, limit), power.re)
    return Parts(re, prim.where(at_origin, limit, power.im))


def _exp(z: Parts) -> Parts:
    size = prim.exp(z.re)
    return Parts(size * prim.cos(z.im), prim.where(prim.eq(z.im, 0), 0, size * prim.sin(z.im)))


def _expm1(z: Parts) -> Parts:
    half = prim.sin(0.5 * z.im)
    return Parts(prim.expm1(z.re) * prim.cos(z.im) - 2 * (half * half), _exp(z).im)


def _modulus(z: Parts) -> Value:
    x, y = prim.abs_(z.re), prim.abs_(z.im)
    long, short = prim.maximum(x, y), prim.minimum(x, y)
    ratio = prim.where(prim.eq(long, short), 1, short / long)
    return long * prim.sqrt(1 + ratio * ratio)


def _angle(z: Parts) -> Value:
    return prim.atan2(*[prim.where(prim.eq(part, 0), 0, part) for part in (z.im, z.re)])


def _log(z: Parts) -> Parts:
    return Parts(prim.log(_modulus(z)), _angle(z))


def _log1p(z: Parts) -> Parts:
    far = _log(Parts(1 + z.re, z.im))
    near = 0.5 * prim.log1p(z.re * (2 + z.re) + z.im * z.im)
    return Parts(prim.where(prim.abs_(z.re) + prim.abs_(z.im) < 0.5, near, far.re), far.im)


def _sqrt(z: Parts) -> Parts:
    long = prim.sqrt(0.5 * prim.abs_(z.re) + 0.5 * _modulus(z))
    short = prim.where(prim.eq(long, 0), 0, 0.5 * prim.abs_(z.im) / long)
    re, im = prim.where(z.re < 0, short, long), prim.where(z.re < 0, long, short)
    return Parts(re, prim.where(z.im < 0, -im, im))


def _sin(z: Parts) -> Parts:
    return Parts(prim.sin(z.re) * prim.cosh(z.im), prim.cos(z.re) * prim.sinh(z.im))


def _cos(z: Parts) -> Parts:
    return Parts(prim.cos(z.re) * prim.cosh(z.im), -(prim.sin(z.re) * prim.sinh(z.im)))


def _tanh(z: Parts) -> Parts:
    """The addition theorem. Its terms stay finite where sinh and cosh would not."""
    a, b, cosh = prim.tanh(z.re), prim.tan(z.im), prim.cosh(z.re)
    size = 1 + (a * b) * (a * b)
    return Parts(a * (1 + b * b) / size, b / (cosh * cosh) / size)


# The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions".


def _roots(z: Parts) -> tuple[Parts, Parts]:
    """sqrt(1 - z) and sqrt(1 + z)."""
    return _sqrt(Parts(1 - z.re, z.im)).conj(), _sqrt(Parts(1 + z.re, z.im))


def _asin(z: Parts) -> Parts:
    a, b = _roots(z)
    return Parts(prim.atan2(z.re, (a * b).re), prim.asinh((a.conj() * b).im))


def _acos(z: Parts) -> Parts:
    a, b = _roots(z)
    return Parts(2 * prim.atan2(a.re, b.re), prim.asinh((a * b.conj()).im))


def _acosh(z: Parts) -> Parts:
    a, b = _sqrt(Parts(z.re - 1, z.im)), _sqrt(Parts(z.re + 1, z.im))
    return Parts(prim.asinh((a.conj() * b).re), 2 * prim.atan2(a.im, b.re))


def _atanh(z: Parts) -> Parts:
    twice = _log1p(z) - _log1p(Parts(-z.re, z.im)).conj()
    return Parts(0.5 * twice.re, 0.5 * twice.im)


def _swapping(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    return lambda z: function(z.swapped()).swapped()


# For each primitive that mixes the parts: the op on `Parts`, with its attrs.
FORMULAS: dict[Primitive, Callable[..., Parts | Value]] = {
    prim.real: lambda z: z.re,
    prim.imag: lambda z: z.im,
    prim.conj: Parts.conj,
    prim.eq: lambda a, b: prim.eq(a.re, b.re) & prim.eq(a.im, b.im),
    prim.ne: lambda a, b: prim.ne(a.re, b.re) | prim.ne(a.im, b.im),
    prim.mul: Parts.__mul__,
    prim.matmul: partial(_product, prim.matmul),
    prim.div: _divide,
    prim.integer_pow: _integer_pow,
    prim.pow_: _pow,
    prim.exp: _exp,
    prim.expm1: _expm1,
    prim.log: _log,
    prim.log1p: _log1p,
    prim.sqrt: _sqrt,
    prim.sin: _sin,
    prim.cos: _cos,
    prim.tan: _swapping(_tanh),
    prim.sinh: _swapping(_sin),
    prim.cosh: lambda z: _cos(z.swapped()).conj(),
    prim.tanh: _tanh,
    prim.asin: _asin,
    prim.acos: _acos,
    prim.atan: _swapping(_atanh),
    prim.asinh: _swapping(_asin),
    prim.acosh: _acosh,
    prim.atanh: _atanh,
}
