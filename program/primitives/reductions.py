"""Primitives that combine the elements along axes. A reduction drops its axes."""

from collections.abc import Callable, Sequence

import numpy as np

from dy2stat.program.numpy_rules import numpy_where
from dy2stat.program.primitive import (
    Operand,
    Primitive,
    Rows,
    Rule,
    all_before_axis,
    before_axis,
    sample,
)
from dy2stat.program.primitives.checks import ANY_KIND, FLOATS, NUMBERS, check_axes, common_dtype
from dy2stat.program.primitives.elementwise import abs_, cast, eq, exp, log, where
from dy2stat.program.primitives.shapes import (
    broadcast,
    concat,
    full_like,
    reshape,
    shape_of,
    size_of,
    slice_,
    sum_axes,
)
from dy2stat.program.sizes import at_most
from dy2stat.program.types import INT64, Array, TensorType, format_shape, may_equal, replace_axis

Axes = tuple[int, ...]


def _without(x: TensorType, axes: Axes) -> TensorType:
    check_axes(x, *axes)
    return TensorType(x.dtype, tuple(size for i, size in enumerate(x.shape) if i not in axes))


def _check_not_empty(x: TensorType, axes: Axes) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"shape {format_shape(x.shape)} is empty along axes {list(axes)}")


def _before_axes(x: TensorType, *, axes: Axes) -> Rows:
    return Rows(min(axes, default=x.ndim))


def _reduction(
    name: str,
    numpy: Callable[..., Array],
    vjp: Rule,
    kinds: str,
    *,
    needs_elements: bool = False,
    linear: Sequence[int] = (),
    decomposition: Rule | None = None,
) -> Primitive:
    def infer(x: TensorType, *, axes: Axes) -> TensorType:
        common_dtype(x, kinds=kinds)
        result = _without(x, axes)
        if needs_elements:
            _check_not_empty(x, axes)
        return result

    samples = [sample((2, 3, 2), axes=axes) for axes in [(1,), (0, 2), (0, 1, 2)]]
    return Primitive(
        name,
        infer,
        numpy,
        [vjp],
        decomposition,
        rows=_before_axes,
        linear=linear,
        takes_complex=bool(linear),
        samples=samples,
    )


def keep_axes(reduced: Operand, x: Operand, axes: Axes) -> Operand:
    """Give a reduction of `x` its axes back, with size 1."""
    sizes = [1 if axis in axes else size_of(x, axis) for axis in range(len(x.shape))]
    return reshape(reduced, sizes=tuple(sizes))


def _sum_vjp(grad: Operand, _: Operand, x_type: Operand, axes: Axes) -> Operand:
    return broadcast(keep_axes(grad, x_type, axes), sizes=shape_of(x_type))


sum_ = _reduction("sum", lambda x, *, axes: sum_axes(x, axes), _sum_vjp, NUMBERS, linear=[0])


def _extremum_vjp(grad: Operand, out: Operand, x: Operand, axes: Axes) -> Operand:
    """Ties share the gradient equally."""
    hit = eq(x, keep_axes(out, x, axes))
    return where(hit, keep_axes(grad / sum_(cast(hit, dtype=x.dtype), axes=axes), x, axes), 0)


max_ = _reduction(
    "max", lambda x, *, axes: x.max(axes), _extremum_vjp, ANY_KIND, needs_elements=True
)
min_ = _reduction(
    "min", lambda x, *, axes: x.min(axes), _extremum_vjp, ANY_KIND, needs_elements=True
)


def with_least_item(x: Operand, axis: int) -> Operand:
    """Floats with -inf put first along an axis, so that they have a maximum even if it is empty."""
    least = broadcast(np.asarray(-np.inf, x.dtype), sizes=replace_axis(shape_of(x), axis, 1))
    return concat(least, x, axis=axis)


def _logsumexp(x: Array, *, axes: Axes) -> Array:
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    peak = numpy_where(np.isfinite(peak), peak, 0)
    return np.log(sum_axes(np.exp(x - peak), axes)) + peak.squeeze(axes)


def _logsumexp_by_parts(x: Operand, *, axes: Axes) -> Operand:
    padded = x
    for axis in axes:
        if x.shape[axis] is None or not at_most(1, x.shape[axis]):
            padded = with_least_item(padded, axis)
    peak = max_(padded, axes=axes)
    peak = where(abs_(peak) < np.inf, peak, 0)
    return log(sum_(exp(x - keep_axes(peak, x, axes)), axes=axes)) + peak


