"""ONNX rules for the special functions, as series in float64 that need no fitted tables."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.onnx.graph import Graph, Wire
from dy2stat.program.onnx.lowering import Widening, lowers
from dy2stat.program.primitives.special import BERNOULLI, ERF_SLOPE
from dy2stat.program.types import FLOAT32, FLOAT64

_IN_FLOAT64: Widening = {"float16": FLOAT64, "float32": FLOAT64}
_SHIFT = 10  # from here on, the asymptotic series of the gamma functions are exact in float64
_HIGHEST_BESSEL_ORDER = 30  # beyond it, the power series overflows before the asymptotic one holds


def _polynomial(x: Wire, coefficients: Sequence[float]) -> Wire:
    """The constant comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _sum_over(x: Wire, term: Callable[[Wire], Wire]) -> Wire:
    """`term` gets `x` with a new last axis, along which it lays its terms."""
    return term(x.to("Unsqueeze", [-1])).to("ReduceSum", [-1], keepdims=0)


# The error function


def _erf_and_erfc(size: Wire) -> tuple[Wire, Wire]:
    """Both, of a number that is not negative, each with a small relative error."""
    square = size * size
    taylor = [ERF_SLOPE * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
    head = size * _polynomial(square, taylor)
    # The trapezoid rule with steps of 1/2 on erfc's integral, less the share of its pole.
    nodes = (np.arange(14) / 2) ** 2
    weights = np.exp(-nodes) / np.where(nodes, math.pi, 2 * math.pi)
    constant = size.graph.constant
    integral = _sum_over(square, lambda s: constant(weights) / (constant(nodes) + s))
    pole = (size < 2 * math.pi).where(2 / ((4 * math.pi * size).to("Exp") - 1), 0)
    tail = (size > 28).where(0, size * (-square).to("Exp") * integral - pole)
    is_small = size < 0.5
    return is_small.where(head, 1 - tail), is_small.where(1 - head, tail)


@lowers(prim.erf)
def _erf(_: Graph, x: Wire) -> Wire:
    if x.dtype == FLOAT32:
        return x.to("Erf")
    value = _erf_and_erfc(abs(x))[0]
    return (x < 0).where(-value, value)


@lowers(prim.erfc, _IN_FLOAT64)
def _erfc(_: Graph, x: Wire) -> Wire:
    value = _erf_and_erfc(abs(x))[1]
    return (x < 0).where(2 - value, value)


@lowers(prim.erfinv, _IN_FLOAT64)
def _erfinv(_: Graph, x: Wire) -> Wire:
    size = abs(x)
    # Winitzki's approximation has three digits, and each of Halley's steps triples them.
    log = ((1 - size) * (1 + size)).to("Log")
    middle = 2 / (math.pi * 0.147) + log / 2
    guess = ((middle * middle - log / 0.147).to("Sqrt") - middle).to("Sqrt")
    root = (size < 0.1).where(size / ERF_SLOPE, guess)
    for _step in range(3):
        erf, erfc = _erf_and_erfc(root)
        excess = (size < 0.5).where(erf - size, (1 - size) - erfc)
        newton = excess * (root * root).to("Exp") / ERF_SLOPE
        root = root - newton / (1 + root * newton)
    root = size.equals(1).where(math.inf, root)
    return (x < 0).where(-root, root)


# The gamma function


@lowers(prim.lgamma, _IN_FLOAT64)
def _lgamma(_: Graph, x: Wire) -> Wire:
    return (x > -math.inf).where(_reflected(x, -1), x)  # as scipy has it


@lowers(prim.polygamma, _IN_FLOAT64)
def _polygamma(_: Graph, x: Wire, *, order: int) -> Wire:
    at_poles = math.nan if order == 0 else math.inf if order % 2 else -math.inf
    return ((x < 0) & x.to("Floor").equals(x)).where(at_poles, _reflected(x, order))


def _reflected(x: Wire, order: int) -> Wire:
    """g, derivative `order + 1` of lgamma. By Euler, g(x) + sign g(1 - x) has period 1."""
    is_negative, sign = x < 0, 1 if order % 2 else -1
    above, below = x - x.to("Floor"), abs(x.to("Ceil") - x)
    first = _of_positive(is_negative.where(above, x), order)
    mirrored = _of_positive(below, order) - _of_positive(1 - x, order)
    return is_negative.where(first + sign * mirrored, first)


def _of_positive(x: Wire, order: int) -> Wire:
    """By the asymptotic series at `x + _SHIFT`, and the recurrence back from there."""
    steps = x.graph.constant(np.arange(_SHIFT), FLOAT64)
    far = x + _SHIFT
    inverse = 1 / far

    def series(weight: Callable[[int], float]) -> Wire:
        terms = [number * weight(2 * k) for k, number in enumerate(BERNOULLI, 1)]
        return _polynomial(inverse * inverse, terms) * inverse

    if order < 0:
        # Each step takes its share of Stirling's leading term along, so that little cancels.
        stirling = (x - 0.5) * (far.to("Log") - 1) + series(lambda k: 1 / (k * (k - 1)))
        passed = _sum_over(x, lambda y: ((y + steps) / (y + _SHIFT) * math.e).to("Log"))
        return (x < math.inf).where(stirling + (math.log(2 * math.pi) - 1) / 2 - passed, x)
    if order == 0:
        passed = _sum_over(x, lambda y: 1 / (y + steps))
        return far.to("Log") - inverse * (0.5 + series(lambda k: 1 / k)) - passed
    scale = math.exp(math.lgamma(order + 1) / (order + 1))  # puts the factorial inside each power
    passed = _sum_over(x, lambda y: (scale / (y + steps)).to("Pow", y.like(order + 1)))
    rest = 1 + inverse * (order / 2 + series(lambda k: math.comb(order + k - 1, k)))
    total = passed + (scale * inverse).to("Pow", x.like(order)) * rest * (scale / order)
    return total if order % 2 else -total


# Modified Bessel functions of the first kind


@lowers(prim.bessel_ie, _IN_FLOAT64)
def _bessel_ie(_: Graph, x: Wire, *, order: int) -> Wire:
    if order > _HIGHEST_BESSEL_ORDER:
        raise ValueError(f"a Bessel function of order {order} cannot be exported to ONNX")
    size, seam = abs(x), 25 + order**2 / 2
    quarter_square, near, far = size * size / 4, x.like(1), x.like(1)
    for k in range(round(seam / 2 + 4 * seam**0.5 + 8), 0, -1):
        near = 1 + near * quarter_square / (k * (k + order))
    near = near * (size / 2).to("Pow", x.like(order)) * (-size).to("Exp") / math.factorial(order)
    for k in range(22, 0, -1):
        far = 1 - far / size * ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    value = (size < seam).where(near, far / size.to("Sqrt") / math.sqrt(2 * math.pi))
    return (x < 0).where(-value, value) if order % 2 else value


@lowers(prim.bessel_i, _IN_FLOAT64)
def _bessel_i(graph: Graph, x: Wire, *, order: int) -> Wire:
    root = (abs(x) / 2).to("Exp")  # exp(x) overflows before I(x) does
    value = _bessel_ie(graph, x, order=order) * root * root
    return abs(x).equals(math.inf).where(x if order % 2 else abs(x), value)
