"""Linear algebra on a tile: each row has its own small matrices, and each lane one row."""

from collections.abc import Hashable, Sequence

from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.linalg.routines import emit_routine, is_unrolled
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.tiling.kernels.tile import Geometry, Tile
from dy2stat.executor.native.tiling.nodes import RowMatrices
from dy2stat.program.primitive import Primitive


def emit_row_matrices(tile: Tile, node: RowMatrices) -> None:
    arrays, goal = [tile.slot(x) for x in node.inputs], tile.slot(node)
    for rows, columns in node.shapes[len(arrays) :]:
        arrays.append(goal)
        goal += rows * columns * tile.geometry.height
    tile.call(
        _row_matrices,
        tile.count,
        tile.fault_flag(),
        *arrays,
        primitive=node.primitive,
        attrs=tuple(node.attrs.items()),
        shapes=node.shapes,
        needs_vectors=node.needs_vectors,
    )


def _row_matrices(
    f: Function,
    geometry: Geometry,
    count: Numeric,
    fault_flag: Pointer,
    *arrays: Pointer,
    primitive: Primitive,
    attrs: Sequence[tuple[str, Hashable]],
    shapes: Sequence[tuple[int, int]],
    needs_vectors: bool,
) -> None:
    dtype, height = arrays[0].dtype, geometry.height
    lanes = min(geometry.lanes, f.target.lanes(dtype))
    loops = Loops(f, dtype, lanes, is_unrolled(primitive, *shapes[0]))
    with f.loop(count, step=lanes) as row:
        grids = [
            Grid(array + row.index, shape, (shape[1] * height, height), dtype, lanes)
            for array, shape in zip(arrays, shapes)
        ]
        wrong = emit_routine(loops, primitive, grids, dict(attrs), needs_vectors)
        if wrong is not None:
            with f.when((wrong & f.first_lanes(count - row.index, lanes)).reduce("or"), rare=True):
                fault_flag.store(1)
