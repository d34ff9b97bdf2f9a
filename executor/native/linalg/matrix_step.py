"""A factorisation or a substitution as a step, which takes its matrices one after another."""

import math
from collections.abc import Callable
from functools import partial

from dy2stat.executor.native.linalg.grids import Grid, Loops
from dy2stat.executor.native.linalg.householder import workspace_bytes
from dy2stat.executor.native.linalg.lapack import MOST_ELEMENTS
from dy2stat.executor.native.linalg.large import LARGEST_BLOCKED, LargeKernels, either_way
from dy2stat.executor.native.linalg.routines import (
    ROUTINES,
    arithmetic,
    emit_routine,
    grid_shape,
    is_unrolled,
    is_within,
    needs_vectors,
)
from dy2stat.executor.native.llvm import Numeric, Pointer
from dy2stat.executor.native.ops.iteration import count_parts, each_block
from dy2stat.executor.native.site import Site, Size
from dy2stat.executor.native.step import OpStep, Step
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.sizes import typical

_LARGEST_SPREAD = 64  # columns; on a larger matrix LAPACK may use threads of its own
_ORTHOGONAL = (prim.qr, prim.eigh, prim.svd)


def lower(op: Op, threads: int, is_read: Callable[[Value], bool]) -> Step | None:
    """The step for an op of linear algebra that has any elements, and None for any other op."""
    if op.primitive not in ROUTINES or any(0 in value.shape for value in op.operands):
        return None
    return MatrixStep(op, threads, needs_vectors(op, is_read))


class MatrixStep(OpStep):
    takes_empty = True

    def __init__(self, op: Op, threads: int, needs_vectors: bool) -> None:
        super().__init__(op)
        self.needs_vectors = needs_vectors
        self.key = self.signature(), needs_vectors
        self.batch_axes = op.operands[0].ndim - 2
        self.parts = self._count_parts(threads)
        self.scratch_bytes = None if op.primitive in _ORTHOGONAL else 0

    def _count_parts(self, threads: int) -> int:
        """Threads take whole matrices."""
        if not self.op.is_static:
            return 1
        *batch, _, side = map(typical, self.op.operands[0].static_shape)
        is_ours = self.op.primitive not in _ORTHOGONAL
        if math.prod(batch) < 2 or side > (LARGEST_BLOCKED if is_ours else _LARGEST_SPREAD):
            return 1
        return count_parts(typical(arithmetic(self.op)) // 2, threads)

    def emit(self, site: Site) -> None:
        self._allocate(site)
        has_workspace = self.scratch_bytes is None and site.f.module.is_standalone
        if has_workspace:
            site.workspace(site.count(self.parts) * self._workspace_bytes(site))
        with site.in_parallel(self.parts) as part:
            workspace = None
            if has_workspace:
                workspace = site.scratch() + part * self._workspace_bytes(site)
            batch = math.prod(self._shape(site, self.op.operands[0])[: self.batch_axes])
            with each_block(site.f, batch, 1, part, self.parts) as item:
                values = (*self.op.operands, *self.op.results)
                self.emit_one(site, [self._grid(site, value, item) for value in values], workspace)

    def _workspace_bytes(self, site: Site) -> Size:
        (a,) = self.op.operands
        *_, rows, columns = site.buffer(a).shape()
        return workspace_bytes(rows, columns, a.dtype)

    def _shape(self, site: Site, value: Value) -> list[Size]:
        """The sizes of a matrix stay ints where they are known, since they choose the kernel."""
        sizes = site.buffer(value).shape()
        return [
            known if axis >= self.batch_axes and type(known) is int else size
            for axis, (known, size) in enumerate(zip(value.shape, sizes))
        ]

    def _grid(self, site: Site, value: Value, item: Size) -> Grid:
        rows, columns = grid_shape(self._shape(site, value), self.batch_axes)
        data = site.address(value) + (item * (rows * columns) if self.batch_axes else 0)
        return Grid(data, (rows, columns), (columns, 1), self.op.operands[0].dtype)

    def fail_if(self, site: Site, wrong: Numeric | None) -> None:
        if wrong is not None:
            site.flag_lanes(wrong, ValueError)

    def emit_one(self, site: Site, grids: list[Grid], workspace: Pointer | None) -> None:
        f, op, routine, a = site.f, self.op, ROUTINES[self.op.primitive], grids[0]
        fail_if, threads = partial(self.fail_if, site), site.unit.threads
        # The sizes that a routine would unroll. It loops over the columns of right-hand sides.
        sides = [a.rows, grids[1].columns if op.primitive is prim.swap_rows else a.columns]
        unrolls = all(type(size) is int for size in sides) and is_unrolled(op.primitive, *a.shape)
        fits = (unrolls or routine.alone > routine.unrolled) and op.attrs.get("oriented", True)
        for is_small in either_way(f, fits and is_within(op.primitive, *a.shape, routine.alone)):
            loops = Loops(f, a.dtype, 1, unrolls and is_small)
            if is_small:
                fail_if(emit_routine(loops, op.primitive, grids, op.attrs, self.needs_vectors))
            else:
                kernels = LargeKernels(loops, fail_if, self.needs_vectors, threads, workspace)
                kernels.emit(op.primitive, grids, op.attrs)

    def _allocate(self, site: Site) -> None:
        """Check the sizes that the type rule has not seen, and make room for the results.

        The step ends here if there is nothing to compute.
        """
        op = self.op
        if all(type(size) is int and size for value in op.operands for size in value.shape):
            site.fault_if(any(math.prod(x.static_shape[-2:]) > MOST_ELEMENTS for x in op.operands))
            return
        shapes = [site.buffer(value).shape() for value in op.operands]
        *batch, rows, columns = shapes[0]
        for shape in shapes:
            site.require_equal(shape[: len(batch)], batch)
            site.fault_if(math.prod(shape[len(batch) :]) > MOST_ELEMENTS)
        if op.primitive is prim.swap_rows:
            site.fault_if(shapes[1][-1] > rows)
        elif op.primitive in (prim.lu, prim.qr, prim.svd):
            site.fault_if(rows < columns)
        else:
            site.require_equal([columns, shapes[-1][-2]], [rows, rows])
        like = shapes[-1 if op.primitive is prim.solve_triangular else 0]
        for position, value in enumerate(op.results):
            is_like_operand = position == 0 and value.ndim == len(like)
            shape = like if is_like_operand else [*batch, *[columns] * (value.ndim - len(batch))]
            site.buffer(value).reserve(shape)
        if op.primitive is prim.cholesky:
            site.f.zero(site.address(op.results[1]), math.prod(batch))
        site.end_if(math.prod(like) == 0)
