"""Linear algebra on the last two axes of a tensor, differentiable to any order."""

from dy2stat._ops.products import cross, matmul
from dy2stat.linalg._factors import (
    cholesky,
    cholesky_ex,
    eigh,
    eigvalsh,
    lu,
    lu_unpack,
    qr,
    svd,
    svdvals,
)
from dy2stat.linalg._least_squares import lstsq, pinv
from dy2stat.linalg._norms import cdist, dist, matrix_norm, norm, vector_norm
from dy2stat.linalg._solvers import (
    cholesky_solve,
    det,
    inv,
    inv_ex,
    matrix_exp,
    matrix_power,
    slogdet,
    solve,
    solve_ex,
    triangular_solve,
)

__all__ = [
    "cdist",
    "cholesky",
    "cholesky_ex",
    "cholesky_solve",
    "cross",
    "det",
    "dist",
    "eigh",
    "eigvalsh",
    "inv",
    "inv_ex",
    "lstsq",
    "lu",
    "lu_unpack",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_ex",
    "svd",
    "svdvals",
    "triangular_solve",
    "vector_norm",
]
