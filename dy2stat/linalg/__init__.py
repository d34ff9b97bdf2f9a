"""Linear algebra on the last two axes of a tensor, differentiable to any order."""

from dy2stat._ops.products import cross, matmul
from dy2stat.linalg._factors import cholesky, eigh, eigvalsh, pinv, qr, svd, svdvals
from dy2stat.linalg._norms import cdist, dist, matrix_norm, norm, vector_norm
from dy2stat.linalg._solvers import (
    cholesky_solve,
    det,
    inv,
    matrix_power,
    slogdet,
    solve,
    triangular_solve,
)

__all__ = [
    "cdist",
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "dist",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "triangular_solve",
    "vector_norm",
]
