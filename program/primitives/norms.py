"""The Euclidean norm, whose rule gives a smooth function of it the true Hessian at zero.

For f(r) with r = |x| and f'(0) = 0, the Hessian at x = 0 is f''(0) times the identity. The chain
rule cannot find that, as it needs the unit vector x / r. But the Hessian's product with v is the
limit along x = t v, where that vector is v / |v|. So the second backward pass sends |v| into f',
and gives what comes back to the norm, f''(0) |v|, the direction v / |v|.

The norm has further results for this, all zeros: their cotangents bring it |v| and v.
"""

import functools
import operator

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, Rows, sample
from dy2stat.program.primitives.checks import FLOATS, check_axes, common_dtype
from dy2stat.program.primitives.elementwise import abs_, and_, detach, eq, maximum, sqrt, where
from dy2stat.program.primitives.reductions import Axes, keep_axes, sum_
from dy2stat.program.primitives.shapes import full_like
from dy2stat.program.types import BOOL, TensorType, broadcast_shapes, may_equal


def _norm_type(*parts: TensorType, axes: Axes) -> list[TensorType]:
    dtype, first = common_dtype(*parts, kinds=FLOATS), parts[0]
    check_axes(first, *axes)
    if not all(may_equal(first.shape, part.shape) for part in parts):
        raise ValueError(f"the parts {', '.join(map(str, parts))} differ in shape")
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(first.shape))
    return [TensorType(dtype, kept), TensorType(dtype, kept), *parts]


def _norm(*parts: Operand, axes: Axes) -> tuple[Operand, ...]:
    squares = functools.reduce(operator.add, [part * part for part in parts])
    length = sqrt(keep_axes(sum_(squares, axes=axes), squares, axes) if axes else squares)
    return length, *(full_like(each, 0) for each in (length, *parts))


def _norm_vjp(
    grads: list[Operand], out: list[Operand], *parts: Operand, axes: Axes
) -> list[Operand]:
    (grad, probe_length, *probes), (length, length_port, *ports) = grads, out
    if grad is None:
        return [None] * len(parts)
    is_zero = eq(length, 0)
    scale = where(is_zero, 0, grad / where(is_zero, 1, length))
    if probe_length is None:
        at_zero = [norm_probe(is_zero, grad, length_port, port) for port in ports]
    else:
        is_probed = and_(is_zero, probe_length > 0)
        curvature = where(and_(is_probed, abs_(grad) < np.inf), grad, 0)
        curvature = curvature / where(is_probed, probe_length, 1)
        at_zero = [0 if probe is None else probe * curvature for probe in probes]
    return [part * scale + rest for part, rest in zip(parts, at_zero)]


# The root of the sum of all parts' squares over `axes`, which stay with size 1. Then zeros in the
# shape of that, and zeros in the shape of each part.
norm = Primitive(
    "norm",
    _norm_type,
    _norm,
    vjp=_norm_vjp,
    decomposition=_norm,
    rows=lambda *parts, axes: Rows(min(axes, default=parts[0].ndim), range(len(parts))),
    samples=[sample((2, 3), axes=(1,)), sample((3,), (3,), axes=())],
)


def _probe_type(is_zero: TensorType, *others: TensorType) -> TensorType:
    if is_zero.dtype != BOOL or len(others) != 3:
        raise TypeError("takes a bool and three floats")
    broadcast_shapes(is_zero.shape, *[other.shape for other in others])
    shape = broadcast_shapes(is_zero.shape, others[-1].shape)
    return TensorType(common_dtype(*others, kinds=FLOATS), shape)


def _probe(is_zero: Operand, grad: Operand, length_port: Operand, port: Operand) -> Operand:
    return where(is_zero, port, 0)


def _probe_size(probe: Operand, _: Operand, is_zero: Operand, *_others: Operand) -> Operand:
    """|v|, summed from its elements. It cancels, so it is a constant, and must not be zero."""
    least = float(np.finfo(probe.dtype).eps) ** 3
    return where(is_zero, maximum(abs_(detach(probe)), least), 0)


# The gradient of a norm where that is zero: the zeros that the norm gave for one part.
norm_probe = Primitive(
    "norm_probe",
    _probe_type,
    _probe,
    vjp=[
        None,
        _probe_size,
        _probe_size,
        lambda probe, _, is_zero, *_others: where(is_zero, probe, 0),
    ],
    decomposition=_probe,
    elementwise=True,
    samples=[sample(np.zeros((2, 1), bool), (2, 1), (2, 1), (2, 3))],
)
