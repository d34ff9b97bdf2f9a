"""Rewrites that remove or merge ops which only move elements around."""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value, literal
from dy2stat.program.simplify.rewriter import rewrite
from dy2stat.program.sizes import Dim, at_most
from dy2stat.program.types import replace_axis


def unbroadcast(value: Value) -> Value:
    """What a broadcast repeats, or the value itself if it is no broadcast."""
    op = value.made_by(prim.broadcast)
    return op.operands[0] if op and op.is_static else value


def stretch(value: Value, like: Value) -> Value:
    return prim.broadcast(value, sizes=like.shape)


@rewrite(prim.dim)
def read_known_size(op: Op) -> Value | None:
    size = op.operands[0].shape[op.attrs["axis"]]
    return None if size is None else literal(size if isinstance(size, Dim) else np.int64(size))


@rewrite(prim.reshape, prim.broadcast, prim.sum_to)
def keep_same_shape(op: Op) -> Value | None:
    x, sizes = op.operands[0], op.sizes
    same = all(_is_size_of(size, x, axis) for axis, size in enumerate(sizes[: x.ndim]))
    return x if same and len(sizes) == x.ndim else None


def _is_size_of(size: int | Value, x: Value, axis: int) -> bool:
    if not isinstance(size, Value):
        return size == x.shape[axis]
    op = size.made_by(prim.dim)
    return op is not None and (op.operands[0], op.attrs["axis"]) == (x, axis)


@rewrite(prim.dim)
def read_size_at_its_source(op: Op) -> Value | None:
    """Equal unknown sizes then become one value, and reading them keeps nothing else alive."""
    (x,), axis = op.operands, op.attrs["axis"]
    inner = x.producer
    if inner is None:
        return None
    if inner.primitive in (prim.reshape, prim.broadcast, prim.sum_to):
        return literal(inner.sizes[axis])
    if inner.primitive in (prim.slice_, prim.unslice) and axis == inner.attrs["axis"]:
        return literal(inner.sizes[1])
    if (
        inner.primitive is prim.loop
        and axis == 0
        and x in prim.loop_outputs(inner, inner.results).stacked
    ):
        limit, proceed = inner.operands[:2]
        never_stops = proceed.constant and inner.regions[0].results[0].constant
        return prim.maximum(limit, 0) if never_stops else inner.results[0]
    if inner.primitive.elementwise:
        aligned = [(y, axis + y.ndim - x.ndim) for y in inner.operands]
        sizes = {prim.size_of(y, at) for y, at in aligned if at >= 0} - {1}
        return sizes.pop() if len(sizes) == 1 else None
    if inner.primitive is prim.matmul and axis == x.ndim - 2:
        return prim.size_of(inner.operands[0], axis + inner.attrs["transpose_a"])
    if inner.primitive in (prim.concat, prim.slice_, prim.unslice) and axis != inner.attrs["axis"]:
        return prim.size_of(inner.operands[0], axis)
    return None


@rewrite(prim.maximum)
def keep_trip_count(op: Op) -> Value | None:
    """A count of trips is never negative, so a reversed loop is seen to run as many."""
    count, bound = op.operands
    source = count.producer
    if source is None or bound.constant is None or bound.shape or bound.constant != 0:
        return None
    is_trips = source.primitive is prim.loop and count is source.results[0]
    return (
        count
        if is_trips or (source.primitive is op.primitive and bound in source.operands)
        else None
    )


@rewrite(prim.max_, erases=True)
def drop_least_item(op: Op) -> Value | None:
    """Undo `with_least_item`, where the axis has turned out not to be empty."""
    joined = op.operands[0].made_by(prim.concat)
    if not joined or len(joined.operands) != 2 or joined.attrs["axis"] not in op.attrs["axes"]:
        return None
    first, x = unbroadcast(joined.operands[0]).constant, joined.operands[1]
    length = x.shape[joined.attrs["axis"]]
    if first is None or length is None or not at_most(1, length) or np.any(first != -np.inf):
        return None
    return prim.max_(x, **op.attrs)


