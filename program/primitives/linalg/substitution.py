"""The two steps that solve a system once its matrix is factorised."""

import numpy as np

from dy2stat.program.numpy_rules import numpy_where
from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.linalg.matrices import (
    ON_BAD_MATRIX,
    REGULAR,
    check_matrices,
    each_matrix,
    solution_type,
    times,
    triangle,
)
from dy2stat.program.types import INT64, Array, TensorType, may_equal


def singular_error() -> Exception:
    return np.linalg.LinAlgError("the matrix is singular")


def _solve_triangular_type(
    a: TensorType, b: TensorType, *, lower: bool, transpose: bool, unit: bool, check: bool
) -> TensorType:
    return solution_type(a, b)


def _solve_triangular(
    a: Array, b: Array, *, lower: bool, transpose: bool, unit: bool, check: bool
) -> Array:
    pivots = np.ones(a.shape[:-1], a.dtype) if unit else a.diagonal(0, -2, -1)
    if not pivots.all():
        if check:
            raise singular_error()
        pivots = numpy_where(pivots == 0, 1, pivots)
    a, pivots = a.swapaxes(-1, -2) if transpose else a, pivots[..., None]
    if lower != transpose:
        return _substituted(a, pivots, b)
    return _substituted(a[..., ::-1, ::-1], pivots[..., ::-1, :], b[..., ::-1, :])[..., ::-1, :]


def _substituted(lower: Array, pivots: Array, b: Array) -> Array:
    """Forward substitution by halves, so that most of the work is in large matmuls."""
    half = lower.shape[-1] // 2
    if half == 0:
        return b / pivots
    top = _substituted(lower[..., :half, :half], pivots[..., :half, :], b[..., :half, :])
    rest = b[..., half:, :] - lower[..., half:, :half] @ top
    bottom = _substituted(lower[..., half:, half:], pivots[..., half:, :], rest)
    return np.concatenate([top, bottom], -2)


def matrix_gradient(right_gradient: Operand, solution: Operand, transpose: bool) -> Operand:
    """The gradient of a system's matrix, from that of its right-hand sides."""
    factors = (solution, right_gradient) if transpose else (right_gradient, solution)
    return -times(*factors, transpose_b=True)


def _right_vjp(grad: Operand, _: Operand, a: Operand, _b: Operand, **attrs: bool) -> Operand:
    return solve_triangular(a, grad, **attrs | {"transpose": not attrs["transpose"]})


def _matrix_vjp(grad: Operand, out: Operand, a: Operand, _b: Operand, **attrs: bool) -> Operand:
    full = matrix_gradient(_right_vjp(grad, out, a, _b, **attrs), out, attrs["transpose"])
    return triangle(full, attrs["lower"], strict=attrs["unit"])


# Like `solve`, but reads one triangle of `a`, and with `unit` takes ones for its diagonal. Without
# `check`, a zero on the diagonal counts as 1.
solve_triangular: Primitive = Primitive(
    "solve_triangular",
    _solve_triangular_type,
    _solve_triangular,
    vjp=(_matrix_vjp, _right_vjp),
    linear=[1],
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    samples=[
        sample(REGULAR, (2, 3, 2), lower=True, transpose=False, unit=False, check=True),
        sample(REGULAR, (2, 3, 1), lower=False, transpose=False, unit=True, check=False),
        sample(REGULAR, (2, 3, 2), lower=True, transpose=True, unit=False, check=False),
        sample(REGULAR[0], (3, 4), lower=False, transpose=True, unit=False, check=True),
    ],
    domain=(-0.5, 0.5),
)


def substitute(
    a: Operand, b: Operand, lower: bool, transpose: bool = False, unit: bool = False
) -> Operand:
    """`solve_triangular` for a rule, which must not raise."""
    return solve_triangular(a, b, lower=lower, transpose=transpose, unit=unit, check=False)


def _swap_rows_type(x: TensorType, pivots: TensorType, *, reverse: bool) -> TensorType:
    check_matrices(x)
    if pivots.dtype != INT64 or not pivots.shape or not may_equal(pivots.shape[:-1], x.shape[:-2]):
        raise ValueError(f"pivots {pivots} do not fit matrices {x}")
    if None not in (count := pivots.shape[-1], rows := x.shape[-2]) and (count or 0) > (rows or 0):
        raise ValueError(f"{count} pivots are too many for {rows} rows")
    return x


def _swap_rows(x: Array, pivots: Array, *, reverse: bool) -> Array:
    rows, steps = x.shape[-2], range(pivots.shape[-1])
    order = np.broadcast_to(np.arange(rows), x.shape[:-1]).copy()
    for k in reversed(steps) if reverse else steps:
        other = pivots[..., k : k + 1]
        other = np.where((k < other) & (other < rows), other, k)
        displaced = order[..., k : k + 1].copy()
        order[..., k : k + 1] = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, displaced, -1)
    return np.take_along_axis(x, order[..., None], -2)


# Swaps row k with row pivots[k], if that is a later one, for each k in turn or in `reverse`.
swap_rows: Primitive = Primitive(
    "swap_rows",
    _swap_rows_type,
    _swap_rows,
    vjp=[lambda grad, _, _x, pivots, reverse: swap_rows(grad, pivots, reverse=not reverse)],
    linear=[0],
    rows=each_matrix,
    samples=[
        sample((2, 4, 2), np.array([[2, 3, 3], [0, 2, -7]]), reverse=reverse)
        for reverse in (False, True)
    ],
)
