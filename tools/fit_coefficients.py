"""Derives executor/native/math/coefficients.py: `python tools/fit_coefficients.py`.

Each table is a near-minimax fit of the relative error that it causes in its function's result:
least squares on Chebyshev nodes, reweighted by Lawson's rule. A rational fit is made linear by
dividing by the last round's denominator. The coefficients are then rounded one at a time, and the
rest are fitted again after each, so that they make up for the rounding.
"""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 100

GOAL = Path(__file__).parents[1] / "executor/native/math/coefficients.py"
NODES_PER_UNKNOWN = 8
ROUNDS = 20

Real = mp.mpf
# For a value of the table's variable: what the fit should give, and the error in that which
# would change the function's result by all of its size.
Target = Callable[[Real], tuple[Real, Real]]


class Form(NamedTuple):
    """The variable's interval, and the counts of coefficients. A polynomial has none `below`."""

    low: float
    high: float
    above: int
    below: int = 0


TABLES: list[tuple[str, Target, dict[str, Form]]] = []


def table(**forms: Form) -> Callable[[Target], Target]:
    """Declare a table, by dtype. The function's name and docstring become its name and comment."""

    def register(target: Target) -> Target:
        TABLES.append((target.__name__.upper(), target, forms))
        return target

    return register


# exp, log and their relatives

_HALF_LN2, _LARGEST_S = float(mp.ln2 / 2), float(3 - 2 * mp.sqrt(2))


@table(float32=Form(-_HALF_LN2, _HALF_LN2, 5), float64=Form(-_HALF_LN2, _HALF_LN2, 11))
def exp(r: Real) -> tuple[Real, Real]:
    """exp(r) = 1 + r + r^2 P(r), for |r| <= ln(2) / 2"""
    return (mp.expm1(r) - r) / r**2, mp.expm1(r) / r**2


@table(float32=Form(0, _HALF_LN2**2 / 4, 2), float64=Form(0, _HALF_LN2**2 / 4, 6))
def tanh(square: Real) -> tuple[Real, Real]:
    """tanh(r) = r + r^3 P(r^2), for |r| <= ln(2) / 4"""
    return _odd_series(mp.tanh, square, [1])


@table(float32=Form(0, _LARGEST_S**2, 3), float64=Form(0, _LARGEST_S**2, 7))
def log(square: Real) -> tuple[Real, Real]:
    """log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2), for |s| <= 3 - 2 sqrt(2)"""
    return _odd_series(lambda s: 2 * mp.atanh(s), square, [2])


@table(float64=Form(0, _LARGEST_S**2, 7))
def log_tail(square: Real) -> tuple[Real, Real]:
    """log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2), to the 63 bits that pow needs"""
    return _odd_series(lambda s: 2 * mp.atanh(s), square, [2, mp.mpf(2) / 3])


@table(float32=Form(0, np.pi**2 / 16, 3), float64=Form(0, np.pi**2 / 16, 6))
def sin(square: Real) -> tuple[Real, Real]:
    """sin(r) = r + r^3 P(r^2), for |r| <= pi / 4"""
    return _odd_series(mp.sin, square, [1])


@table(float32=Form(0, np.pi**2 / 16, 4), float64=Form(0, np.pi**2 / 16, 7))
def cos(square: Real) -> tuple[Real, Real]:
    """cos(r) = 1 + r^2 P(r^2), for |r| <= pi / 4"""
    return _odd_series(lambda r: r * mp.cos(r), square, [1])


@table(float32=Form(0, 1, 8), float64=Form(0, 1, 20))
def atan(square: Real) -> tuple[Real, Real]:
    """atan(r) = r + r^3 P(r^2), for |r| <= 1"""
    return _odd_series(mp.atan, square, [1])


def _odd_series(
    function: Callable[[Real], Real], square: Real, leading: Sequence[Real]
) -> tuple[Real, Real]:
    """The target for what is left of an odd function after the `leading` terms of its series."""
    x = mp.sqrt(square)
    whole, power = function(x), x * square ** len(leading)
    return (whole - x * _polynomial(leading, square)) / power, whole / power


# The error function


@table(float32=Form(0, 1, 7), float64=Form(0, 1, 12))
def erf_small(square: Real) -> tuple[Real, Real]:
    """erf(x) = x + x P(x^2), for |x| <= 1"""
    ratio = mp.erf(mp.sqrt(square)) / mp.sqrt(square)
    return ratio - 1, ratio


