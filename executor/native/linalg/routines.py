"""The routine on grids for each primitive, and how its operands and results look as grids."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dy2stat.executor.native.linalg import elimination, orthogonal
from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.site import Size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.primitive import Attrs, Primitive


class Routine(NamedTuple):
    """A routine's limits, as the side of a square with as many elements as the first operand."""

    emit: Callable[..., Numeric | None]
    unrolled: int  # straight-line code up to here; beyond, it would take long to compile
    alone: int  # for one matrix; beyond, other kernels are faster
    passes: int = 1  # over the matrix for each of its columns, roughly


ROUTINES = {
    prim.lu: Routine(elimination.lu, unrolled=6, alone=6),
    prim.swap_rows: Routine(elimination.swap_rows, unrolled=8, alone=8),
    prim.solve_triangular: Routine(elimination.solve_triangular, unrolled=8, alone=8),
    prim.cholesky: Routine(elimination.cholesky, unrolled=8, alone=8),
    prim.qr: Routine(orthogonal.qr, unrolled=4, alone=20, passes=4),
    prim.eigh: Routine(orthogonal.eigh, unrolled=4, alone=8, passes=30),
    prim.svd: Routine(orthogonal.svd, unrolled=3, alone=8, passes=40),
}
LARGEST_IN_LANES = 16  # the side, as in `Routine`


def is_within(primitive: Primitive, rows: Size, columns: Size, side: int) -> bool | Numeric:
    """Whether a first operand of this shape is within a limit. Columns to swap are looped over."""
    result: bool | Numeric = rows * (rows if primitive is prim.swap_rows else columns) <= side**2
    return result


def is_unrolled(primitive: Primitive, rows: Size, columns: Size) -> bool:
    limit = ROUTINES[primitive].unrolled if primitive in ROUTINES else 0
    return is_within(primitive, rows, columns, limit) is True


def fits_lanes(op: Op) -> bool:
    """Whether the op can have one of its matrices in each lane of a vector."""
    rows, columns = op.operands[0].static_shape[-2:]
    is_small = bool(is_within(op.primitive, rows, columns, LARGEST_IN_LANES))
    return is_small and op.attrs.get("oriented", True)


def arithmetic(op: Op) -> int:
    """Roughly, the operations for all the op's matrices."""
    largest = op.operands[-1 if op.primitive is prim.solve_triangular else 0]
    return (
        largest.static_size * (op.operands[0].static_shape[-1] + 8) * ROUTINES[op.primitive].passes
    )


def grid_shape(shape: Sequence[Size], batch_axes: int) -> tuple[Size, Size]:
    """One matrix's part of a value. A vector is a row."""
    rows, columns = (1, 1, *shape[batch_axes:])[-2:]
    return rows, columns


def emit_routine(
    loops: Loops, primitive: Primitive, grids: Sequence[Grid], attrs: Attrs, needs_vectors: bool
) -> Numeric | None:
    """Returns the lanes that fail, if any can."""
    *first, last = grids
    if primitive is prim.matmul:
        elimination.matmul(loops, *grids, **attrs)
        return None
    if primitive is prim.svd:
        return ROUTINES[primitive].emit(loops, *first, last if needs_vectors else None)
    if primitive is prim.eigh:
        is_known = all(isinstance(size, int) for size in last.shape)
        room = last.rows if is_known else ROUTINES[primitive].alone
        return ROUTINES[primitive].emit(loops, *first, last if needs_vectors else None, room=room)
    return ROUTINES[primitive].emit(loops, *grids, **attrs)


def needs_vectors(op: Op, is_read: Callable[..., bool]) -> bool:
    """Whether any matrix among the results is read. Values alone take far less work."""
    return any(is_read(value) for value in op.results if value.ndim == op.operands[0].ndim)
