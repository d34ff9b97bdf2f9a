"""Products of vectors and matrices."""

from collections.abc import Sequence

from dy2stat._core.dispatch import bind, sizes
from dy2stat._core.promotion import as_tensor, promote
from dy2stat._core.shortcuts import shortcut_matmul
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import (
    TensorLike,
    as_axes,
    as_axis,
    as_int,
    as_numeric,
    check_ndim,
    common_shape,
    fits,
    invalid,
    is_integer,
    shown,
)
from dy2stat._ops.calling import method
from dy2stat._ops.concat_split import stack, unstack
from dy2stat._ops.extents import branch, may_match, product
from dy2stat._ops.rearranging import flattened, permuted, reshaped, stretched, with_axis
from dy2stat._ops.reductions import sum
from dy2stat._ops.sparse_tensor import SparseTensor
from dy2stat.program import primitives as prim

__all__ = [
    "addmm", "bmm", "cross", "dot", "inner", "kron", "matmul", "mm", "mv", "outer", "tensordot",
]  # fmt: skip

_FIRST_AXIS_OF_THREE = 9  # Paddle's way of saying so


def _operands(x: TensorLike, y: TensorLike) -> tuple[Tensor, Tensor]:
    x, y = as_numeric(x), as_numeric(y)
    if x.dtype != y.dtype:
        x, y = promote(x, y)
    return x, y


def _misfit(x: Tensor, y: Tensor) -> Exception:
    return invalid(f"cannot multiply shapes {shown(x)} and {shown(y)}")


def _matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    return bind(prim.matmul, (x, y), {"transpose_a": transpose_x, "transpose_b": transpose_y})


@method
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """The matrix product over the last two axes. The others broadcast; a vector has none."""
    transpose_x, transpose_y = bool(transpose_x), bool(transpose_y)
    if not (transpose_x or transpose_y) and (result := shortcut_matmul(x, y)) is not None:
        return result
    x, y = _operands(x, y)
    if x.ndim == 0 or y.ndim == 0:
        raise _misfit(x, y)
    transpose_x, transpose_y = transpose_x and x.ndim > 1, transpose_y and y.ndim > 1
    inner_y = -1 if transpose_y or y.ndim == 1 else -2
    if not may_match([sizes(x)[-2 if transpose_x else -1]], [sizes(y)[inner_y]]):
        raise _misfit(x, y)
    left = with_axis(x, 0) if x.ndim == 1 else x
    right = with_axis(y, 1) if y.ndim == 1 else y
    result = _batched_matmul(left, right, transpose_x, transpose_y)
    if left is x and right is y:
        return result
    *batch, rows, columns = sizes(result)
    return reshaped(result, [*batch, *[rows][: x.ndim - 1], *[columns][: y.ndim - 1]])


