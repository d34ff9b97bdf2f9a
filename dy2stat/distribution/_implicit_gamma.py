"""Gamma draws as functions of their concentration a, with derivatives of any order.

A draw z keeps its quantile F(z; a) as a moves, so dz/da = -(dF/da) / (dF/dz). With y = log z and
the substitution t = z exp(s) in the integral of F, that is

    dy/da = integral of (y + s - digamma(a)) exp(a s - z expm1(s)) ds, from 0 to either infinity.

It is a smooth formula of a and of the draw itself, so it can be differentiated again.
"""

import math

import numpy as np

from dy2stat import _ops as ops
from dy2stat._core.dispatch import constant
from dy2stat._core.tensor import Tensor
from dy2stat._ops.rearranging import stretched
from dy2stat.autograd import PyLayer, PyLayerContext
from dy2stat.distribution._numerics import Shape, widened
from dy2stat.distribution._sampling import log_gamma_draws

_LARGEST_FOR_SERIES = 3.0
_ORDERS = np.arange(30.0)
_COEFFICIENTS = np.cumprod(np.append(1, -1 / _ORDERS[1:]))  # of the series of exp(-z)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_DECAY = 40.0  # the integral ends where its exponent has fallen by this much


def log_standard_gamma(concentration: Tensor, shape: Shape) -> Tensor:
    """Logarithms of draws in float64, since draws underflow where the concentration is small."""
    spread = stretched(widened(concentration), shape)
    draws: Tensor = _KeepingQuantile.apply(spread, log_gamma_draws(spread))
    return draws


class _KeepingQuantile(PyLayer):
    @staticmethod
    def forward(ctx: PyLayerContext, concentration: Tensor, draws: Tensor) -> Tensor:
        result = ops.clone(draws)
        ctx.save_for_backward(concentration, result)
        return result

    @staticmethod
    def backward(ctx: PyLayerContext, grad: Tensor) -> tuple[Tensor, None]:
        return grad * slope(*ctx.saved_tensor()), None


def slope(a: Tensor, y: Tensor) -> Tensor:
    """dy/da. Each method gets a harmless draw where the other one serves."""
    edge = math.log(_LARGEST_FOR_SERIES)
    is_small = y <= edge
    by_series = _series(a[..., None], ops.where(is_small, y, edge)[..., None])
    by_nodes = _quadrature(a[..., None], ops.where(is_small, edge, y)[..., None])
    return ops.where(is_small, by_series, by_nodes)


def _series(a: Tensor, y: Tensor) -> Tensor:
    """The integral towards minus infinity, term by term."""
    orders = constant(_ORDERS)
    # digamma(a) is digamma(a + 1) - 1 / a, whose pole cancels in the first term.
    inverse = 1 / (a + orders)
    integrals = (ops.digamma(a + 1) - y - orders * inverse / a) * inverse
    return ops.sum(constant(_COEFFICIENTS) * ops.exp(orders * y + ops.exp(y)) * integrals, -1)


def _quadrature(a: Tensor, y: Tensor) -> Tensor:
    """By Gauss and Legendre, towards the side on which the exponent only falls."""
    z = ops.exp(y)
    half = _end_of_integral(a.detach(), z.detach()) / 2
    s = half * constant(_NODES + 1)
    integrand = (y - ops.digamma(a) + s) * ops.exp(a * s - z * ops.expm1(s))
    return ops.sum(half * constant(_WEIGHTS) * integrand, -1)


def _end_of_integral(a: Tensor, z: Tensor) -> Tensor:
    """Newton's method, from the end that a parabola has. It errs on the far side."""
    end = 2 * _DECAY / (ops.abs(z - a) + ops.sqrt((z - a) ** 2 + 2 * _DECAY * z))
    end = ops.where(z < a, -end, end)
    for _ in range(3):
        end = end - (z * ops.expm1(end) - a * end - _DECAY) / (z * ops.exp(end) - a)
    return end
