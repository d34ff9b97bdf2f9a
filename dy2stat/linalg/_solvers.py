"""Systems of equations, inverses and determinants."""

from collections.abc import Callable

import numpy as np

from dy2stat._core.dispatch import apply, apply_several, sizes
from dy2stat._core.promotion import promote
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import as_int, common_shape, invalid, shown
from dy2stat._ops.calling import method, public
from dy2stat._ops.concat_split import stack, unbind
from dy2stat._ops.creation import eye
from dy2stat._ops.extents import all_same, decide, is_exactly, known, may_match, product
from dy2stat._ops.rearranging import distinct, permuted, reshaped, stretched, with_axis
from dy2stat.linalg._operands import (
    as_matrices,
    as_square,
    as_status,
    first_zero_pivot,
    nan_where_failed,
    transposed,
)
from dy2stat.program import primitives as prim

# From matrices and right-hand sides with the same dtype and leading axes, the solutions.
Solver = Callable[[Tensor, Tensor], Tensor]


def _solved(solver: Solver, a: Tensor, b: Tensor) -> Tensor:
    """Right-hand sides that share a matrix become its columns, so that it is factorised once."""
    a, b = promote(as_square(a), as_matrices(b))
    if not may_match(sizes(a)[-1:], sizes(b)[-2:-1]):
        raise invalid(f"matrices of shape {shown(a)} do not fit right-hand sides of {shown(b)}")
    batch, side, width = common_shape(sizes(a)[:-2], sizes(b)[:-2]), sizes(a)[-1], sizes(b)[-1]
    b = stretched(reshaped(b, (*sizes(b)[:-2], side, width)), (*batch, side, width))
    own = (1,) * (b.ndim - a.ndim) + sizes(a)[:-2]
    shared = [axis for axis, size in enumerate(own) if is_exactly(size, 1)]
    if all(is_exactly(batch[axis], 1) for axis in shared):
        return solver(stretched(a, (*batch, side, side)), b)
    kept = [axis for axis in range(len(batch)) if axis not in shared]
    order, leading = [*kept, b.ndim - 2, *shared, b.ndim - 1], [batch[axis] for axis in kept]
    a = reshaped(a, (*(own[axis] for axis in kept), side, side))
    b = permuted(b, order)
    columns = reshaped(b, (*leading, side, product(sizes(b)[len(kept) + 1 :])))
    x = reshaped(solver(stretched(a, (*leading, side, side)), columns), sizes(b))
    return permuted(x, np.argsort(order).tolist())


def _holds_vectors(x: Tensor, y: Tensor) -> bool:
    """Whether `y` has the shape of `x` without its last axis."""
    if y.ndim != x.ndim - 1:
        return False
    batch, rows = sizes(x)[-3], sizes(y)[-2]
    is_chance = isinstance(rows, int) and not isinstance(batch, int)  # a free batch meets one side
    usually = not (is_chance and may_match([rows], sizes(x)[-1:]))
    what = f"whether shape {shown(y)} holds vectors or matrices for shape {shown(x)}"
    return decide(all_same(sizes(y), sizes(x)[:-1]), what, usually)


def _solved_for_any(solver: Solver, x: Tensor, y: Tensor, left: bool) -> Tensor:
    """`_solved` for the operands of `solve`, which may be vectors or stand on the other side."""
    x, y = promote(as_square(x), y)
    if not left:
        return transposed(_solved(solver, x, transposed(as_matrices(y))))
    if y.ndim == 1 or _holds_vectors(x, y):
        y = y if y.ndim == 1 else reshaped(y, sizes(x)[:-1])
        columns = _solved(solver, x, with_axis(y, -1))
        return reshaped(columns, sizes(columns)[:-1])
    return _solved(solver, x, y)


@method
def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    """The `z` for which `x @ z == y`, or without `left`, `z @ x == y`.

    `y` holds vectors if it is 1-d, or has the shape of `x` without the last axis.
    """

    def _solver(a: Tensor, b: Tensor) -> Tensor:
        return apply(prim.solve, a, b, transpose=not left, check=True)

    return _solved_for_any(_solver, x, y, left)


def _status_of(a: Tensor) -> Tensor:
    return first_zero_pivot(apply_several(prim.lu, a)[0])


@public
def solve_ex(x: Tensor, y: Tensor, left: bool = True) -> tuple[Tensor, Tensor]:
    """`solve`, and instead of an error a status for each matrix of `x`.

    That is 0, or the position of the first zero pivot, from 1. The solution is then NaN.
    """

    def _solver(a: Tensor, b: Tensor) -> Tensor:
        solution = apply(prim.solve, a, b, transpose=not left, check=False)
        return nan_where_failed(solution, _status_of(a))

    x, y = promote(as_square(x), y)
    return _solved_for_any(_solver, x, y, left), as_status(_status_of(x))


@method
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """Like `solve`, reading one triangle of `x`. With `unitriangular` its diagonal counts as 1."""
    attrs = {"lower": not upper, "transpose": bool(transpose), "unit": bool(unitriangular)}
    return _solved(
        lambda a, b: apply(prim.solve_triangular, a, b, **attrs, check=not unitriangular), x, y
    )


@method
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False) -> Tensor:
    """The solution for the right-hand sides `x`, given the Cholesky factor `y` of the matrix."""
    half_way = triangular_solve(y, x, upper, transpose=upper)
    return triangular_solve(y, half_way, upper, transpose=not upper)


def _identity_like(x: Tensor) -> Tensor:
    return stretched(eye(sizes(x)[-1], dtype=x.dtype), sizes(x))


@public
def inv(x: Tensor) -> Tensor:
    """The inverse of each matrix."""
    x = as_square(x)
    return apply(prim.solve, x, _identity_like(x), transpose=False, check=True)


@public
def inv_ex(x: Tensor) -> tuple[Tensor, Tensor]:
    """`inv`, and instead of an error the status of `solve_ex`."""
    x = as_square(x)
    inverse = apply(prim.solve, x, _identity_like(x), transpose=False, check=False)
    status = _status_of(x)
    return nan_where_failed(inverse, status), as_status(status)


tensor_method(inv, "inverse")


@method
def matrix_power(x: Tensor, n: int) -> Tensor:
    """Each matrix to a whole power, which may be negative."""
    n = as_int(n)
    factor = inv(x) if n < 0 else as_square(x)
    result = factor if n else _identity_like(factor)
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ factor if digit == "1" else result @ result
    return distinct(result, x)


@public
def matrix_exp(x: Tensor) -> Tensor:
    """The exponential of each matrix."""
    return apply(prim.matrix_exp, as_square(x))


@public
def det(x: Tensor) -> Tensor:
    """The determinant of each matrix."""
    x = as_square(x)
    if known(sizes(x))[-1] not in (1, 2, 3):
        return apply(prim.det, x)
    # Written out, it is a polynomial: quick, and with every derivative at singular matrices.
    return _by_minors([unbind(row, -1) for row in unbind(x, -2)])


def _by_minors(rows: list[list[Tensor]]) -> Tensor:
    first, *others = rows
    if not others:
        return first[0]
    terms = [
        entry * _by_minors([row[:column] + row[column + 1 :] for row in others])
        for column, entry in enumerate(first)
    ]
    return sum(terms[2::2], terms[0]) - sum(terms[3::2], terms[1])


@public
def slogdet(x: Tensor) -> Tensor:
    """One tensor: the signs of the determinants, stacked on the logarithms of their sizes."""
    return stack(apply_several(prim.slogdet, as_square(x)))
