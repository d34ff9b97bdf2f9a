"""Rearranges and reduces the features of a tile. Both only move or combine whole vectors."""

from typing import NoReturn

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.math import emit_elementwise
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile
from dy2stat.executor.native.tiling.nodes import Fold, Pick
from dy2stat.program.primitive import Primitive


def emit_pick(tile: Tile, node: Pick) -> None:
    f, numbers = tile.f, np.array(node.numbers)
    if not numbers.all():
        f.zero(tile.slot(node), node.width * tile.geometry.height)
    first = 1
    for x in node.inputs:
        goals = np.flatnonzero((first <= numbers) & (numbers < first + x.width))
        moves = np.stack([goals, numbers[goals] - first], axis=1) * tile.geometry.height
        tile.call(_move, tile.slot(node), tile.slot(x), f.data(moves), moves.size)
        first += x.width


def _move(
    f: Function, geometry: Geometry, out: Pointer, x: Pointer, moves: Pointer, size: Numeric
) -> None:
    with f.loop(size, step=2) as loop:
        move = moves + loop.index
        (out + move[0]).store((x + move[1]).load(geometry.height))


def emit_fold(tile: Tile, node: Fold) -> None:
    sizes = node.width // node.stride, node.count, node.stride
    tile.call(_fold, tile.slot(node), tile.slot(node.inputs[0]), *sizes, combine=node.primitive)


def _fold(
    f: Function,
    geometry: Geometry,
    out: Pointer,
    x: Pointer,
    groups: Numeric,
    count: Numeric,
    stride: Numeric,
    *,
    combine: Primitive,
) -> None:
    height = geometry.height
    step = stride * height
    with f.loop(groups) as group, f.loop(step, step=height) as within:
        first = x + (group.index * count * step + within.index)
        with f.loop(count, start=1, carry=[first.load(height)]) as term:
            operands = term.carried[0], (first + term.index * step).load(height)
            term.next(emit_elementwise(f, combine, {}, operands, _cannot_fail))
        (out + (group.index * step + within.index)).store(term.results[0])


def _cannot_fail(wrong: Numeric, error: type[Exception]) -> NoReturn:
    raise AssertionError("sums and extrema have no faults")
