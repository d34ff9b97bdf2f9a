"""Reads the many forms in which axes, sizes and operands may be given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2stat._core.dispatch import apply, is_eager_float, named, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype, default_float
from dy2stat._core.operators import as_number
from dy2stat._core.promotion import as_tensor, convert, promote
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedNumber
from dy2stat._ops.extents import Size, all_same, broadcast_sizes, element_of, known
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import COMPLEX_REFUSAL
from dy2stat.program.types import BOOL, DIFFERENTIABLE, INT64, DType, broadcast_shapes, format_shape

Axes = int | Sequence[int] | Tensor | None
ShapeLike = Sequence[int | Tensor] | Tensor | int
Scalar = float | Tensor
TensorLike = Any  # a tensor, or an array, list or number that stands for a constant one

_PLAIN = (int, float)
_SEQUENCES = (list, tuple, range)
_GAP = "\0"  # in a message, for a number that only the call knows


def invalid(message: str, kind: type[Exception] = ValueError) -> Exception:
    """An error under the name of the function that the user called."""
    return named(kind(message))


def require(condition: Tensor | bool, problem: str, *shapes: Sequence[Size]) -> None:
    """A check on data or sizes. Under a trace it becomes part of the program.

    The `shapes` fill the `{}` in `problem`, with the sizes of the call that fails.
    """
    if state.trace is None or isinstance(condition, bool):
        if not condition:
            raise invalid(problem.format(*map(shown, shapes)) if shapes else problem)
        return
    unknown = [state.trace.cut(n) for shape in shapes for n in shape if isinstance(n, Tensor)]
    spelt = (", ".join(map(_size_or_gap, shape)) for shape in shapes)
    message = str(invalid(problem.format(*map("[{}]".format, spelt)) if shapes else problem))
    failed = state.trace.operand(prim.not_(condition))
    texts, styles = tuple(message.split(_GAP)), ("number",) * len(unknown)
    prim.raise_(failed, *unknown, kind="ValueError", site="", texts=texts, styles=styles)


def _size_or_gap(size: Size) -> str:
    return _GAP if isinstance(size, Tensor) else "?" if size is None else str(size)


def fits(a: Sequence[Size], b: Sequence[Size]) -> bool:
    """Whether two shapes may be equal. Where a trace cannot tell, each call checks it."""
    same = all_same(a, b)
    if not isinstance(same, bool):
        require(same, "shapes {} and {} must be the same", a, b)
    return same is not False


def shown(x: Tensor | Sequence[Size]) -> str:
    """A shape, or that of a tensor, for a message."""
    return format_shape(known(sizes(x) if isinstance(x, Tensor) else x))


def as_float(x: TensorLike) -> Tensor:
    if is_eager_float(x):
        return x
    x = as_tensor(x)
    if x.dtype.kind == "c":
        raise invalid(COMPLEX_REFUSAL, TypeError)
    return x if x.dtype.kind == "f" else convert(x, default_float())


def as_inexact(x: TensorLike) -> Tensor:
    """`as_float`, for a function that takes complex tensors too."""
    x = as_tensor(x)
    return x if x.dtype.kind in DIFFERENTIABLE else convert(x, default_float())


def alike(x: TensorLike, y: TensorLike) -> Sequence[TensorLike]:
    """Two operands for a primitive: `promote`, with a short cut where that changes nothing."""
    if state.trace is None and isinstance(x, Tensor):
        dtype = x._data.dtype
        if (
            y._data.dtype is dtype
            if isinstance(y, Tensor)
            else type(y) in _PLAIN and dtype.kind == "f"
        ):
            return x, y
    return promote(x, y)


def as_numeric(x: TensorLike) -> Tensor:
    """A tensor with which to do arithmetic, in which bools count as 0 and 1."""
    if is_eager_float(x):
        return x
    x = as_tensor(x)
    return convert(x, INT64) if x.dtype == BOOL else x


def as_mask(x: TensorLike) -> Tensor:
    return convert(as_tensor(x), BOOL)


def as_index(x: TensorLike) -> Tensor:
    index = as_tensor(signed(x))
    if index.dtype.kind not in "iu" and 0 not in known(sizes(index)):
        raise invalid(f"an index must hold integers, not {index.dtype}", TypeError)
    return convert(index, INT64)


def signed(x: TensorLike) -> TensorLike:
    """A uint16 or uint32 array as int64, for an argument that is converted in any case."""
    is_unsigned = isinstance(x, np.ndarray) and x.dtype.kind == "u" and x.itemsize in (2, 4)
    return np.asarray(x, INT64) if is_unsigned else x


def within(index: Tensor, count: Size) -> Tensor:
    """The index, once it is known to lie in [0, count): none counts from the end."""
    if state.trace is not None:  # a negative one is pushed out of the range that is checked
        index = apply(prim.where, index < 0, index - count, index)
    elif (least := index._data.min(initial=0)) < 0:
        raise invalid(f"index {least} is negative", IndexError)
    return apply(prim.wrap_index, index, sizes=(count,))


def as_values(x: TensorLike, dtype: DType) -> Tensor:
    """Anything as a tensor of this dtype. Python floats are not rounded on the way."""
    if isinstance(x, list | tuple):
        x = np.asarray(x)
    is_ready = isinstance(x, Tensor | int | float | complex)
    return convert(x if is_ready else as_tensor(signed(x)), dtype)


def dtype_or(dtype: DTypeLike | None, default: DType) -> DType:
    return default if dtype is None else as_dtype(dtype)


def is_integer(x: object) -> bool:
    """Whether `x` is one whole number: an int, or a 0-d array or tensor of integers."""
    if isinstance(x, Tensor | np.ndarray | np.generic):
        return x.ndim == 0 and x.dtype.kind in "iu"
    return isinstance(x, int) and not isinstance(x, bool)


def as_size(x: object) -> Size:
    """An int; or a traced number, if `x` is a tensor whose value only a run will tell."""
    if type(x) is int:
        return x
    if isinstance(x, int | np.integer):
        return int(x)
    if not isinstance(x, Tensor | np.ndarray):
        raise invalid(f"expected an integer, not {x!r}", TypeError)
    shape = known(sizes(x)) if isinstance(x, Tensor) else x.shape
    if x.dtype.kind not in "iu" or any(size not in (1, None) for size in shape):
        raise invalid(f"expected one integer, not {x.dtype}{format_shape(shape)}", TypeError)
    if isinstance(x, np.ndarray):
        return x.item()
    if state.trace is None:
        return x._data.item()
    found = element_of(state.trace.stand_in(x)._symbol.value)
    if found is not None:
        return found if isinstance(found, int) else TracedNumber(Symbol(found))
    return as_number(
        prim.reshape(convert(x, INT64), sizes=()) if shape else convert(x, INT64)._current()
    )


def as_sizes(shape: object) -> tuple[Size, ...]:
    """Sizes from a sequence, from a vector of integers, or from one alone."""
    if isinstance(shape, _SEQUENCES):
        return tuple([size if type(size) is int else as_size(size) for size in shape])
    if isinstance(shape, Tensor | np.ndarray) and shape.ndim == 1:
        return tuple([as_size(size) for size in shape])
    return (as_size(shape),)


def as_shape(shape: ShapeLike) -> tuple[Size, ...]:
    result = as_sizes(shape)
    for size in result:
        if isinstance(size, int) and size < 0:
            raise invalid(f"shape {shown(result)} has a negative size")
    return result


def as_int(x: object) -> int:
    """An integer that decides which ops run, so that a trace must know it."""
    if isinstance(x, Tensor):
        x = x._read("using a tensor as an axis or a count")
    return int(as_size(x))


def as_ints(x: object) -> list[int]:
    if isinstance(x, Tensor):
        x = x._read("using a tensor as axes")
    items = x if isinstance(x, list | tuple) else as_sizes(x)
    return [each if type(each) is int else as_int(each) for each in items]


def as_axis(axis: object, ndim: int) -> int:
    """The axis counted from the front. A 0-d tensor passes for one with a single axis."""
    if type(axis) is not int:
        axis = as_int(axis)
    count = ndim or 1
    if not -count <= axis < count:
        raise invalid(f"axis {axis} is out of range for a {ndim}-d tensor")
    return int(axis % count)


def as_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes in the order given. None stands for all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int and -ndim <= axes < ndim:
        return (axes % ndim,)
    given = as_ints(axes)
    result = tuple([as_axis(axis, ndim) for axis in given])
    if len(set(result)) < len(result):
        raise invalid(f"axes {given} name one axis twice")
    return result if ndim else ()


def common_shape(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """The sizes that these shapes broadcast to."""
    try:
        broadcast_shapes(*map(known, shapes))
    except ValueError as error:
        raise named(error) from None
    return broadcast_sizes(*shapes)


def check_ndim(x: Tensor, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"{least} or more" if most is None else f"{least} to {most}"
        raise invalid(f"needs {least if least == most else wanted} axes, not shape {shown(x)}")
