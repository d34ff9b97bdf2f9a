"""Linear algebra on the last two axes, in float32 and float64.

A target lowers the factorisations, `solve_triangular` and `swap_rows`. The rest decomposes into
those, so merging equal ops leaves one factorisation for all results and derivatives of a matrix.
"""

from dy2stat.program.primitives.linalg.determinants import cofactors, cofactors_slope, det, slogdet
from dy2stat.program.primitives.linalg.exponential import matrix_exp, matrix_exp_slope
from dy2stat.program.primitives.linalg.factorisations import cholesky, lu, qr
from dy2stat.program.primitives.linalg.spectra import (
    eigh,
    from_eigenvalues,
    from_singular_values,
    pinv,
    svd,
)
from dy2stat.program.primitives.linalg.substitution import solve_triangular, swap_rows
from dy2stat.program.primitives.linalg.systems import solve

__all__ = [
    "cholesky",
    "cofactors",
    "cofactors_slope",
    "det",
    "eigh",
    "from_eigenvalues",
    "from_singular_values",
    "lu",
    "matrix_exp",
    "matrix_exp_slope",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "swap_rows",
]
