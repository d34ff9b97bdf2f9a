"""Factorisations."""

from typing import Any

import numpy as np

from dy2stat._core.dispatch import apply, apply_several, sizes
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import invalid, shown
from dy2stat._ops.calling import method, public
from dy2stat._ops.extents import are_same, least, may_match
from dy2stat._ops.matrices import tril, triu
from dy2stat._ops.rearranging import positions, stretched, window
from dy2stat.linalg._operands import (
    as_matrices,
    as_square,
    as_status,
    first_zero_pivot,
    is_wide,
    nan_where_failed,
    transposed,
)
from dy2stat.program import primitives as prim
from dy2stat.program.types import INT64


def _with_lower_triangle(x: Tensor, lower: bool) -> Tensor:
    x = as_square(x)
    return x if lower else transposed(x)


@method
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    """The triangular `L` with `L @ L.T == x`, or its transpose, for positive definite matrices."""
    factor, _ = apply_several(prim.cholesky, _with_lower_triangle(x, not upper), check=True)
    return transposed(factor) if upper else factor


@public
def cholesky_ex(x: Tensor, upper: bool = False) -> tuple[Tensor, Tensor]:
    """`cholesky`, and instead of an error a status for each matrix.

    That is 0, or the order of the first leading minor that is not positive. The factor is then NaN.
    """
    factor, status = apply_several(prim.cholesky, _with_lower_triangle(x, not upper), check=False)
    factor = nan_where_failed(factor, status)
    return transposed(factor) if upper else factor, as_status(status)


@method
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`L` below and `U` on and above the diagonal of one matrix, and the row swaps, from 1.

    With `get_infos` also a status: 0, or the position of the first zero pivot, from 1.
    """
    if not pivot:
        raise invalid("pivot=False is not supported")
    x = as_matrices(x)
    if is_wide(x):
        last, (rows, columns) = x.ndim - 1, sizes(x)[-2:]
        square, swaps = apply_several(prim.lu, window(x, last, 0, rows))
        rest = apply(prim.swap_rows, window(x, last, rows, columns - rows), swaps, reverse=False)
        by_lower = {"lower": True, "transpose": False, "unit": True, "check": False}
        factors = prim.concat(square, prim.solve_triangular(square, rest, **by_lower), axis=last)
    else:
        factors, swaps = apply_several(prim.lu, x)
    results = factors, as_status(swaps + 1)
    return (*results, as_status(first_zero_pivot(factors))) if get_infos else results


@method
def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """From the two results of `lu`, the `P`, `L` and `U` whose product is the matrix.

    What is not asked for is None.
    """
    x = as_matrices(x)
    *batch, rows, columns = sizes(x)
    side, permutation, lower, upper = least(rows, columns), None, None, None
    if y.dtype.kind != "i" or not may_match(sizes(y), (*batch, side)):
        raise invalid(f"{y.dtype} pivots of shape {shown(y)} do not fit factors of {shown(x)}")
    if unpack_pivots:
        identity = convert(positions(rows, 1) == positions(rows), x.dtype)
        identity = stretched(identity, (*batch, rows, rows))
        permutation = apply(prim.swap_rows, identity, convert(y, INT64) - 1, reverse=True)
    if unpack_ludata:
        on_diagonal = positions(rows, 1) == positions(side)
        lower = prim.where(on_diagonal, np.ones((), x.dtype), tril(window(x, x.ndim - 1, 0, side)))
        upper = triu(window(x, x.ndim - 2, 0, side))
    return permutation, lower, upper


@method
def qr(x: Tensor, mode: str = "reduced") -> Any:
    """`Q` with orthonormal columns and an upper triangular `R` whose product is `x`.

    With mode "r", `R` alone.
    """
    if mode not in ("reduced", "r"):
        raise invalid(f'mode must be "reduced" or "r", not {mode!r}')
    x = as_matrices(x)
    if is_wide(x):
        q, _ = apply_several(prim.qr, window(x, x.ndim - 1, 0, sizes(x)[-2]))
        r = triu(transposed(q) @ x)
    else:
        q, r = apply_several(prim.qr, x)
    return r if mode == "r" else (q, r)


@public
def eigh(x: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of symmetric matrices, and their eigenvectors as columns.

    Only the lower triangle is read, or with "U" the upper.
    """
    if UPLO not in ("L", "U"):
        raise invalid(f'UPLO must be "L" or "U", not {UPLO!r}')
    values, vectors = apply_several(prim.eigh, _with_lower_triangle(x, UPLO == "L"), oriented=True)
    return values, vectors


@method
def eigvalsh(x: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(x, UPLO)[0]


@public
def svd(x: Tensor, full_matrices: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, the descending singular values `S`, and `VH`, so that `x == U @ diag(S) @ VH`."""
    x = as_matrices(x)
    if full_matrices and not are_same(*sizes(x)[-2:]):
        raise invalid(f"full_matrices is supported for square matrices, not shape {shown(x)}")
    if is_wide(x):
        v, values, u = apply_several(prim.svd, transposed(x), oriented=True)
    else:
        u, values, v = apply_several(prim.svd, x, oriented=True)
    return u, values, transposed(v)


@public
def svdvals(x: Tensor) -> Tensor:
    """The singular values, in descending order."""
    return svd(x)[1]
