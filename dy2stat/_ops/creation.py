"""Functions that make tensors."""

import math
import reprlib
from typing import Any

import numpy as np

from dy2stat._core import writes
from dy2stat._core.dispatch import bind, constant, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype, default_float, dtype_of
from dy2stat._core.promotion import as_tensor, convert, is_number, number_dtype, promote
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, as_supported_array, tensor_method
from dy2stat._ops.arguments import (
    Scalar,
    ShapeLike,
    TensorLike,
    as_shape,
    as_size,
    as_values,
    dtype_or,
    invalid,
)
from dy2stat._ops.calling import method, public, spread_sizes
from dy2stat._ops.concat_split import stack
from dy2stat._ops.extents import Size, ceil_div, greatest
from dy2stat._ops.rearranging import positions, reshaped
from dy2stat._ops.storage import fitted
from dy2stat.device import check_cpu
from dy2stat.program import primitives as prim
from dy2stat.program.numpy_rules import quiet_context
from dy2stat.program.types import BOOL, FLOAT32, FLOAT64, INT64, Array, DType, complex_dtype

__all__ = [
    "arange", "assign", "clone", "empty", "empty_like", "eye", "from_numpy", "full",
    "full_like", "linspace", "logspace", "ones", "ones_like", "tensor", "to_tensor", "zeros",
    "zeros_like",
]  # fmt: skip


@public
def to_tensor(
    data: Any, dtype: DTypeLike | None = None, place: object = None, stop_gradient: bool = True
) -> Tensor:
    """A new tensor, with no history, from a number, nested lists, an array or a tensor.

    Python floats get the default dtype and Python ints int64. Arrays keep their dtype.
    """
    check_cpu(place)
    wanted = None if dtype is None else as_dtype(dtype)
    if _holds_tensors(data):
        result: Tensor = prim.detach(_from_tensors(data, wanted))
    else:
        result = constant(_as_array(data, wanted))
    if not stop_gradient:
        result.stop_gradient = False
    return result


def _holds_tensors(data: object) -> bool:
    if not isinstance(data, list | tuple):
        return isinstance(data, Tensor)
    kinds = set(map(type, data))
    return not kinds <= {int, float, bool, complex} and any(map(_holds_tensors, data))


def _from_tensors(data: Any, dtype: DType | None) -> Tensor:
    if not isinstance(data, list | tuple):
        return as_tensor(data) if dtype is None else as_values(data, dtype)
    items = [x if dtype is None and is_number(x) else _from_tensors(x, dtype) for x in data]
    return stack(promote(*items))


def _as_array(data: Any, dtype: DType | None) -> Array:
    try:
        if dtype is None:
            return as_supported_array(data)
        array = np.asarray(data)
    except ValueError:
        raise invalid("the lists differ in length, so they make no tensor") from None
    except TypeError:
        array = np.asarray(data)
    if array.dtype.kind not in "biufc":
        raise invalid(f"needs numbers, not {reprlib.repr(data)}", TypeError)
    if array.dtype.kind == "c" and dtype is not None and dtype.kind not in "cb":
        raise invalid(f"complex numbers would lose their imaginary part as {dtype}", TypeError)
    converted: Array = quiet_context().run(array.astype, dtype or dtype_of(array), "C")
    return converted


@public
def tensor(data: Any, dtype: DTypeLike | None = None) -> Tensor:
    """`to_tensor` under PyTorch's name, for use with `requires_grad=`."""
    return to_tensor(data, dtype)


@public
def from_numpy(ndarray: Array) -> Tensor:
    """A tensor with a copy of an array's data."""
    return to_tensor(ndarray)


@method
def clone(x: Tensor) -> Tensor:
    """A copy through which gradients flow."""
    return bind(prim.copy, (as_tensor(x),), {})


@public
def assign(x: TensorLike, output: Tensor | None = None) -> Tensor:
    """A copy of `x`, written into `output` if that is given."""
    source = clone(_from_tensors(x, None)) if _holds_tensors(x) else to_tensor(x)
    if output is None:
        return source
    if output.is_leaf and not output.stop_gradient:
        writes.overwrite(output, fitted(source, output))
        return output
    return writes.update(output, lambda old: fitted(source, old))


def filled(shape: tuple[Size, ...], value: Scalar, dtype: DType) -> Tensor:
    scalar = as_values(value, dtype)
    if isinstance(value, Tensor | np.ndarray):
        scalar = prim.detach(reshaped(scalar, ()))
    if state.trace is None:  # real elements, which compiled calls then take without a copy
        return constant(np.full(shape, scalar._data))
    return bind(prim.broadcast, (scalar,), {"sizes": shape})


