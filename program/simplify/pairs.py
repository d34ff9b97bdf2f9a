"""Puts the coordinates first in arrays over all pairs of many points.

In `x[:, None] - x[None]` the last axis is too short to fill a vector. With a few points a tile
takes the second axis for features. With more, or with a free number, vectors run along it instead.
"""

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.simplify.rewriter import rewrite
from dy2stat.program.sizes import Dim

_MOST_COORDINATES = 7
MOST_TILE_FEATURES = 1024


def _coordinates_first(x: Value) -> Value | None:
    """What `x` is a transpose of, if that only moves a short first axis to the end."""
    op = x.made_by(prim.transpose)
    is_rotated = op and _is_over_pairs(x) and op.attrs["perm"] == (*range(1, x.ndim), 0)
    return op.operands[0] if op and is_rotated else None


def _is_over_pairs(x: Value) -> bool:
    if x.ndim < 3 or not x.type.is_static:
        return False
    *_, points, width = x.static_shape
    is_short = type(width) is int and 1 < width <= _MOST_COORDINATES
    return is_short and (isinstance(points, Dim) or points * width > MOST_TILE_FEATURES)


@rewrite()
def compute_with_coordinates_first(op: Op) -> Value | None:
    """Where each operand is stored that way already, or is broadcast and so is small."""
    result, rank = op.result, op.result.ndim
    if not _is_over_pairs(result) or op.size_operands or not op.is_static:
        return None
    is_outer = all(x.shape[-rank:-1] != result.shape[:-1] for x in op.operands)
    if not is_outer and not any(map(_coordinates_first, op.operands)):
        return None
    if any(x.shape == result.shape and not _coordinates_first(x) for x in op.operands):
        return None
    padded = [prim.reshape(x, sizes=(1,) * (rank - x.ndim) + x.shape) for x in op.operands]
    moved = [prim.transpose(x, perm=(rank - 1, *range(rank - 1))) for x in padded]
    return prim.transpose(op.primitive(*moved, **op.attrs), perm=(*range(1, rank), 0))


@rewrite(prim.sum_, prim.max_, prim.min_)
def reduce_with_coordinates_first(op: Op) -> Value | None:
    if not (source := _coordinates_first(op.operands[0])):
        return None
    axes = tuple(sorted((axis + 1) % source.ndim for axis in op.attrs["axes"]))
    reduced = op.primitive(source, axes=axes)
    return reduced if 0 in axes else prim.transpose(reduced, perm=(*range(1, reduced.ndim), 0))
