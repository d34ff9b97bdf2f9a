"""Brings the operands of an op to one dtype."""

from typing import Any

import numpy as np

from dy2stat._core.dispatch import constant
from dy2stat._core.dtypes import default_float
from dy2stat._core.tensor import Tensor, as_supported_array
from dy2stat._core.traced import TracedNumber
from dy2stat.program import primitives as prim
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.types import (
    BOOL,
    COMPLEX128,
    DIFFERENTIABLE,
    FLOAT64,
    INT64,
    DType,
    complex_dtype,
    real_dtype,
)

_KIND_RANK = {"b": 0, "u": 1, "i": 1, "f": 2}
_SCALARS = (bool, int, float, complex, np.bool_, np.number)
_NUMBERS = (*_SCALARS, TracedNumber)


def is_number(x: Any) -> bool:
    """Whether `x` is a scalar with no dtype of its own to insist on."""
    return isinstance(x, _NUMBERS)


def as_tensor(x: Any) -> Tensor:
    """A tensor as it is, and anything else as a constant."""
    if type(x) is Tensor:
        return x
    if isinstance(x, TracedNumber):
        return promote(x)[0] if x._numpy_dtype is None else convert(x, x._numpy_dtype)
    if isinstance(x, Tensor):
        return x
    if not isinstance(x, (*_SCALARS, np.ndarray, list, tuple, range)):
        raise TypeError(f"expected a Tensor, a number or an array, not {type(x).__name__}")
    return constant(as_supported_array(x))


def number_dtype(x: Any) -> DType:
    if isinstance(x, Tensor):
        return x.dtype
    if isinstance(x, bool | np.bool_):
        return BOOL
    if isinstance(x, complex | np.complexfloating):
        return COMPLEX128
    return INT64 if isinstance(x, int | np.integer) else FLOAT64


def result_dtype(*operands: Any, floating: bool = False) -> DType:
    """The highest kind wins. Within it, 0-d tensors yield to larger ones, and numbers to both.

    A complex operand makes the result complex, and competes as a float for its precision.
    """
    claims, is_complex = [], False
    for x in operands:
        dtype = number_dtype(x) if is_number(x) else x.dtype
        if dtype.kind == "c":
            dtype, is_complex = real_dtype(dtype), True
        claims.append(((_KIND_RANK[dtype.kind], -1 if is_number(x) else min(x.ndim, 1)), dtype))
    strongest = max(claim for claim, _ in claims)
    dtype = np.result_type(*[dtype for claim, dtype in claims if claim == strongest])
    is_only_numbers = strongest[1] < 0
    dtype = default_float() if (is_only_numbers if dtype.kind == "f" else floating) else dtype
    return complex_dtype(dtype) if is_complex else dtype


def convert(x: Any, dtype: DType) -> Tensor:
    """A tensor or a number as a tensor of this dtype."""
    if not isinstance(x, Tensor):
        if dtype.kind != "c" and isinstance(x, complex | np.complexfloating):
            return convert(constant(np.asarray(x)), dtype)  # which refuses to drop a part
        if dtype.kind in DIFFERENTIABLE:
            return constant(quiet_context().run(np.asarray, x, dtype))
        return constant(np.asarray(x.item() if isinstance(x, np.generic) else x, dtype))
    if x.dtype == dtype and type(x) is not TracedNumber:
        return x
    result: Tensor = prim.cast(x, dtype=dtype)
    return result


def promote(*operands: Any, floating: bool = False) -> list[Tensor]:
    """Tensors of one dtype, from tensors, arrays and numbers. `floating` rules out integers."""
    items = [x if isinstance(x, Tensor) or is_number(x) else as_tensor(x) for x in operands]
    dtype = result_dtype(*items, floating=floating)
    return [convert(x, dtype) for x in items]
