"""Ops that only rearrange elements, as ways to read another value's memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from dy2stat.executor.native.ops.iteration import row_major_strides
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.sizes import UndecidedSize

LAYOUT_OPS = (prim.transpose, prim.broadcast, prim.reshape, prim.slice_)


@lru_cache(maxsize=1024)
def _contiguous(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(row_major_strides(shape))


@lru_cache(maxsize=1024)
def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


@lru_cache(maxsize=1024)
def _is_whole(shape: tuple[int, ...], strides: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    used = tuple(stride for size, stride in zip(shape, strides) if size != 1)
    return _squeezed(shape) == _squeezed(whole) and used == _contiguous(_squeezed(shape))


class StridedView(NamedTuple):
    """Element `index` is element `offset + sum(index * strides)` of `base`."""

    base: Value
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(value: Value) -> StridedView:
        shape = value.static_shape
        return StridedView(value, 0, shape, _contiguous(shape))

    @property
    def is_contiguous(self) -> bool:
        return _is_whole(self.shape, self.strides, self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether each element of the base is read at its own index, but for axes of size 1."""
        return _is_whole(self.shape, self.strides, self.base.type.shape)

    def squeeze(self) -> StridedView:
        if 1 not in self.shape:
            return self
        return self.permute([axis for axis, size in enumerate(self.shape) if size != 1])

    def permute(self, axes: Sequence[int]) -> StridedView:
        shape, strides = (tuple(x[axis] for axis in axes) for x in (self.shape, self.strides))
        return StridedView(self.base, self.offset, shape, strides)

    def broadcast(self, shape: tuple[int, ...]) -> StridedView:
        if shape == self.shape:
            return self
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return StridedView(
            self.base, self.offset, shape, (*[0] * (len(shape) - len(strides)), *strides)
        )

    def reshape(self, shape: tuple[int, ...]) -> StridedView | None:
        """The reshaped view, or None if the elements have to be copied into order first."""
        if self.is_contiguous:
            return StridedView(self.base, self.offset, shape, _contiguous(shape))
        squeezed = self.squeeze()
        if squeezed.shape != _squeezed(shape):
            return None
        strides = iter(squeezed.strides)
        return self._replace(
            shape=shape, strides=tuple(0 if size == 1 else next(strides) for size in shape)
        )

    def window(self, axis: int, start: int, length: int, step: int) -> StridedView | None:
        """The view of a window, or None if the window does not fit, or may not."""
        try:
            if not all(0 <= end < self.shape[axis] for end in (start, start + (length - 1) * step)):
                return None
        except UndecidedSize:
            return None
        return self.part(axis, start, length, step)

    def part(self, axis: int, start: int, length: int, step: int) -> StridedView:
        """A window that is known to fit."""
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = length, strides[axis] * step
        return StridedView(self.base, offset, tuple(shape), tuple(strides))


def view_of_result(op: Op, view_of: Callable[[Value], StridedView]) -> StridedView | None:
    """The result of one of `LAYOUT_OPS` as a view, if it is one. No size is unknown or zero."""
    (operand, *sizes), shape = op.operands, op.result.static_shape
    source = view_of(operand)
    if op.primitive is prim.transpose:
        return source.permute(op.attrs["perm"])
    if op.primitive is prim.broadcast:
        return source.broadcast(shape)
    if op.primitive is prim.reshape:
        return source.reshape(shape) or StridedView.of(operand).reshape(shape)
    if sizes:
        return None
    start, length = op.attrs["sizes"]
    return source.window(op.attrs["axis"], start, length, op.attrs["step"])