logsumexp = _reduction(
    "logsumexp",
    _logsumexp,
    lambda grad, out, x, axes: keep_axes(grad, x, axes) * exp(x - keep_axes(out, x, axes)),
    FLOATS,
    decomposition=_logsumexp_by_parts,
)


def _position_type(x: TensorType, *, axis: int) -> TensorType:
    result = _without(x, (axis,))
    _check_not_empty(x, (axis,))
    return TensorType(INT64, result.shape)


argmax = Primitive(
    "argmax", _position_type, np.argmax, rows=before_axis, samples=[sample((3, 4), axis=0)]
)
argmin = Primitive(
    "argmin", _position_type, np.argmin, rows=before_axis, samples=[sample((3, 4), axis=1)]
)

# Scans


def flip(x: Operand, axis: int) -> Operand:
    length = size_of(x, axis)
    return slice_(x, axis=axis, step=-1, sizes=(length - 1, length))


def _shift(x: Operand, first: float, axis: int) -> Operand:
    """Move the items one place on: `first` comes in and the last drops out."""
    filler = broadcast(np.asarray(first, x.dtype), sizes=replace_axis(shape_of(x), axis, 1))
    return slice_(concat(filler, x, axis=axis), axis=axis, step=1, sizes=(0, size_of(x, axis)))


def _scan_type(x: TensorType, *, axis: int) -> TensorType:
    common_dtype(x, kinds=NUMBERS)
    check_axes(x, axis)
    return x


cumsum: Primitive = Primitive(
    "cumsum",
    _scan_type,
    lambda x, *, axis: x.cumsum(axis, x.dtype),
    vjp=[lambda grad, _, _x, axis: flip(cumsum(flip(grad, axis), axis=axis), axis)],
    linear=[0],
    rows=before_axis,
    takes_complex=True,
    samples=[sample((3, 4), axis=0), sample((3, 4), axis=1)],
)


def _recurrence_type(factor: TensorType, term: TensorType, *, axis: int) -> TensorType:
    common_dtype(factor, term)
    if not may_equal(factor.shape, term.shape):
        raise ValueError(f"factors {factor} and terms {term} differ in shape")
    return _scan_type(term, axis=axis)


def _recurrence(factor: Array, term: Array, *, axis: int) -> Array:
    factor, total = (np.moveaxis(x, axis, 0).copy() for x in (factor, term))
    reach = 1
    while reach < len(total):  # each round doubles how far back an item has looked
        earlier = total[:-reach]
        total[reach:] += np.where(earlier == 0, earlier, factor[reach:] * earlier)
        factor[reach:] = factor[reach:] * factor[:-reach]
        reach *= 2
    return np.moveaxis(total, 0, axis)


def _term_vjp(grad: Operand, _: Operand, factor: Operand, _term: Operand, axis: int) -> Operand:
    backwards = _shift(flip(factor, axis), 0, axis)
    return flip(recurrence(backwards, flip(grad, axis), axis=axis), axis)


def _factor_vjp(grad: Operand, out: Operand, factor: Operand, _term: Operand, axis: int) -> Operand:
    return _term_vjp(grad, out, factor, _term, axis) * _shift(out, 0, axis)


# out[i] = factor[i] * out[i - 1] + term[i]. Products differentiate through it with no division,
# so they stay right at zeros.
recurrence = Primitive(
    "recurrence",
    _recurrence_type,
    _recurrence,
    vjp=[_factor_vjp, _term_vjp],
    linear=[1],
    rows=all_before_axis,
    samples=[sample((2, 5), (2, 5), axis=1)],
)


def products_before(x: Operand, axis: int) -> Operand:
    """For each item along `axis`, the product of those before it."""
    return recurrence(_shift(x, 0, axis), _shift(full_like(x, 0), 1, axis), axis=axis)


def _prod_vjp(grad: Operand, _: Operand, x: Operand, axes: Axes) -> Operand:
    grad = keep_axes(grad, x, axes)
    for axis in axes:
        after = flip(products_before(flip(x, axis), axis), axis)
        grad = grad * (products_before(x, axis) * after)
        x = keep_axes(prod(x, axes=(axis,)), x, (axis,))
    return grad


prod = _reduction("prod", lambda x, *, axes: x.prod(axes, x.dtype), _prod_vjp, NUMBERS)
