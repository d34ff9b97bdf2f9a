"""The matmul of a tile with a weight. Each weight is read as a scalar, for all rows at once."""

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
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
    largest = (geometry.registers - 2) // across - 1
    for first, size in blocks(f, width, block_size(width, largest)):
        with f.loop(height, step=across * lanes) as row:
            column, block = x + row.index, weight + first * along_width
            with f.loop(depth, carry=[f.const(0, out.dtype, lanes)] * (size * across)) as loop:
                feature, weights = column + loop.index * height, block + loop.index * along_depth
                vectors = [(feature + start).load(lanes) for start in starts]
                scalars = [weights[i * along_width].splat(lanes) for i in range(size)]
                loop.next(*add_outer_product(f, loop.carried, scalars, vectors))
            goal = out + (first * height + row.index)
            for i, total in enumerate(loop.results):
                (goal + (i // across * height + i % across * lanes)).store(total)


def add_outer_product(
    f: Function, totals: list[Numeric], left: list[Numeric], right: list[Numeric]
) -> list[Numeric]:
    """Add to `totals` the product of each of `left` with each of `right`."""
    pairs = [(a, b) for a in left for b in right]
    return [f.fma(a, b, total) for (a, b), total in zip(pairs, totals, strict=True)]