@rewrite(prim.cast)
def keep_same_dtype(op: Op) -> Value | None:
    x = op.operands[0]
    return x if x.dtype == op.result.dtype else None


@rewrite(prim.as_real, prim.as_complex)
def cancel_views(op: Op) -> Value | None:
    inner = op.operands[0].made_by(
        prim.as_complex if op.primitive is prim.as_real else prim.as_real
    )
    return inner.operands[0] if inner else None


@rewrite(prim.reshape, prim.broadcast)
def merge_reshapes_or_broadcasts(op: Op) -> Value | None:
    inner = op.operands[0].made_by(op.primitive)
    if inner and inner.is_static and op.is_static:
        return op.primitive(inner.operands[0], **op.attrs)
    return None


@rewrite(prim.broadcast)
def broadcast_without_repeats(op: Op) -> Value | None:
    x = op.operands[0]
    if op.is_static and x.type.size == op.result.type.size != 0:
        return prim.reshape(x, **op.attrs)
    return None


@rewrite(prim.reshape, prim.transpose)
def rearrange_one_value(op: Op) -> Value | None:
    """A reshape or a transpose of a broadcast scalar is a broadcast of that scalar."""
    x = op.operands[0]
    source = unbroadcast(x)
    if source is not x and source.type.size == 1 and op.is_static:
        return stretch(prim.reshape(source, sizes=()), op.result)
    return None


@rewrite(prim.sum_to)
def sum_to_as_reduction(op: Op) -> Value | None:
    if not op.is_static:
        return None
    x = op.operands[0]
    total = prim.sum_(x, axes=prim.stretched_axes(op.result.shape, x.shape))
    return prim.reshape(total, **op.attrs)


@rewrite(prim.sum_, prim.max_, prim.min_, prim.prod, erases=True)
def reduce_single_elements(op: Op) -> Value | None:
    x = op.operands[0]
    if op.is_static and all(x.shape[axis] == 1 for axis in op.attrs["axes"]):
        return prim.reshape(x, sizes=op.result.shape)
    return None


@rewrite(prim.transpose)
def merge_transposes(op: Op) -> Value | None:
    """Two permutations in a row are one, and one that moves only axes of size 1 is a reshape."""
    x, perm = op.operands[0], op.attrs["perm"]
    if inner := x.made_by(prim.transpose):
        return prim.transpose(inner.operands[0], perm=tuple(inner.attrs["perm"][a] for a in perm))
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved) and op.is_static:
        return prim.reshape(x, sizes=op.result.shape)
    return None


@rewrite(prim.concat)
def concat_one_piece(op: Op) -> Value | None:
    return op.operands[0] if len(op.operands) == 1 else None


@rewrite(prim.slice_, prim.unslice)
def keep_whole_axis(op: Op) -> Value | None:
    x, axis = op.operands[0], op.attrs["axis"]
    whole = op.attrs["sizes"] == (0, x.shape[axis]) and x.shape[axis] is not None
    return x if whole and op.attrs["step"] == 1 else None


@rewrite(prim.slice_, erases=True)
def slice_of_concat(op: Op) -> Value | None:
    """A slice that lies within one piece of a concat or an unslice reads that piece."""
    inner, axis, (start, length) = op.operands[0].producer, op.attrs["axis"], op.attrs["sizes"]
    if not inner or inner.attrs.get("axis") != axis or op.attrs["step"] != 1 or start is None:
        return None
    if inner.primitive is prim.concat:
        offset, pieces = 0, inner.operands
    elif inner.primitive is prim.unslice and inner.attrs["step"] == 1:
        offset, pieces = inner.attrs["sizes"][0], inner.operands[:1]
    else:
        return None
    if None in (offset, length, *[piece.shape[axis] for piece in pieces]):
        return None
    for piece in pieces:
        end = offset + prim.size_of(piece, axis)
        if at_most(offset, start) and at_most(start + length, end):
            return prim.slice_(piece, axis=axis, step=1, sizes=(start - offset, length))
        offset = end
    return None