@table(float32=Form(0, 3, 7), float64=Form(0, 5, 18))
def erf_large(t: Real) -> tuple[Real, Real]:
    """erf(x) = 1 - exp(P(x - 1)), from 1 to where it rounds to 1 (4 and 6)"""
    return mp.log(mp.erfc(t + 1)), mp.erf(t + 1) / mp.erfc(t + 1)


@table(float32=Form(0, 10.5, 5, 5), float64=Form(0, 27.5, 10, 10))
def erfc(x: Real) -> tuple[Real, Real]:
    """erfc(x) = exp(-x^2) / (1 + x (7/4 + R(x))), from 0 to where it underflows"""
    divisor = mp.exp(-(x**2)) / mp.erfc(x)
    return (divisor - 1) / x - 1.75, divisor / x


@table(float32=Form(-3.125, 3.125, 11), float64=Form(-3.125, 3.125, 25))
def erfinv_centre(t: Real) -> tuple[Real, Real]:
    """erfinv(x) = x P(w - 25/8), where w = -log(1 - x^2) <= 25/4"""
    return _erfinv_ratio(t + 3.125)


@table(float32=Form(0, 1.5, 7, 2), float64=Form(0, 3.51, 12, 12))
def erfinv_tail(t: Real) -> tuple[Real, Real]:
    """erfinv(x) = x (sqrt(w) + R(sqrt(w) - 5/2)), for larger w"""
    ratio, scale = _erfinv_ratio((t + 2.5) ** 2)
    return ratio - (t + 2.5), scale


def _erfinv_ratio(w: Real) -> tuple[Real, Real]:
    x = mp.sqrt(-mp.expm1(-w))
    ratio = mp.erfinv(x) / x
    return ratio, ratio


# The gamma function


@table(float32=Form(0, 3, 5, 4), float64=Form(0, 3, 9, 8))
def lgamma_small(y: Real) -> tuple[Real, Real]:
    """lgamma(1 + y) = y (y - 1) (3/8 + R(y)), for 0 <= y <= 3"""
    ratio = mp.loggamma(1 + y) / (y * (y - 1))
    return ratio - 0.375, ratio


@table(float32=Form(0, 1 / 16, 2), float64=Form(0, 1 / 16, 8))
def lgamma_large(square: Real) -> tuple[Real, Real]:
    """lgamma(x) = (x - 1/2) (log(x) - 1) + (log(2 pi) - 1) / 2 + P(1 / x^2) / x, for x >= 4"""
    x = 1 / mp.sqrt(square)
    whole = mp.loggamma(x)
    return (whole - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x, whole * x


_DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


@table(float32=Form(0, 4, 5, 5), float64=Form(0, 4, 9, 8))
def digamma_small(x: Real) -> tuple[Real, Real]:
    """digamma(x) = (x - root) (3/4 + R(x)) / x, for 0 <= x <= 4"""
    ratio = mp.digamma(x) * x / (x - _DIGAMMA_ROOT)
    return ratio - 0.75, ratio


@table(float32=Form(0, 1 / 16, 3), float64=Form(0, 1 / 16, 8))
def digamma_large(square: Real) -> tuple[Real, Real]:
    """digamma(x) = log(x) - 1 / (2 x) + P(1 / x^2) / x^2, for x >= 4"""
    x = 1 / mp.sqrt(square)
    whole = mp.digamma(x)
    return (whole - mp.log(x) + 0.5 / x) / square, whole / square


# Bessel functions


@table(float32=Form(0, 64, 9), float64=Form(0, 64, 15))
def i0_small(square: Real) -> tuple[Real, Real]:
    """I0(x) = 1 + x^2 P(x^2), for |x| <= 8"""
    return _odd_series(lambda x: x * mp.besseli(0, x), square, [1])


@table(float32=Form(0, 64, 9), float64=Form(0, 64, 14))
def i1_small(square: Real) -> tuple[Real, Real]:
    """I1(x) = x (1/2 + x^2 P(x^2)), for |x| <= 8"""
    return _odd_series(lambda x: mp.besseli(1, x), square, [0.5])


@table(float32=Form(-1, 1, 6), float64=Form(-1, 1, 23))
def i0_large(t: Real) -> tuple[Real, Real]:
    """I0(x) = exp(x) P(16 / x - 1) / sqrt(x), for x >= 8"""
    return _bessel_envelope(0, 16 / (t + 1))


@table(float32=Form(-1, 1, 6), float64=Form(-1, 1, 23))
def i1_large(t: Real) -> tuple[Real, Real]:
    """I1(x) = exp(x) P(16 / x - 1) / sqrt(x), for x >= 8"""
    return _bessel_envelope(1, 16 / (t + 1))


def _bessel_envelope(order: int, x: Real) -> tuple[Real, Real]:
    envelope = mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)
    return envelope, envelope


