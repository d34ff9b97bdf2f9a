"""A nest that does nothing but transpose matrices."""

from __future__ import annotations

from dy2stat.executor.native.dense.matrix import Matrix, copy_transposed
from dy2stat.executor.native.fusion.loop_nest import Nest, Term
from dy2stat.executor.native.fusion.views import StridedView
from dy2stat.executor.native.ops.iteration import each_index, offset_of, row_major_strides
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Step
from dy2stat.program import primitives as prim


class Transposition(Step):
    """Shuffles squares in registers, where a sweep would gather one element at a time."""

    def __init__(self, term: Term, view: StridedView) -> None:
        self.view = view
        super().__init__([self.view.base], term.op.results)
        self.key = Transposition, self.view[1:], term.op.result.dtype

    @staticmethod
    def of(nest: Nest) -> Transposition | None:
        term, *others = nest.terms
        if others or term.op.primitive is not prim.transpose or not term.op.result.is_float:
            return None
        (view,) = term.reads
        if isinstance(view, StridedView) and view.strides[-2:-1] == (1,):
            return Transposition(term, view)
        return None

    def describe(self) -> str:
        return f"transpose to {self.outputs[0].type}"

    def emit(self, site: Site) -> None:
        view = self.view
        shape, strides = ([site.count(n) for n in x] for x in (view.shape, view.strides))
        source = site.address(view.base) + site.count(view.offset)
        result = site.address(self.outputs[0])
        *batch, rows, columns = shape
        with each_index(site.f, batch) as index:
            goal = Matrix(result + offset_of(index, row_major_strides(shape)), columns)
            start = Matrix(source + offset_of(index, strides), strides[-1])
            copy_transposed(site.f, goal, start, columns, rows)
