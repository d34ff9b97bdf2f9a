"""The matmul of a tile with a weight. Each weight is read as a scalar, for all rows at once."""

from collections.abc import Iterator
from functools import partial

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.register_block import RegisterBlock, most_rows
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile, block_size, blocks
from dy2stat.executor.native.tiling.nodes import WeightMatmul


def emit_weight_matmul(tile: Tile, node: WeightMatmul) -> None:
    (x,) = node.inputs
    places = tile.slot(node), tile.slot(x), tile.address(node.weight)
    tile.call(_multiply, *places, depth=x.width, width=node.width, transposed=node.transposed)


def _multiply(
    f: Function,
    geometry: Geometry,
    out: Pointer,
    x: Pointer,
    weight: Pointer,
    *,
    depth: int,
    width: int,
    transposed: bool,
) -> None:
    lanes, height = geometry.lanes, geometry.height
    across = min(geometry.registers // 8, geometry.vectors)  # of a block of sums, in vectors
    starts = range(0, across * lanes, lanes)
    along_depth, along_width = (1, depth) if transposed else (width, 1)

    def factors(
        column: Pointer, block: Pointer, size: int, k: Numeric
    ) -> tuple[Iterator[Numeric], list[Numeric]]:
        feature, weights = column + k * height, block + k * along_depth
        vectors = [(feature + start).load(lanes) for start in starts]
        return (weights[i * along_width] for i in range(size)), vectors

    for first, size in blocks(f, width, block_size(width, most_rows(geometry.registers, across))):
        with f.loop(height, step=across * lanes) as row:
            here = partial(factors, x + row.index, weight + first * along_width, size)
            totals = RegisterBlock(f, out.dtype, size, [lanes] * across).sum(here, depth)
            goal = out + (first * height + row.index)
            for i, total in enumerate(totals):
                (goal + (i // across * height + i % across * lanes)).store(total)
