"""Systems of equations, inverses and determinants."""

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import promote
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import as_int, common_shape, invalid, shown
from dy2stat._ops.calling import method, public
from dy2stat._ops.concat_split import unbind
from dy2stat._ops.creation import eye
from dy2stat._ops.extents import known, may_match
from dy2stat._ops.rearranging import distinct, reshaped, stretched, with_axis
from dy2stat.linalg._operands import as_matrices, as_square, transposed
from dy2stat.program import primitives as prim


def _system(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The matrices and right-hand sides, with the same dtype and leading axes."""
    a, b = promote(as_square(a), as_matrices(b))
    if not may_match(sizes(a)[-1:], sizes(b)[-2:-1]):
        raise invalid(f"matrices of shape {shown(a)} do not fit right-hand sides of {shown(b)}")
    batch, side = common_shape(sizes(a)[:-2], sizes(b)[:-2]), sizes(a)[-1]
    b = reshaped(b, (*sizes(b)[:-2], side, sizes(b)[-1]))
    return stretched(a, (*batch, side, side)), stretched(b, (*batch, side, sizes(b)[-1]))


@method
def solve(x: Tensor, y: Tensor, left: bool = True) -> Tensor:
    """The `z` for which `x @ z == y`, or without `left`, `z @ x == y`.

    `y` holds vectors if it is 1-d, or has the shape of `x` without the last axis.
    """
    x, y = promote(as_square(x), y)
    if not left:
        return transposed(solve(transposed(x), transposed(as_matrices(y))))
    if y.ndim == 1 or may_match(sizes(y), sizes(x)[:-1]):
        y = y if y.ndim == 1 else reshaped(y, sizes(x)[:-1])
        columns = apply(prim.solve, *_system(x, with_axis(y, -1)))
        return reshaped(columns, sizes(columns)[:-1])
    return apply(prim.solve, *_system(x, y))


@method
def triangular_solve(
    x: Tensor, y: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Tensor:
    """Like `solve`, reading one triangle of `x`. With `unitriangular` its diagonal counts as 1."""
    x, y = _system(x, y)
    if unitriangular:
        x = prim.where(eye(sizes(x)[-1], dtype="bool"), 1, x)
    if transpose:
        x, upper = transposed(x), not upper
    return apply(prim.solve_triangular, x, y, lower=not upper)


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
    return apply(prim.solve, x, _identity_like(x))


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
def det(x: Tensor) -> Tensor:
    """The determinant of each matrix. Above 3 by 3, its gradient needs a regular matrix."""
    x = as_square(x)
    if known(sizes(x))[-1] not in (1, 2, 3):
        return apply(prim.det, x)
    # Written out, it is a polynomial: quick, and differentiable at singular matrices too.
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
    return apply(prim.slogdet, as_square(x))
