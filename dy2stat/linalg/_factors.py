"""Factorisations, and what is computed from them."""

from typing import Any

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import invalid, shown
from dy2stat._ops.calling import method, public
from dy2stat._ops.concat_split import known_length
from dy2stat._ops.extents import Size, are_same
from dy2stat._ops.matrices import triu
from dy2stat._ops.rearranging import positions, reshaped, window, with_axis
from dy2stat.linalg._operands import as_matrices, as_square, transposed
from dy2stat.program import primitives as prim


def _from_triangle(x: Tensor, lower: bool) -> Tensor:
    """The symmetric matrix that one triangle defines. Its gradient treats both alike."""
    x = as_square(x)
    side = sizes(x)[-1]
    is_read = (positions(side, 1) >= positions(side)) == lower
    data = prim.detach(x)
    return apply(prim.where, is_read, data, transposed(data)) + (x - data)


def _rows(x: Tensor, start: Size, count: Size) -> Tensor:
    return window(x, x.ndim - 2, start, count)


def _last_row(x: Tensor) -> Tensor:
    *batch, rows, columns = sizes(x)
    return reshaped(_rows(x, rows - 1, 1), (*batch, columns))


@method
def cholesky(x: Tensor, upper: bool = False) -> Tensor:
    """The triangular `L` with `L @ L.T == x`, or its transpose, for positive definite matrices."""
    factor = apply(prim.cholesky, _from_triangle(x, lower=not upper))
    return transposed(factor) if upper else factor


@public
def eigh(x: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of symmetric matrices, and their eigenvectors as columns.

    Only the lower triangle is read, or with "U" the upper.
    """
    if UPLO not in ("L", "U"):
        raise invalid(f'UPLO must be "L" or "U", not {UPLO!r}')
    parts = apply(prim.eigh, _from_triangle(x, lower=UPLO == "L"))
    return _last_row(parts), _rows(parts, 0, sizes(parts)[-1])


@method
def eigvalsh(x: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(x, UPLO)[0]


def _is_wide(x: Tensor) -> bool:
    rows, columns = (known_length(x, x.ndim - i, "this factorisation") for i in (2, 1))
    return rows < columns


@method
def qr(x: Tensor, mode: str = "reduced") -> Any:
    """`Q` with orthonormal columns and an upper triangular `R` whose product is `x`.

    With mode "r", `R` alone.
    """
    if mode not in ("reduced", "r"):
        raise invalid(f'mode must be "reduced" or "r", not {mode!r}')
    x = as_matrices(x)
    rows, columns = sizes(x)[-2:]
    parts = apply(prim.qr, window(x, x.ndim - 1, 0, rows) if _is_wide(x) else x)
    q = _rows(parts, 0, rows)
    r = triu(transposed(q) @ x if _is_wide(x) else _rows(parts, rows, columns))
    return r if mode == "r" else (q, r)


@public
def svd(x: Tensor, full_matrices: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, the descending singular values `S`, and `VH`, so that `x == U @ diag(S) @ VH`."""
    x = as_matrices(x)
    rows, columns = sizes(x)[-2:]
    if full_matrices and not are_same(rows, columns):
        raise invalid(f"full_matrices is supported for square matrices, not shape {shown(x)}")
    if _is_wide(x):
        u, s, vh = svd(transposed(x))
        return transposed(vh), s, transposed(u)
    parts = apply(prim.svd, x)
    return _rows(parts, 0, rows), _last_row(parts), transposed(_rows(parts, rows, columns))


@public
def svdvals(x: Tensor) -> Tensor:
    """The singular values, in descending order."""
    return svd(x)[1]


@method
def pinv(x: Tensor, rcond: float = 1e-15, hermitian: bool = False) -> Tensor:
    """The pseudo-inverse. Singular values below `rcond` times the largest count as 0."""
    u, s, vh = svd(_from_triangle(x, lower=True) if hermitian else x)
    counts = s > rcond * s[..., :1]
    inverses = prim.where(counts, 1 / prim.where(counts, s, 1), 0)
    return transposed(vh) @ (with_axis(inverses, -1) * transposed(u))
