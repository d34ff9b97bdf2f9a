"""A nest that does nothing but transpose."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from dy2stat.executor.native.fusion.loop_nest import Nest
from dy2stat.executor.native.fusion.views import StridedView
from dy2stat.executor.native.matrix import Matrix, copy_transposed
from dy2stat.executor.native.ops.iteration import (
    count_parts,
    each_index,
    offset_of,
    row_major_strides,
    share_of,
)
from dy2stat.executor.native.rounding import planned_size
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Step
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value

_SHORTEST_SIDE = 8
_LONG_SIDE = 16


class Transposition(Step):
    """Shuffles squares in registers, where a sweep would gather one element at a time.

    A square spans the last axis of the result, and the axis that is last in the source.
    """

    def __init__(
        self, views: Sequence[StridedView], results: Sequence[Value], threads: int
    ) -> None:
        super().__init__([view.base for view in views], results)
        self.views = views
        self.parts = count_parts(2 * math.prod(views[0].shape), threads)
        reads = [(self.inputs.index(view.base), view[1:], view.base.dtype) for view in views]
        self.key = Transposition, *reads

    @staticmethod
    def of(nest: Nest, stored: Collection[Value], threads: int) -> Transposition | None:
        views, results = [], [term.op.result for term in nest.terms]
        for term, result in zip(nest.terms, results):
            if term.op.primitive is not prim.transpose or not result.is_float or term.corner:
                return None
            (view,) = term.reads
            if not isinstance(view, StridedView) or view.base in results or result not in stored:
                return None
            views.append(_merged(view))
            if 1 not in views[-1].strides[:-1] or _shorter_side(views[-1]) < _SHORTEST_SIDE:
                return None
        return Transposition(views, results, threads)

    def describe(self) -> str:
        return f"transpose to {', '.join(str(result.type) for result in self.outputs)}"

    def emit(self, site: Site) -> None:
        with site.in_parallel(self.parts) as part:
            for view, result in zip(self.views, self.outputs):
                order = [*_others(view), view.strides.index(1), len(view.shape) - 1]
                shape, reads, writes = (
                    [site.count(sizes[axis]) for axis in order]
                    for sizes in (view.shape, view.strides, row_major_strides(view.shape))
                )
                # The threads share the first axis; or with no batch, the longer side.
                cut = int(len(order) == 2 and _is_wide(view))
                step = 1 if len(order) > 2 else _LONG_SIDE
                start, stop = share_of(site.f, shape[cut], step, part, site.count(self.parts))
                source = site.address(view.base) + (site.count(view.offset) + start * reads[cut])
                goal, shape[cut] = site.address(result) + start * writes[cut], stop - start
                side = _LONG_SIDE if _shorter_side(view) >= _LONG_SIDE else _SHORTEST_SIDE
                with each_index(site.f, shape[:-2]) as index:
                    written = Matrix(goal + offset_of(index, writes), writes[-2])
                    read = Matrix(source + offset_of(index, reads), reads[-1])
                    copy_transposed(site.f, written, read, shape[-1], shape[-2], side)


def _merged(view: StridedView) -> StridedView:
    """With each run of axes that lie together in the source as one."""
    shape: list[int] = []
    strides: list[int] = []
    for size, stride in zip(view.shape, view.strides):
        if strides and strides[-1] == size * stride:
            shape[-1], strides[-1] = shape[-1] * size, stride
        else:
            shape.append(size)
            strides.append(stride)
    return view._replace(shape=tuple(shape), strides=tuple(strides))


def _others(view: StridedView) -> list[int]:
    return [axis for axis in range(len(view.shape) - 1) if axis != view.strides.index(1)]


def _sides(view: StridedView) -> tuple[int, int]:
    return planned_size(view.shape[view.strides.index(1)]), planned_size(view.shape[-1])


def _shorter_side(view: StridedView) -> int:
    return min(_sides(view))


def _is_wide(view: StridedView) -> bool:
    rows, columns = _sides(view)
    return columns > rows