# Fitting


def _polynomial(coefficients: Sequence[Real], x: Real) -> Real:
    return mp.fdot(coefficients, [x**power for power in range(len(coefficients))])


class Fit:
    """The unknowns are the numerator's coefficients, then the denominator's after its leading 1."""

    def __init__(self, target: Target, form: Form) -> None:
        self.form = form
        self.count = form.above + max(form.below - 1, 0)
        nodes = NODES_PER_UNKNOWN * self.count
        shares = [(1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * nodes))) / 2 for i in range(nodes)]
        self.nodes = [form.low + (form.high - form.low) * share for share in shares]
        self.goals, self.scales = zip(*map(target, self.nodes))
        self.columns = [[x**power for x in self.nodes] for power in range(form.above)]
        for power in range(1, form.below):
            self.columns.append([-goal * x**power for x, goal in zip(self.nodes, self.goals)])

    def solve(self, dtype: str) -> list[Real]:
        emphasis = divisors = [mp.mpf(1)] * len(self.nodes)
        for _ in range(ROUNDS):
            weights = [e / (d * s) ** 2 for e, d, s in zip(emphasis, divisors, self.scales)]
            matrix, side = self._normal_equations(weights)
            unknowns = list(mp.lu_solve(matrix, side))
            divisors = [_polynomial(self.parts(unknowns)[1], x) for x in self.nodes]
            emphasis = [e * error for e, error in zip(emphasis, self.errors(unknowns))]
            emphasis = [e / max(emphasis) + 1e-8 for e in emphasis]
        for done in range(1, self.count + 1):
            unknowns[done - 1] = mp.mpf(float(np.dtype(dtype).type(float(unknowns[done - 1]))))
            if done < self.count:
                rest = side[done:, 0] - matrix[done:, :done] * mp.matrix(unknowns[:done])
                unknowns[done:] = mp.lu_solve(matrix[done:, done:], rest)
        return unknowns

    def _normal_equations(self, weights: Sequence[Real]) -> tuple[mp.matrix, mp.matrix]:
        weighted = [[w * x for w, x in zip(weights, column)] for column in self.columns]
        matrix = mp.matrix([[mp.fdot(a, b) for b in self.columns] for a in weighted])
        return matrix, mp.matrix([mp.fdot(a, self.goals) for a in weighted])

    def parts(self, unknowns: Sequence[Real]) -> tuple[Sequence[Real], Sequence[Real]]:
        return unknowns[: self.form.above], [1, *unknowns[self.form.above :]]

    def errors(self, unknowns: Sequence[Real]) -> list[Real]:
        above, below = self.parts(unknowns)
        fitted = [_polynomial(above, x) / _polynomial(below, x) for x in self.nodes]
        return [abs((y - goal) / scale) for y, goal, scale in zip(fitted, self.goals, self.scales)]


def _entry(dtype: str, coefficients: Sequence[Real]) -> str:
    numbers = ", ".join(str(np.dtype(dtype).type(float(each))) for each in coefficients)
    line = f'    "{dtype}": ({numbers}),'
    if len(line) <= 100:
        return line
    wrapped = textwrap.fill(f"{numbers},", 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
    return f'    "{dtype}": (\n{wrapped}\n    ),'


def _source(name: str, target: Target, forms: dict[str, Form]) -> str:
    numerators, denominators = [], []
    for dtype, form in forms.items():
        fit = Fit(target, form)
        unknowns = fit.solve(dtype)
        error = max(fit.errors(unknowns)) / float(np.finfo(dtype).eps)
        print(f"{name} in {dtype}: off by {float(error):.2g} epsilon", flush=True)
        for entries, coefficients in zip((numerators, denominators), fit.parts(unknowns)):
            entries.append(_entry(dtype, coefficients))
    tables = {name: numerators}
    if any(form.below for form in forms.values()):
        tables[f"{name}_DIVISOR"] = denominators
    lines = [line for each, entries in tables.items() for line in (f"{each} = {{", *entries, "}")]
    return "\n".join([f"# {target.__doc__}", *lines])


HEADER = '''"""Written by tools/fit_coefficients.py. Coefficients come lowest degree first.

P is the polynomial of a table. R is that over the polynomial of the table named `_DIVISOR`.
"""

# fmt: off'''

if __name__ == "__main__":
    GOAL.write_text("\n\n".join([HEADER, *(_source(*each) for each in TABLES)]) + "\n")
