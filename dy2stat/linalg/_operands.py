"""The checks and the steps that the functions of linear algebra share."""

import numpy as np

from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_float, check_ndim, invalid, shown
from dy2stat._ops.extents import are_same, decide, least, may_match
from dy2stat._ops.rearranging import permuted, positions, reshaped, swapped_perm
from dy2stat.program import primitives as prim
from dy2stat.program.types import INT64


def as_matrices(x: Tensor) -> Tensor:
    x = as_float(x)
    check_ndim(x, 2)
    if x.dtype == "float16":
        raise invalid("needs float32 or float64, not float16", TypeError)
    return x


def as_square(x: Tensor) -> Tensor:
    x = as_matrices(x)
    *batch, rows, columns = sizes(x)
    if not may_match([rows], [columns]):
        raise invalid(f"needs square matrices, not shape {shown(x)}")
    side = rows if isinstance(rows, int) else columns
    return reshaped(x, (*batch, side, side))


def transposed(x: Tensor) -> Tensor:
    return permuted(x, swapped_perm(x.ndim, -2, -1))


def is_wide(x: Tensor) -> bool:
    rows, columns = sizes(x)[-2:]
    what = f"how to factorise shape {shown(x)}"
    return not are_same(rows, columns) and decide(rows < columns, what)


def as_status(numbers: Tensor) -> Tensor:
    return convert(numbers, np.dtype("int32"))


def first_zero_pivot(factors: Tensor) -> Tensor:
    """For each LU factorisation, its position from 1, or 0 if there is none."""
    *batch, rows, columns = sizes(factors)
    side = least(rows, columns)
    if not isinstance(side, int) or side == 0:  # a minimum needs something to choose from
        factors = prim.unslice(factors, axis=len(batch), step=1, sizes=(0, rows + 1))
        factors = prim.unslice(factors, axis=len(batch) + 1, step=1, sizes=(0, columns + 1))
    pivots = prim.detach(factors).diagonal(0, -2, -1)
    numbers = convert(positions(sizes(pivots)[-1]) + 1, factors.dtype)
    first = prim.where(pivots == 0, numbers, np.inf).min(-1)
    return convert(prim.where(first <= side, first, 0), INT64)


def nan_where_failed(x: Tensor, status: Tensor) -> Tensor:
    """A failed matrix gives NaN, and takes no gradient. `status` may lack leading axes of `x`."""
    result: Tensor = prim.where(reshaped(status, (*sizes(status), 1, 1)) == 0, x, np.nan)
    return result
