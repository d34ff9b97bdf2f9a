"""Jacobians and Hessians, whose rows are computed when they are asked for."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2stat._core.dispatch import sizes
from dy2stat._core.lanes import map_lanes, noted_jacobian
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Shape, Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._ops.arguments import check_ndim, invalid, shown
from dy2stat._ops.concat_split import stack
from dy2stat._ops.creation import clone, zeros, zeros_like
from dy2stat._ops.extents import Size, may_match, product
from dy2stat._ops.rearranging import permuted, positions, reshaped, swapped_perm
from dy2stat._ops.shapes import moveaxis
from dy2stat.autograd._grad import Tensors, grad
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.batching import NotBatchable
from dy2stat.program.ir import Value

# Rows that are taken one by one can share a pass of forward mode with other calls of `grad`.
_MOST_SINGLE_ROWS = 4


def check_real(tensors: Sequence[Tensor]) -> None:
    """Unless a function is holomorphic, no one complex matrix holds its derivatives."""
    if any(x.dtype.kind == "c" for x in tensors):
        raise invalid("needs real tensors on both sides, not complex: use as_real()", TypeError)


class Jacobian:
    """The derivatives of `ys` by `xs`. Index it like a tensor; `[:]` gives the whole.

    Its axes are the batch, if any, then one for the elements of `ys` and one for those of `xs`,
    unless that is a single number.
    """

    __array_priority__ = 101  # as with a tensor, an array on its left gives way

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool = False) -> None:
        self._axis = int(is_batched)
        for each in (ys, xs):
            check_ndim(each, self._axis)
        check_real([ys, xs])
        if not may_match(sizes(ys)[: self._axis], sizes(xs)[: self._axis]):
            raise invalid(f"shapes {shown(ys)} and {shown(xs)} differ in their batch size")
        with recording(True):
            self._ys, self._xs = self._flattened(ys), xs
        self._has_rows = ys.ndim > self._axis
        self._rows: dict[int, Tensor] = {}

    @property
    def shape(self) -> Shape:
        """The shape of the whole."""
        return Shape([*self._ys.shape, *self._row_shape[self._axis :]])

    @property
    def _row_shape(self) -> tuple[Size, ...]:
        return self._flat_shape(self._xs)

    def _flat_shape(self, x: Tensor) -> tuple[Size, ...]:
        batch, rest = sizes(x)[: self._axis], sizes(x)[self._axis :]
        return (*batch, product(rest)) if rest else batch

    def _flattened(self, x: Tensor) -> Tensor:
        return reshaped(x, self._flat_shape(x)) if x.ndim > self._axis + 1 else x

    def __getitem__(self, key: Any) -> Tensor:
        if not self._has_rows:
            return self._row(0)[key]
        entries = list(key) if isinstance(key, tuple) else [key]
        if not all(type(entry) is slice or _is_position(entry) for entry in entries):
            return self._whole()[key]
        entries += [slice(None)] * (self._axis + 1 - len(entries))
        count, wanted = sizes(self._ys)[self._axis], entries[self._axis]
        is_fixed = isinstance(count, int)
        if _is_position(wanted):
            del entries[self._axis]
            is_known = is_fixed and type(wanted) is int
            return self._row(range(count)[wanted] if is_known else wanted)[tuple(entries)]
        entries[self._axis] = slice(None)
        if state.trace is None or (is_fixed and len(range(count)[wanted]) <= _MOST_SINGLE_ROWS):
            return self._stacked(range(count)[wanted])[tuple(entries)]
        return self._all_at_once(wanted)[tuple(entries)]

    def _row(self, row: int) -> Tensor:
        if state.trace is not None:  # a row from one branch would not exist in another
            return self._differentiate(row)
        if row not in self._rows:
            self._rows[row] = self._differentiate(row)
        return clone(self._rows[row])

    def _differentiate(self, row: int | Tensor) -> Tensor:
        with recording(True):
            y = self._ys[..., row] if self._has_rows else self._ys
        (slopes,) = grad(y, self._xs, create_graph=True, allow_unused=True)
        return self._flattened(or_zeros(slopes, self._xs))

    def _stacked(self, rows: range) -> Tensor:
        if rows:
            return stack([self._row(row) for row in rows], self._axis)
        shape = self._row_shape
        return zeros([*shape[: self._axis], 0, *shape[self._axis :]], self._xs.dtype)

    def _all_at_once(self, wanted: slice) -> Tensor:
        """The rows by reverse mode or, if there are fewer columns, those by forward mode."""
        axis, ys, xs = self._axis, self._ys, self._xs
        rows, columns = positions(sizes(ys)[axis])[wanted], self._row_shape[axis:]
        counts = (*sizes(rows), *columns)
        is_tall = all(type(n) is int for n in counts) and counts[0] > 2 * product(columns)
        try:
            with recording(True):
                if not (is_tall and columns):

                    def by_row() -> Tensor:
                        return moveaxis(self._products(ys, xs, rows), 0, axis)

                    is_whole = wanted == slice(None)
                    return noted_jacobian(by_row, ys, xs, axis) if is_whole else by_row()
                # A gradient is linear in its seed, so its gradient by that is forward mode.
                seed = zeros_like(ys).requires_grad_()
                (slopes,) = grad(ys, xs, seed, create_graph=True, allow_unused=True)
                by_column = self._products(or_zeros(slopes, xs), seed, positions(columns[0]))
                return moveaxis(by_column, 0, -1)[..., wanted, :]
        except NotBatchable:  # A gradient's rule calls back into Python.
            return self._looped(rows)

    def _products(self, ys: Tensor, xs: Tensor, places: Tensor) -> Tensor:
        """The gradient of the element of `ys` at each place, stacked."""
        flat = self._flat_shape(ys)

        def gradient(lanes: list[Tensor]) -> list[Tensor]:
            unit = convert(positions(flat[-1]) == lanes[0], ys.dtype)
            seed = reshaped(prim.broadcast(unit, sizes=flat), sizes(ys))
            (slopes,) = grad(ys, xs, seed, create_graph=True, allow_unused=True)
            return [self._flattened(or_zeros(slopes, xs))]

        ((stacked, is_batched),) = map_lanes(gradient, [places])
        shape = (*sizes(places), *self._flat_shape(xs))
        return stacked if is_batched else prim.broadcast(stacked, sizes=shape)

    def _looped(self, rows: Tensor) -> Tensor:
        """One trip of a loop for each row."""
        trace, recorded = state.trace, []
        assert trace is not None

        def trip(_: list[Value], items: list[Value]) -> tuple[np.bool_, list[Value], list[Value]]:
            slopes = self._differentiate(trace.result(items[0], recorded=False))
            recorded.append(trace.is_recorded(slopes))
            return np.True_, [], [trace.operand(slopes)]

        numbers = trace.cut(rows)
        (stacked,) = regions.loop(trip, [], [numbers], limit=prim.size_of(numbers, 0)).stacked
        whole = reshaped(trace.result(stacked, any(recorded)), (*sizes(rows), *self._row_shape))
        return permuted(whole, swapped_perm(whole.ndim, 0, self._axis))

    def _whole(self) -> Tensor:
        return self[:] if self._has_rows else self._row(0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._whole(), name)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return self._whole().__array__(*args, **kwargs)

    def __neg__(self) -> Tensor:
        return -self._whole()


def _is_position(entry: Any) -> bool:
    """An int, or the counter of a loop that has rolled."""
    return type(entry) is int or (isinstance(entry, TracedNumber) and entry.dtype.kind == "i")


def _define_operator(name: str, reflects: bool) -> None:
    def compute(*operands: Any) -> Any:
        return getattr(operator, name)(
            *[x._whole() if type(x) is Jacobian else x for x in operands]
        )

    setattr(Jacobian, f"__{name}__", compute)
    if reflects:
        setattr(Jacobian, f"__r{name}__", lambda self, other: compute(other, self))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
    _define_operator(_name, reflects=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define_operator(_name, reflects=False)


def or_zeros(gradient: Tensor | None, x: Tensor) -> Tensor:
    """The gradient for `x`, where a missing one is zeros that can be differentiated again."""
    if gradient is None:
        gradient = zeros_like(x)
        gradient.stop_gradient = x.stop_gradient
    return gradient


def _each(compute: Callable[[Tensor], Any], tensors: Tensors) -> Any:
    return tuple(map(compute, tensors)) if isinstance(tensors, Sequence) else compute(tensors)


def _is_batched(batch_axis: int | None) -> bool:
    if batch_axis not in (None, 0):
        raise invalid(f"batch_axis must be None or 0, not {batch_axis}")
    return batch_axis == 0


def jacobian(ys: Tensors, xs: Tensors, batch_axis: int | None = None) -> Any:
    """The `Jacobian` of `ys` by `xs`, each flattened; for sequences, tuples of them.

    With `batch_axis=0` both have a further first axis, whose items must not affect each other.
    """
    is_batched = _is_batched(batch_axis)
    return _each(lambda y: _each(lambda x: Jacobian(y, x, is_batched), xs), ys)


def hessian(ys: Tensor, xs: Tensors, batch_axis: int | None = None) -> Any:
    """The `Jacobian` of the gradient of one number, or with `batch_axis=0` of one per item."""
    batch = sizes(ys)[: int(_is_batched(batch_axis))]
    if not may_match([product(sizes(ys)[len(batch) :])], [1]):
        raise invalid(f"needs one number{' per item' * len(batch)}, not shape {shown(ys)}")
    with recording(True):
        ys = ys.reshape(batch)
        return jacobian(_each(lambda x: jacobian(ys, x, batch_axis)._whole(), xs), xs, batch_axis)
