"""Message passing along the edges of a graph, and reductions over segments of rows.

Time and memory follow the edges. A row that receives nothing is 0, and rows that tie for a maximum
or a minimum share its gradient.
"""

import operator

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    as_index,
    as_numeric,
    as_size,
    check_ndim,
    fits,
    invalid,
    shown,
    within,
)
from dy2stat._ops.collisions import counts_at, extremes_at, sums_at
from dy2stat._ops.extents import Size, choose
from dy2stat._ops.rearranging import flattened, reshaped
from dy2stat.program import primitives as prim
from dy2stat.program.types import DIFFERENTIABLE

__all__ = [
    "segment_max", "segment_mean", "segment_min", "segment_sum", "send_u_recv", "send_ue_recv",
    "send_uv",
]  # fmt: skip

_MESSAGES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_REDUCTIONS = ("sum", "mean", "max", "min")


def segment_sum(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row i is the sum of the rows of `data` whose id is i. The ids need not be sorted."""
    return _by_segment(data, segment_ids, "sum")


def segment_mean(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Like `segment_sum`, for the mean."""
    return _by_segment(data, segment_ids, "mean")


def segment_max(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Like `segment_sum`, for the maximum."""
    return _by_segment(data, segment_ids, "max")


def segment_min(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Like `segment_sum`, for the minimum."""
    return _by_segment(data, segment_ids, "min")


def send_u_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    reduce_op: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Send `x[src_index]` to the rows `dst_index`, and take their "sum", "mean", "max" or "min".

    The result has as many rows as `x`, unless `out_size` is positive.
    """
    return _reduced(_gathered(x, src_index), dst_index, _rows(x, out_size), reduce_op)


def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: int | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Like `send_u_recv`, but first "add", "sub", "mul" or "div" by `y`, one row for each edge."""
    messages = _messages(_gathered(x, src_index), as_tensor(y), message_op)
    return _reduced(messages, dst_index, _rows(x, out_size), reduce_op)


def send_uv(
    x: Tensor,
    y: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    message_op: str = "add",
    name: str | None = None,
) -> Tensor:
    """For each edge, `x[src_index]` and `y[dst_index]` by "add", "sub", "mul" or "div"."""
    return _messages(_gathered(x, src_index), _gathered(y, dst_index), message_op)


def _ids(index: Tensor) -> Tensor:
    index = as_index(index)
    if index.ndim == 2 and fits(sizes(index)[1:], [1]):
        return flattened(index)
    check_ndim(index, 1, 1)
    return index


def _rows(x: Tensor, out_size: int | Tensor | None) -> Size:
    count = 0 if out_size is None else as_size(out_size)
    return choose(count > 0, count, sizes(as_tensor(x))[0])


def _gathered(x: Tensor, index: Tensor) -> Tensor:
    x = as_tensor(x)
    check_ndim(x, 1)
    return apply(prim.take, x, within(_ids(index), sizes(x)[0]), axis=0)


def _messages(x: Tensor, y: Tensor, how: str) -> Tensor:
    """The rows broadcast against each other, and have at least one axis."""
    if how not in _MESSAGES:
        raise invalid(f"message_op must be one of {', '.join(_MESSAGES)}, not {how!r}")
    _check_row_for_each(y, x)
    rank = max(x.ndim, y.ndim, 2)
    x, y = (reshaped(t, (sizes(t)[0], *[1] * (rank - t.ndim), *sizes(t)[1:])) for t in (x, y))
    messages: Tensor = _MESSAGES[how](x, y)
    return messages


def _check_row_for_each(x: Tensor, other: Tensor) -> None:
    if not fits(sizes(x)[:1], sizes(other)[:1]):
        raise invalid(f"shapes {shown(x)} and {shown(other)} need one row for each edge or id")


def _by_segment(data: Tensor, segment_ids: Tensor, how: str) -> Tensor:
    ids = _ids(segment_ids)
    count = as_size(ops.max(ops.concat([ids + 1, ops.zeros([1], ids.dtype)])))
    return _reduced(data, ids, count, how)


def _reduced(rows: Tensor, ids: Tensor, count: Size, how: str) -> Tensor:
    if how not in _REDUCTIONS:
        raise invalid(f"reduce_op must be one of {', '.join(_REDUCTIONS)}, not {how!r}")
    rows, ids = as_numeric(rows), within(_ids(ids), count)
    _check_row_for_each(rows, ids)
    if how in ("max", "min"):
        return extremes_at(ids, rows, count, largest=how == "max")
    sums = sums_at(ids, rows, count)
    if how == "sum":
        return sums
    degrees = convert(prim.maximum(counts_at(ids, count), 1), rows.dtype)
    divisors = reshaped(degrees, (count, *[1] * (rows.ndim - 1)))
    if rows.dtype.kind in DIFFERENTIABLE:
        return sums / divisors
    return ops.sign(sums) * (abs(sums) // divisors)
