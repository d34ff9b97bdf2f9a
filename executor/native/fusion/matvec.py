"""A nest that does nothing but multiply the rows of a matrix with a vector."""

from __future__ import annotations

from collections.abc import Sequence

from dy2stat.executor.native.fusion.loop_nest import Nest, Term
from dy2stat.executor.native.fusion.views import StridedView
from dy2stat.executor.native.llvm import current_target
from dy2stat.executor.native.ops.iteration import count_parts, each_block
from dy2stat.executor.native.ops.small_matmul import LONGEST_SUM
from dy2stat.executor.native.register_block import dot_products, sum_each
from dy2stat.executor.native.rounding import power_of_two_in
from dy2stat.executor.native.site import Site, Size
from dy2stat.executor.native.step import Step
from dy2stat.program import primitives as prim
from dy2stat.program.sizes import Dim, has_outgrown

_MOST_ROWS = 8


class Matvec(Step):
    """Takes several rows at once. They share the vector's loads and the sums across lanes."""

    def __init__(self, term: Term, reads: Sequence[StridedView], threads: int) -> None:
        self.vector, self.matrix = sorted(reads, key=lambda view: view.strides[0] != 0)
        super().__init__([self.matrix.base, self.vector.base], term.op.results)
        rows, depth = self.matrix.shape
        self.lanes = current_target().lanes(term.op.result.dtype)
        if not isinstance(depth, Dim):
            self.lanes = min(self.lanes, power_of_two_in(depth))
        self.height = min(_MOST_ROWS, self.lanes)
        if not isinstance(rows, Dim):
            self.height = min(self.height, power_of_two_in(rows))
        self.parts = count_parts(rows * depth, threads)
        views = self.matrix[1:], self.vector[1:]
        self.key = Matvec, *views, len(self.inputs), term.op.result.dtype

    @staticmethod
    def of(nest: Nest, threads: int) -> Matvec | None:
        term, *others = nest.terms
        if others or term.op.primitive is not prim.matmul or not term.op.result.is_float:
            return None
        reads = [view for view in term.reads if isinstance(view, StridedView)]
        strides = [view.strides for view in reads]
        if nest.reduced != (1,) or (0, 1) not in strides or any(s[1] != 1 for s in strides):
            return None
        step = Matvec(term, reads, threads)
        depth = nest.shape[1]
        if isinstance(depth, Dim) and not depth.is_known_at_entry:
            return None  # it may be too long to add up in one pass
        return None if has_outgrown(depth, LONGEST_SUM * step.lanes + 1) else step

    def describe(self) -> str:
        return f"matvec of {self.matrix.shape[0]} rows of {self.matrix.shape[1]}"

    def emit(self, site: Site) -> None:
        with site.in_parallel(self.parts) as part:
            rows, depth, stride = map(site.count, (*self.matrix.shape, self.matrix.strides[0]))
            matrix, vector = (
                site.address(view.base) + site.count(view.offset)
                for view in (self.matrix, self.vector)
            )
            goal = site.address(self.outputs[0])
            f, offsets, mask = site.f, list[Size](range(self.height)), None
            if isinstance(self.matrix.shape[0], Dim):  # there may be fewer rows than in one block
                offsets = [f.minimum(rows - 1, row) for row in offsets]
                mask = f.first_lanes(rows, self.height)
            is_ragged = self.matrix.shape[1] % self.lanes != 0
            with each_block(f, rows, self.height, part, site.count(self.parts)) as first:
                top = matrix + first * stride
                starts = [top + row * stride for row in offsets]
                (products,) = dot_products(f, [vector], starts, depth, self.lanes, is_ragged)
                (goal + first).store(sum_each(products), mask)
