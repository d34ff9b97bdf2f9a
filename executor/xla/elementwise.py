"""Rules for the primitives that treat each element on its own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2stat.executor.xla.lowering import Lowering, lowers
from dy2stat.executor.xla.padded import Extent, Padded, Traced, capacities
from dy2stat.executor.xla.shapes import stretched
from dy2stat.program import primitives as prim
from dy2stat.program.loops.editing import may_fail
from dy2stat.program.primitive import Primitive
from dy2stat.program.types import COUNT, FLOAT64


def _floor_div(x: Traced, y: Traced) -> Traced:
    if x.dtype.kind != "f":
        return jnp.floor_divide(x, y)
    quotient, ratio = jnp.floor_divide(x, y), lax.div(x, y)
    return jnp.where(
        y == 0, ratio, jnp.where(quotient == 0, jnp.copysign(quotient, ratio), quotient)
    )


def _mod(x: Traced, y: Traced) -> Traced:
    rest = jnp.remainder(x, y)
    return jnp.copysign(rest, y) if x.dtype.kind == "f" else rest


def _where(condition: Traced, x: Traced, y: Traced) -> Traced:
    """`jnp.where` is a call, which costs more to trace and to inline than the op to compile."""
    shape = lax.broadcast_shapes(condition.shape, x.shape, y.shape)
    return lax.select(
        *(a if a.shape == shape else jnp.broadcast_to(a, shape) for a in (condition, x, y))
    )


def _sigmoid(x: Traced) -> Traced:
    small = lax.exp(-lax.abs(x))
    return jnp.where(x < 0, small, 1) / (1 + small)


def _polygamma(x: Traced, *, order: int) -> Traced:
    if order == 0:
        return jnp.where(x == 0, -1 / x, lax.digamma(x))
    # XLA's own is wrong far below 0. The series there is cut in two at the poles around x.
    fraction = x - lax.floor(x)
    is_reflected = (x < -1) & (fraction > 0)
    points = jnp.stack([jnp.where(is_reflected, fraction, x), 1 - fraction, 1 - x])
    above, below, beyond = lax.polygamma(np.float64(order), points)
    return above + jnp.where(is_reflected, (-1) ** (order + 1) * (below - beyond), 0)


def _bessel_ie(x: Traced, *, order: int) -> Traced:
    if order < 2:
        return (lax.bessel_i0e, lax.bessel_i1e)[order](x)
    first = lax.bessel_i0e(x)

    def upwards(k: Traced, pair: tuple[Traced, Traced]) -> tuple[Traced, Traced]:
        return pair[1], pair[0] - 2 * k * pair[1] / x

    # I(k) / I(k - 1) as a continued fraction, from a depth at which its start is forgotten.
    depth = 7 * order + 20

    def downwards(done: Traced, pair: tuple[Traced, Traced]) -> tuple[Traced, Traced]:
        ratio = x / (2 * (depth - done) + x * pair[0])
        return ratio, jnp.where(depth - done <= order, pair[1] * ratio, pair[1])

    _, large = lax.fori_loop(1, order, upwards, (first, lax.bessel_i1e(x)))
    _, small = lax.fori_loop(0, depth, downwards, (jnp.zeros_like(x), first))
    return jnp.where(abs(x) > order * (order + 1.0), large, small)


def _bessel_i(x: Traced, *, order: int) -> Traced:
    root = lax.exp(abs(x) / 2)  # exp(x) overflows before I(x) does
    return jnp.where(jnp.isinf(x), x ** (2 - order % 2), _bessel_ie(x, order=order) * root * root)


def _in_float64(function: Callable[..., Traced]) -> Callable[..., Traced]:
    """For a function whose float32 form loses digits."""
    return lambda x, **attrs: function(jnp.asarray(x, FLOAT64), **attrs).astype(x.dtype)


FUNCTIONS: dict[Primitive, Callable[..., Traced]] = {
    prim.add: lax.add,
    prim.sub: lax.sub,
    prim.mul: lax.mul,
    prim.div: lax.div,
    prim.neg: lax.neg,
    prim.floor_div: _floor_div,
    prim.mod: _mod,
    prim.pow_: lax.pow,
    prim.integer_pow: lambda x, *, exponent: lax.integer_pow(x, exponent),
    prim.maximum: lax.max,
    prim.minimum: lax.min,
    prim.abs_: jnp.abs,
    prim.sign: lambda x: jnp.where(x == 0, 0, lax.sign(x)),
    prim.floor: lax.floor,
    prim.ceil: lax.ceil,
    prim.round_: lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    prim.exp: lax.exp,
    prim.expm1: lax.expm1,
    prim.log: lax.log,
    prim.log1p: lax.log1p,
    prim.sqrt: lax.sqrt,
    prim.sin: lax.sin,
    prim.cos: lax.cos,
    prim.tan: lax.tan,
    prim.asin: lax.asin,
    prim.acos: lax.acos,
    prim.atan: lax.atan,
    prim.atan2: lax.atan2,
    prim.sinh: lax.sinh,
    prim.cosh: lax.cosh,
    prim.tanh: lax.tanh,
    prim.asinh: lax.asinh,
    prim.acosh: lax.acosh,
    prim.atanh: lax.atanh,
    prim.sigmoid: _sigmoid,
    prim.softplus: lambda x: jnp.logaddexp(x, 0),
    prim.erf: lax.erf,
    prim.erfc: lax.erfc,
    prim.erfinv: _in_float64(lax.erf_inv),
    prim.lgamma: _in_float64(lax.lgamma),
    prim.polygamma: _in_float64(_polygamma),
    prim.bessel_i: _in_float64(_bessel_i),
    prim.bessel_ie: _in_float64(_bessel_ie),
    prim.eq: lax.eq,
    prim.ne: lax.ne,
    prim.lt: lax.lt,
    prim.le: lax.le,
    prim.and_: lax.bitwise_and,
    prim.or_: lax.bitwise_or,
    prim.xor: lax.bitwise_xor,
    prim.not_: lax.bitwise_not,
    prim.shift_left: lax.shift_left,
    prim.shift_right: jnp.right_shift,
    prim.where: _where,
    prim.cast: lambda x, *, dtype: lax.convert_element_type(x, dtype),
}


def _broadcast_axis(a: Extent, b: Extent) -> Extent:
    if a.is_one or b.is_one or a.size is b.size:
        return b if a.is_one else a
    if a.is_fixed or b.is_fixed:
        return a if a.is_fixed else b
    return Extent(jnp.where(a.size == 1, b.size, a.size), max(a.capacity, b.capacity))


def _broadcast_extents(operands: Sequence[Padded]) -> list[Extent]:
    rank = max(x.ndim for x in operands)
    aligned = [(Extent.fixed(1),) * (rank - x.ndim) + x.extents for x in operands]
    return [functools.reduce(_broadcast_axis, axes) for axes in zip(*aligned)]


@lowers(*FUNCTIONS)
def _elementwise(at: Lowering, *operands: Padded, **attrs: Any) -> Padded:
    op = at.op
    if op.primitive is prim.maximum and op.result.type == COUNT and op.operands[1].constant == 0:
        return Padded.of(at.count(operands[0].array))
    extents = _broadcast_extents(operands)
    arrays = [stretched(at, x, extents) for x in operands]
    if op.raises is ZeroDivisionError and may_fail(op):
        at.require_all(Padded.of(jnp.broadcast_to(arrays[1] != 0, capacities(extents)), extents))
    return Padded.of(FUNCTIONS[op.primitive](*arrays, **attrs), extents)
