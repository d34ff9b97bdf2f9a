"""The ways in which an op can be done piece by piece."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.regions import emit_like
from dy2stat.program.types import replace_axis


class Cut(NamedTuple):
    """The axis along which each operand is cut, or None for one that every piece reads whole.

    The pieces' results lie side by side along `result`. If that is None, they add up.
    """

    operands: tuple[int | None, ...]
    result: int | None


def cuts_of(op: Op) -> Iterator[Cut]:
    """For an op with one result and static shapes."""
    primitive, result = op.primitive, op.result
    if primitive.elementwise or primitive is prim.broadcast:
        for axis in range(result.ndim):
            yield Cut(tuple(_aligned(x, result, axis) for x in op.operands), axis)
    elif primitive is prim.transpose:
        yield from (Cut((source,), axis) for axis, source in enumerate(op.attrs["perm"]))
    elif primitive is prim.reshape:
        sources = {place: axis for axis, place in enumerate(_places(op.operands[0]))}
        for axis, place in enumerate(_places(result)):
            if place in sources:
                yield Cut((sources[place],), axis)
    elif primitive in (prim.sum_, prim.max_, prim.min_):
        kept = [axis for axis in range(op.operands[0].ndim) if axis not in op.attrs["axes"]]
        yield from (Cut((source,), axis) for axis, source in enumerate(kept))
        if primitive is prim.sum_:
            yield from (Cut((source,), None) for source in op.attrs["axes"])
    elif primitive is prim.matmul:
        *batch, rows, columns = range(result.ndim)
        a, b = (
            (rows, columns)[:: -1 if op.attrs[x] else 1] for x in ("transpose_a", "transpose_b")
        )
        yield from (Cut((axis, axis), axis) for axis in batch)
        yield from (Cut((a[0], None), rows), Cut((None, b[1]), columns), Cut((a[1], b[0]), None))
    else:
        axes, positions = op.rows
        for axis in range(axes):
            yield Cut(
                tuple(axis if i in positions else None for i in range(len(op.operands))), axis
            )


def emit_piece(op: Op, cut: Cut, operands: Sequence[Value], length: int) -> Value:
    """The op on operands that are `length` long where they are cut."""
    if op.primitive in (prim.broadcast, prim.reshape):
        assert cut.result is not None
        piece: Value = op.primitive(
            *operands, sizes=replace_axis(op.result.shape, cut.result, length)
        )
        return piece
    return emit_like(op, operands)[0]


def _aligned(x: Value, result: Value, axis: int) -> int | None:
    own = axis - (result.ndim - x.ndim)
    return None if own < 0 or x.shape[own] == 1 else own


def _places(x: Value) -> list[tuple[int, int]]:
    """For each axis, its size and the elements in one step along it. A reshape may keep both."""
    shape = x.static_shape
    return [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