@rewrite(prim.take)
def take_known_position(op: Op) -> Value | None:
    (x, index), axis = op.operands, op.attrs["axis"]
    size, position = x.shape[axis], index.constant
    if position is None or position.ndim or not size or not op.is_static:
        return None
    if not -size <= int(position) < size:
        return None
    row = prim.slice_(x, axis=axis, step=1, sizes=(int(position) + size * (int(position) < 0), 1))
    return prim.reshape(row, sizes=replace_axis(x.shape, axis))


@rewrite(prim.take, erases=True)
def take_what_was_put(op: Op) -> Value | None:
    """At known, ascending places, as when the gradient of `x[2:5] = y` looks for repeats."""
    (x, index), axis = op.operands, op.attrs["axis"]
    put, places = x.made_by(prim.put), index.constant
    if not put or put.operands[1] is not index or put.attrs != op.attrs or not op.is_static:
        return None
    if places is None or places.ndim != 1 or not places.size or np.any(np.diff(places) <= 0):
        return None
    is_inside = places[0] >= 0 and at_most(int(places[-1]) + 1, x.static_shape[axis])
    return put.operands[2] if is_inside else None


@rewrite(prim.scatter_add)
def scatter_to_known_position(op: Op) -> Value | None:
    if not op.is_static or op.size_operands:
        return None
    (row, index), axis, (size,) = op.operands, op.attrs["axis"], op.attrs["sizes"]
    position = index.constant
    if position is None or position.ndim or not -size <= int(position) < size:
        return None
    row = prim.reshape(row, sizes=replace_axis(op.result.shape, axis, 1))
    start = int(position) + size * (int(position) < 0)
    return prim.unslice(row, axis=axis, step=1, sizes=(start, size))


@rewrite()
def broadcast_last(op: Op) -> Value | None:
    """Compute on the operands as they were before broadcasting, and repeat only the result."""
    sources = [unbroadcast(operand) for operand in op.operands]
    if sources == op.operands or not op.is_static or "sizes" in op.attrs or 0 in op.result.shape:
        return None
    if op.raises and not all(at_most(1, size) for size in op.result.static_shape):
        return None  # with no element, nothing may fail
    return stretch(op.primitive(*sources, **op.attrs), op.result)


@rewrite(prim.matmul)
def absorb_transposes(op: Op) -> Value | None:
    for position, flag in enumerate(("transpose_a", "transpose_b")):
        x = op.operands[position]
        inner = x.made_by(prim.transpose)
        if inner and inner.attrs["perm"] == (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2):
            operands = replace_axis(tuple(op.operands), position, inner.operands[0])
            return prim.matmul(*operands, **op.attrs | {flag: not op.attrs[flag]})
    return None


@rewrite(prim.matmul)
def matmul_of_broadcast_row(op: Op) -> Value | None:
    """A matmul of one broadcast row is that row's matmul, broadcast."""
    a, b = op.operands
    source = unbroadcast(a)
    if source is a or a.ndim != 2 or op.attrs["transpose_a"] or not op.is_static:
        return None
    if a.shape[0] == 1 or source.shape[-2:-1] not in ((), (1,)):
        return None
    row = prim.broadcast(source, sizes=(1, a.shape[1]))
    return stretch(prim.matmul(row, b, **op.attrs), op.result)


@rewrite(prim.matmul)
def matmul_of_depth_one(op: Op) -> Value | None:
    """With one term to each sum, a matmul is elementwise."""
    a, b = op.operands
    if not op.is_static or prim.summed_size(a.shape, op.attrs) != 1:
        return None
    *batch, rows, columns = op.result.shape
    return prim.reshape(a, sizes=(*batch, rows, 1)) * prim.reshape(b, sizes=(*batch, 1, columns))