@public
def full(shape: ShapeLike, fill_value: Scalar, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor with one value throughout. An int gives floats, unless `dtype` says otherwise."""
    kind, floats = number_dtype(fill_value).kind, default_float()
    default = BOOL if kind == "b" else complex_dtype(floats) if kind == "c" else floats
    return filled(as_shape(shape), fill_value, dtype_or(dtype, default))


@public
@spread_sizes(0)
def zeros(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of zeros."""
    return full(shape, 0, dtype)


@public
@spread_sizes(0)
def ones(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1, dtype)


@public
@spread_sizes(0)
def empty(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor to be filled in. It starts as zeros."""
    return full(shape, 0, dtype)


@public
def full_like(x: Tensor, fill_value: Scalar, dtype: DTypeLike | None = None) -> Tensor:
    """One value throughout, in the shape and by default the dtype of `x`."""
    x = as_tensor(x)
    return filled(sizes(x), fill_value, dtype_or(dtype, x.dtype))


@public
def zeros_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros in the shape and by default the dtype of `x`."""
    return full_like(x, 0, dtype)


@public
def ones_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """Ones in the shape and by default the dtype of `x`."""
    return full_like(x, 1, dtype)


@public
def empty_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor like `x`, to be filled in. It starts as zeros."""
    return full_like(x, 0, dtype)


@method
def new_full(
    x: Tensor, shape: ShapeLike, fill_value: Scalar, *, dtype: DTypeLike | None = None
) -> Tensor:
    """One value throughout, by default in this tensor's dtype."""
    return full(shape, fill_value, dtype_or(dtype, x.dtype))


@method
@spread_sizes(1)
def new_zeros(x: Tensor, shape: ShapeLike, *, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros, by default in this tensor's dtype."""
    return new_full(x, shape, 0, dtype=dtype)


@method
@spread_sizes(1)
def new_ones(x: Tensor, shape: ShapeLike, *, dtype: DTypeLike | None = None) -> Tensor:
    """Ones, by default in this tensor's dtype."""
    return new_full(x, shape, 1, dtype=dtype)


tensor_method(new_zeros, "new_empty")


def _scalars(dtype: DType, *values: Scalar) -> list[Tensor]:
    return [prim.detach(reshaped(as_values(value, dtype), ())) for value in values]


@public
def arange(
    start: Scalar = 0, end: Scalar | None = None, step: Scalar = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """Numbers `step` apart, from `start` to just before `end`; or from 0 to before `start`."""
    if end is None:
        start, end = 0, start
    if not isinstance(step, Tensor) and step == 0:
        raise invalid("the step cannot be zero")
    is_whole = all(number_dtype(x).kind != "f" for x in (start, end, step))
    first, last, stride = (
        as_size(x) if is_whole else _scalars(FLOAT64, x)[0] if isinstance(x, Tensor) else float(x)
        for x in (start, end, step)
    )
    wanted = dtype_or(dtype, INT64 if is_whole else default_float())
    if is_whole:
        values = positions(greatest(ceil_div(last - first, stride), 0))
    else:
        values = convert(positions(_count(first, last, stride, wanted)), FLOAT64)
    if isinstance(stride, Tensor) or stride != 1:
        values = values * stride
    if isinstance(first, Tensor) or first != 0:
        values = values + first
    return convert(values, wanted)


def _count(start: Scalar, end: Scalar, step: Scalar, dtype: DType) -> Size:
    """Counted in the precision of the result, as Paddle does: rounding can add or save a step."""
    precision = FLOAT64 if dtype == FLOAT64 else FLOAT32
    if any(isinstance(x, Tensor) for x in (start, end, step)):
        first, last, stride = _scalars(precision, start, end, step)
        return greatest(as_size(convert(prim.ceil((last - first) / stride), INT64)), 0)
    if not math.isfinite(end - start + step):
        raise invalid(f"cannot count from {start} to {end} in steps of {step}")
    rounded = precision.type
    return max(math.ceil((rounded(end) - rounded(start)) / rounded(step)), 0)


@public
def linspace(start: Scalar, stop: Scalar, num: Size, dtype: DTypeLike | None = None) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    (count,) = as_shape([num])
    first, last = _scalars(FLOAT64, start, stop)
    gaps = greatest(count - 1, 1)
    steps = positions(count)
    values = prim.where(steps == gaps, last, first + steps * ((last - first) / gaps))
    return convert(values, dtype_or(dtype, default_float()))


@public
def logspace(
    start: Scalar, stop: Scalar, num: Size, base: Scalar = 10.0, dtype: DTypeLike | None = None
) -> Tensor:
    """`base` to the powers `linspace(start, stop, num)`."""
    powers = prim.pow_(*_scalars(FLOAT64, base), linspace(start, stop, num, FLOAT64))
    return convert(powers, dtype_or(dtype, default_float()))


@public
def eye(num_rows: Size, num_columns: Size = None, dtype: DTypeLike | None = None) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    rows, columns = as_shape([num_rows, num_rows if num_columns is None else num_columns])
    return convert(positions(rows, 1) == positions(columns), dtype_or(dtype, default_float()))
