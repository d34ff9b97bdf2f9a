"""The conversions and small formulas that the families share."""

import numpy as np

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.dtypes import default_float
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._ops.arguments import TensorLike, as_values, common_shape
from dy2stat._ops.extents import Size
from dy2stat.program import primitives as prim
from dy2stat.program.types import FLOAT64

Shape = tuple[Size, ...]


def parameters(*given: TensorLike) -> list[Tensor]:
    """Tensors of one float dtype. One that has it already is kept, so that it can be trained."""
    arrays = [
        x for x in given if isinstance(x, Tensor | np.ndarray) and type(x) is not TracedNumber
    ]
    floats = [x.dtype for x in arrays if x.dtype.kind == "f"]
    dtype = max(floats, key=lambda each: each.itemsize, default=default_float())
    return [as_values(x, dtype) for x in given]


def joint_shape(*tensors: Tensor) -> Shape:
    return common_shape(*map(sizes, tensors))


def widened(x: Tensor) -> Tensor:
    """`x` in float64, for a formula whose terms cancel."""
    return convert(x, FLOAT64)


def inside_unit_interval(probs: Tensor) -> Tensor:
    """`probs` kept from 0 and 1, as in Paddle, so that both logarithms are finite."""
    margin = float(np.finfo(probs.dtype).eps)
    return ops.clip(probs, margin, 1 - margin)


def times_log(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, and 0 where both are 0."""
    return x * ops.log(ops.where((x == 0) & (y == 0), 1, y))


def softplus(x: Tensor) -> Tensor:
    return apply(prim.softplus, x)


def sum_last(x: Tensor, count: int) -> Tensor:
    """The sum over that many last axes."""
    return ops.sum(x, list(range(-count, 0))) if count else x
