"""Matrix multiplication."""

from typing import TypeVar

import numpy as np

from dy2stat.program.primitive import Attrs, Operand, Primitive, Rows, sample
from dy2stat.program.primitives.checks import NUMBERS, common_dtype
from dy2stat.program.types import Array, TensorType, format_shape, may_equal

Size = TypeVar("Size", bound=int | None)


def summed_size(left: tuple[Size, ...], attrs: Attrs) -> Size:
    """How many terms each element of a matmul adds up, given the shape of its left operand."""
    return left[-2 if attrs["transpose_a"] else -1]


def _matmul_type(
    a: TensorType, b: TensorType, *, transpose_a: bool, transpose_b: bool
) -> TensorType:
    dtype = common_dtype(a, b, kinds=NUMBERS)
    if a.ndim >= 2 and b.ndim >= 2:
        rows, inner_a = a.shape[-2:][:: -1 if transpose_a else 1]
        inner_b, columns = b.shape[-2:][:: -1 if transpose_b else 1]
        if may_equal((*a.shape[:-2], inner_a), (*b.shape[:-2], inner_b)):
            return TensorType(dtype, (*a.shape[:-2], rows, columns))
    raise ValueError(f"cannot multiply shapes {format_shape(a.shape)} and {format_shape(b.shape)}")


def _matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    result: Array = np.matmul(
        a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
    )
    return result


def _matmul_rows(a: TensorType, b: TensorType, *, transpose_a: bool, transpose_b: bool) -> Rows:
    return Rows(a.ndim - 2, (0, 1)) if a.ndim > 2 else Rows(0 if transpose_a else 1)


def _left_vjp(
    grad: Operand, _: Operand, _a: Operand, b: Operand, transpose_a: bool, transpose_b: bool
) -> Operand:
    if transpose_a:
        return matmul(b, grad, transpose_a=transpose_b, transpose_b=True)
    return matmul(grad, b, transpose_a=False, transpose_b=not transpose_b)


def _right_vjp(
    grad: Operand, _: Operand, a: Operand, _b: Operand, transpose_a: bool, transpose_b: bool
) -> Operand:
    if transpose_b:
        return matmul(grad, a, transpose_a=True, transpose_b=transpose_a)
    return matmul(a, grad, transpose_a=not transpose_a, transpose_b=False)


# Both operands have the same rank, 2 or more, and the same sizes before their last two axes.
matmul = Primitive(
    "matmul",
    _matmul_type,
    _matmul,
    vjp=[_left_vjp, _right_vjp],
    linear=[0, 1],
    rows=_matmul_rows,
    takes_complex=True,
    samples=[
        sample((2, 3), (3, 4), transpose_a=False, transpose_b=False),
        sample((3, 2), (3, 4), transpose_a=True, transpose_b=False),
        sample((2, 2, 3), (2, 4, 3), transpose_a=False, transpose_b=True),
        sample((3, 2), (4, 3), transpose_a=True, transpose_b=True),
    ],
)
