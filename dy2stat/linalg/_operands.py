"""The checks that the functions of linear algebra share."""

from dy2stat._core.dispatch import sizes
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_float, check_ndim, invalid, shown
from dy2stat._ops.extents import may_match
from dy2stat._ops.rearranging import permuted, reshaped, swapped_perm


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
