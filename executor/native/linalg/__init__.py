"""Factorisations and substitution in native code.

`grids` lets `elimination` and `orthogonal` state each algorithm once, for one small matrix or for
one in each lane of a vector. `blocked` has vectors run along the rows of a larger matrix, `lapack`
takes the largest, or `householder` in a C library, and `matrix_step` chooses among them.
"""

from dy2stat.executor.native.linalg.matrix_step import lower

__all__ = ["lower"]