def _batched_matmul(x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    left, right = sizes(x), sizes(y)
    if len(left) > 2 and len(right) == 2 and not transpose_x:  # one matmul, with more rows
        rows = reshaped(x, (product(left[:-1]), left[-1]))
        result = _matmul(rows, y, False, transpose_y)
        return reshaped(result, (*left[:-1], sizes(result)[1]))
    batch = common_shape(left[:-2], right[:-2])
    x, y = stretched(x, (*batch, *left[-2:])), stretched(y, (*batch, *right[-2:]))
    return _matmul(x, y, transpose_x, transpose_y)


@tensor_method
def __matmul__(x: Tensor, y: TensorLike) -> Tensor:
    if type(y) is SparseTensor:
        return y.__rmatmul__(x)
    result = shortcut_matmul(x, y)
    return matmul(x, y) if result is None else result


@tensor_method
def __rmatmul__(y: Tensor, x: TensorLike) -> Tensor:
    return matmul(x, y)


@method
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The same as `matmul`."""
    return matmul(input, mat2)


@method
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    x, y = _operands(x, y)
    if (x.ndim, y.ndim) != (3, 3) or not fits(sizes(x)[:1], sizes(y)[:1]):
        raise _misfit(x, y)
    return matmul(x, y)


@method
def mv(x: Tensor, vec: Tensor) -> Tensor:
    """A matrix times a vector."""
    x, vec = _operands(x, vec)
    if (x.ndim, vec.ndim) != (2, 1):
        raise _misfit(x, vec)
    return matmul(x, vec)


@method
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """`beta * input + alpha * (x @ y)`."""
    return beta * as_tensor(input) + alpha * matmul(x, y)


@method
def dot(x: Tensor, y: Tensor) -> Tensor:
    """The inner product of two vectors, or of each pair of rows of two matrices."""
    x, y = _operands(x, y)
    check_ndim(x, 1, 2)
    if not fits(sizes(x), sizes(y)):
        raise _misfit(x, y)
    return sum(x * reshaped(y, sizes(x)), -1, x.dtype)


@method
def inner(x: Tensor, y: Tensor) -> Tensor:
    """The inner products, over the last axis, of each row of `x` with each row of `y`."""
    x, y = _operands(x, y)
    return tensordot(x, y, [[-1], [-1]]) if x.ndim and y.ndim else x * y


@method
def outer(x: Tensor, y: Tensor) -> Tensor:
    """The matrix of each element of `x` times each element of `y`."""
    x, y = _operands(x, y)
    return with_axis(flattened(x), 1) * flattened(y)


@method
def kron(x: Tensor, y: Tensor) -> Tensor:
    """The Kronecker product: a copy of `y` for each element of `x`, scaled by it."""
    x, y = _operands(x, y)
    pairs = list(zip((1,) * (y.ndim - x.ndim) + sizes(x), (1,) * (x.ndim - y.ndim) + sizes(y)))
    coarse = reshaped(x, [n for size, _ in pairs for n in (size, 1)])
    fine = reshaped(y, [n for _, size in pairs for n in (1, size)])
    return reshaped(coarse * fine, [product(pair) for pair in pairs])


@method
def cross(x: Tensor, y: Tensor, axis: int | None = _FIRST_AXIS_OF_THREE) -> Tensor:
    """The cross product along `axis`, which by default is the first of size 3."""
    x, y = _operands(x, y)
    shape = common_shape(sizes(x), sizes(y))

    def along(axis: int) -> Tensor:
        if not fits(shape[axis : axis + 1], [3]):
            raise invalid(f"needs an axis of size 3, not shapes {shown(x)} and {shown(y)}")
        (a, b, c), (p, q, r) = (unstack(stretched(each, shape), axis, 3) for each in (x, y))
        return reshaped(stack([b * r - c * q, c * p - a * r, a * q - b * p], axis), shape)

    def first_of_three(axis: int) -> Tensor:
        if axis >= len(shape) - 1:
            return along(axis)
        return branch(shape[axis] == 3, lambda: along(axis), lambda: first_of_three(axis + 1))

    if axis is None or axis == _FIRST_AXIS_OF_THREE:
        return first_of_three(0)
    return along(as_axis(axis, len(shape)))


@method
def tensordot(x: Tensor, y: Tensor, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """The products summed over pairs of axes.

    `axes` is a count, for the last of `x` and the first of `y`; a list for both; or one for each.
    """
    x, y = _operands(x, y)
    summed_x, summed_y = _paired_axes(axes, x.ndim, y.ndim)
    inner_x, inner_y = [sizes(x)[i] for i in summed_x], [sizes(y)[i] for i in summed_y]
    if not (fits if len(inner_x) > 1 else may_match)(inner_x, inner_y):
        raise _misfit(x, y)
    free_x = [axis for axis in range(x.ndim) if axis not in summed_x]
    free_y = [axis for axis in range(y.ndim) if axis not in summed_y]
    rows, columns = [sizes(x)[i] for i in free_x], [sizes(y)[i] for i in free_y]
    left = reshaped(permuted(x, [*free_x, *summed_x]), (product(rows), product(inner_x)))
    right = reshaped(permuted(y, [*summed_y, *free_y]), (product(inner_y), product(columns)))
    return reshaped(matmul(left, right), rows + columns)


def _paired_axes(axes: TensorLike, left: int, right: int) -> tuple[Sequence[int], Sequence[int]]:
    if is_integer(axes):
        count = as_int(axes)
        if not 0 <= count <= min(left, right):
            raise invalid(f"cannot sum over {count} axes of a {left}-d and a {right}-d tensor")
        return range(left - count, left), range(count)
    if len(axes) == 0 or is_integer(axes[0]):
        axes = [axes]
    return as_axes(axes[0], left), as_axes(axes[-1], right)
