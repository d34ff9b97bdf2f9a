"""Systems of equations with a general matrix."""

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.linalg.factorisations import lu
from dy2stat.program.primitives.linalg.matrices import (
    ON_BAD_MATRIX,
    REGULAR,
    each_matrix,
    solution_type,
)
from dy2stat.program.primitives.linalg.substitution import (
    matrix_gradient,
    singular_error,
    solve_triangular,
    substitute,
    swap_rows,
)
from dy2stat.program.types import Array, TensorType


def _solve_type(a: TensorType, b: TensorType, *, transpose: bool, check: bool) -> TensorType:
    return solution_type(a, b)


def _solve(a: Array, b: Array, *, transpose: bool, check: bool) -> Array:
    try:
        return np.linalg.solve(a.swapaxes(-1, -2) if transpose else a, b)
    except np.linalg.LinAlgError:
        if check and not transpose:
            raise singular_error() from None
    # Rounding may give only the transpose a zero pivot, and it is the matrix's own that count.
    return np.asarray(_solve_by_lu(a, b, transpose=transpose, check=check))


def _solve_by_lu(a: Operand, b: Operand, *, transpose: bool, check: bool) -> Operand:
    factors, pivots = lu(a)
    by_upper = {"lower": False, "transpose": transpose, "unit": False, "check": check}
    if transpose:
        x = substitute(factors, solve_triangular(factors, b, **by_upper), True, True, unit=True)
        return swap_rows(x, pivots, reverse=True)
    x = substitute(factors, swap_rows(b, pivots, reverse=False), lower=True, unit=True)
    return solve_triangular(factors, x, **by_upper)


def _right_vjp(
    grad: Operand, _: Operand, a: Operand, _b: Operand, transpose: bool, check: bool
) -> Operand:
    return solve(a, grad, transpose=not transpose, check=check)


def _matrix_vjp(
    grad: Operand, out: Operand, a: Operand, _b: Operand, transpose: bool, check: bool
) -> Operand:
    return matrix_gradient(_right_vjp(grad, out, a, _b, transpose, check), out, transpose)


# The x for which `a @ x == b`, with `a` transposed first if `transpose`. Both have the same sizes
# before their last two axes. A singular matrix fails; without `check`, its zero pivots count as 1.
solve: Primitive = Primitive(
    "solve",
    _solve_type,
    _solve,
    vjp=[_matrix_vjp, _right_vjp],
    decomposition=_solve_by_lu,
    linear=[1],
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    samples=[
        sample(REGULAR, (2, 3, 2), transpose=False, check=True),
        sample(REGULAR[1], (3, 1), transpose=True, check=False),
    ],
)
