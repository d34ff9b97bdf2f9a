"""Functions that join tensors and cut them into pieces."""

import itertools
from collections.abc import Sequence

import numpy as np

from dy2stat._core.dispatch import apply, bind, sizes
from dy2stat._core.promotion import as_tensor, promote
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    ShapeLike,
    as_axis,
    as_int,
    as_sizes,
    check_ndim,
    invalid,
    is_integer,
    shown,
)
from dy2stat._ops.calling import method, public
from dy2stat._ops.extents import Size, is_exactly, known, may_match
from dy2stat._ops.rearranging import reshaped, window
from dy2stat.program import primitives as prim
from dy2stat.program.location import ConversionError
from dy2stat.program.types import INT64

__all__ = ["cat", "chunk", "concat", "hstack", "split", "stack", "unbind", "unstack", "vstack"]

_FEW_ITEMS = 8


def _pieces(x: Sequence[Tensor]) -> list[Tensor]:
    pieces = [as_tensor(piece) for piece in x]
    if not pieces:
        raise invalid("needs at least one tensor")
    return promote(*pieces) if len({piece.dtype for piece in pieces}) > 1 else pieces


def _are_alike(x: Sequence[Tensor]) -> bool:
    """Whether these are eager tensors of one dtype and rank, which need no preparation."""
    if state.trace is not None or type(x) is not list or not x:
        return False
    for piece in x:
        if type(piece) is not Tensor:
            return False
        if piece._data.dtype is not x[0]._data.dtype or piece._data.ndim != x[0]._data.ndim:
            return False
    return True


@public
def concat(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors end to end along an axis that they have."""
    if type(axis) is int and _are_alike(x) and 0 <= axis < x[0].ndim:
        return bind(prim.concat, x, {"axis": axis})
    pieces = _pieces(x)
    if len({piece.ndim for piece in pieces}) > 1:  # an empty vector is a start for any rank
        pieces = [piece for piece in pieces if known(sizes(piece)) != (0,)]
    check_ndim(pieces[0], 1)
    return bind(prim.concat, pieces, {"axis": as_axis(axis, pieces[0].ndim)})


cat = concat


@public
def stack(x: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape side by side along a new axis."""
    pieces = _pieces(x)
    first = sizes(pieces[0])
    axis = as_axis(axis, len(first) + 1)
    layers = []
    for piece in pieces:
        shape = sizes(piece)
        if not may_match(first, shape):
            raise invalid(f"shapes {shown(first)} and {shown(shape)} differ")
        layers.append(bind(prim.reshape, (piece,), {"sizes": (*shape[:axis], 1, *shape[axis:])}))
    return bind(prim.concat, layers, {"axis": axis})


def _with_rank(x: Sequence[Tensor], ndim: int) -> list[Tensor]:
    return [reshaped(piece, (1,) * (ndim - piece.ndim) + sizes(piece)) for piece in _pieces(x)]


@public
def hstack(x: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their second axis, or vectors along their only one."""
    pieces = _with_rank(x, 1)
    return concat(pieces, min(pieces[0].ndim - 1, 1))


@public
def vstack(x: Sequence[Tensor]) -> Tensor:
    """The tensors joined along their first axis, with vectors taken as rows."""
    return concat(_with_rank(x, 2))


@method
def split(x: Tensor, num_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """That many equal pieces; or pieces of the listed sizes, where one -1 takes the rest."""
    x = as_tensor(x)
    check_ndim(x, 1)
    axis = as_axis(axis, x.ndim)
    total = sizes(x)[axis]
    if is_integer(num_or_sections):
        count = as_int(num_or_sections)
        lengths = [total // count] * count if count > 0 else []
        problem = f"into {count} equal pieces"
    else:
        lengths = _with_rest(as_sizes(num_or_sections), total)
        problem = f"into sizes {shown(as_sizes(num_or_sections))}"
    *starts, end = itertools.accumulate(lengths, initial=0)
    is_negative = any(length is not None and length < 0 for length in known(lengths))
    if not lengths or is_negative or not may_match([end], [total]):
        raise invalid(f"cannot cut axis {axis} of shape {shown(x)} {problem}")
    if not isinstance(end, int) or not isinstance(total, int):
        x = _checked_length(x, axis, end)
    return [window(x, axis, start, length) for start, length in zip(starts, lengths)]


def _with_rest(lengths: Sequence[Size], total: Size) -> list[Size]:
    if known(lengths).count(-1) != 1:
        return list(lengths)
    rest = total - 1 - sum(lengths)
    return [rest if is_exactly(length, -1) else length for length in lengths]


def _checked_length(x: Tensor, axis: int, length: Size) -> Tensor:
    """`x`, through an op that fails at run time unless the axis has this length."""
    shape = sizes(x)
    return apply(prim.reshape, x, sizes=(*shape[:axis], length, *shape[axis + 1 :]))


@method
def chunk(x: Tensor, chunks: int, axis: int = 0) -> list[Tensor]:
    """That many equal pieces."""
    return split(x, as_int(chunks), axis)


def known_length(x: Tensor, axis: int, what: str) -> int:
    length = sizes(x)[axis]
    if not isinstance(length, int):
        raise ConversionError(
            f"{what} needs the size of axis {axis} of shape {shown(x)}, which is not known yet",
            hint="fix that size in the InputSpec, or loop over range(x.shape[axis]) and index",
        )
    return length


@method
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """The items along an axis, each without that axis. `num` says how many there are."""
    x = as_tensor(x)
    check_ndim(x, 1)
    axis = as_axis(axis, x.ndim)
    if num is not None:
        x = _checked_length(x, axis, as_int(num))
    count = known_length(x, axis, "making a list of tensors")
    if count > _FEW_ITEMS and state.trace is None and state.grad_enabled and not x.stop_gradient:
        # By halves, since the gradient of each item is as large as what it was taken from.
        halves = window(x, axis, 0, count // 2), window(x, axis, count // 2, count - count // 2)
        return [item for half in halves for item in unstack(half, axis)]
    return [apply(prim.take, x, np.asarray(i, INT64), axis=axis) for i in range(count)]


@method
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """The items along an axis, each without that axis."""
    return unstack(input, axis)
