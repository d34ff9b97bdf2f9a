"""The part of numpy that stays in the program: arithmetic, and reading one element."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2stat._core.promotion import convert, number_dtype
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedNumber, TracedTensor
from dy2stat._tracer.callbacks.log import CallKey
from dy2stat._tracer.merging.live import ARRAY_OF_TENSOR, Live, tensor_behind
from dy2stat._tracer.merging.values import number, scalar
from dy2stat._tracer.policy import name_of
from dy2stat._tracer.state.session import current
from dy2stat.program.location import user_location
from dy2stat.program.types import DTYPES

_ELEMENTWISE = {
    getattr(operator, name)
    for name in "add sub mul truediv floordiv mod pow neg abs lt le gt ge eq ne".split()  # noqa: SIM905
}


def array_of(tensor: Tensor, maker: str) -> Live | None:
    """A tensor's elements as an array. None if that will be changed, so Python must hold it."""
    session, key = current(), CallKey(maker, user_location())
    if session.strategy.holds_arrays or key in session.python.lessons.unfolded:
        return None
    session.fallbacks["holds_arrays"] = session.has_merged = True
    return Live(TracedTensor(Symbol(scalar(tensor))), ARRAY_OF_TENSOR, key)


def numpy_scalar(tensor: Tensor) -> Any:
    """A 0-d tensor as the scalar that numpy would give."""
    stored = number_dtype(tensor.dtype.type(0))
    result = number(scalar(convert(tensor, stored)))
    if type(result) is not TracedNumber:
        return tensor.dtype.type(result)
    result._numpy_dtype = tensor.dtype
    return result


def element(array: Any, key: Any) -> Any:
    """`array[key]`, if that is one element of a tensor; otherwise None."""
    tensor, positions = tensor_behind(array), key if type(key) is tuple else (key,)
    if tensor is None or len(positions) != tensor.ndim:
        return None
    is_number = all(type(x) in (int, TracedNumber) or isinstance(x, np.integer) for x in positions)
    return numpy_scalar(tensor[key]) if is_number else None


def part_of(array: np.ndarray, key: Any) -> Any:
    """`array[key]` for a key with run-time numbers in it."""
    session = current()
    if array.dtype not in DTYPES.values():
        session.rolling.forbid(f"the trips index an array of {array.dtype}")
    return _as_numpys(session.constant(array.copy())[key], "indexing")


def picked_by(array: np.ndarray, key: Tensor) -> Any:
    """`array[key]`, or None if only Python can do that."""
    return part_of(array, key) if array.dtype in DTYPES.values() else None


def _as_numpys(result: Tensor, maker: str) -> Any:
    if not result.ndim:
        return numpy_scalar(result)
    # A saved program has no arrays to hand to Python, so there a tensor serves best.
    if current().python.log is None:
        return result
    array = array_of(result, maker)
    if array is None:
        current().rolling.forbid("Python must hold the array that each trip makes")
    return array


def arithmetic(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """An operator in numpy's dtypes, if it has run-time operands and ops can do it; or None."""
    samples = [*map(_sample, operands)]
    is_numpys = any(isinstance(sample, np.ndarray | np.generic) for sample in samples)
    is_known = not any(type(x) in (TracedNumber, Live) for x in operands)
    if function not in _ELEMENTWISE or is_known or not is_numpys or any(x is None for x in samples):
        return None
    with np.errstate(all="ignore"):
        dtype = function(*samples).dtype
    working = np.result_type(*samples) if dtype.kind == "b" else dtype
    if working not in DTYPES.values():
        return None
    result = function(*[_operand(x, working) for x in operands])
    return _as_numpys(result, name_of(function))


def _sample(operand: Any) -> Any:
    """A value that numpy promotes as it would the operand. None if that is no number or array."""
    if type(operand) is TracedNumber:
        sample = np.ones((), operand._numpy_dtype or operand.dtype)[()]
        return sample.item() if operand._numpy_dtype is None else sample
    if type(operand) in (bool, int, float, complex):
        return operand
    is_real = type(operand) is np.ndarray or isinstance(operand, np.generic)
    array = operand if is_real else tensor_behind(operand)
    if array is None or array.dtype not in DTYPES.values():
        return None
    # numpy 1 promotes a scalar by its value, and an array by its dtype.
    return operand if is_real and not array.ndim else np.ones([1][: array.ndim], array.dtype)


def _operand(value: Any, dtype: np.dtype) -> Any:
    if type(value) in (bool, int, float, complex):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return current().constant(np.array(value, dtype))
    return convert(value if type(value) is TracedNumber else value._source, dtype)
