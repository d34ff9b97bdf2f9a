"""The code for a nest: one pass over its shape, with vectors along the last axis.

Where that axis is no multiple of the vector, the last vector overlaps the one before it. That
needs neither masks nor a second copy of the body, and is safe since no output is also an input.
Only an axis of free size may be shorter than one vector, and is then read and written under a mask.

A nest that reads patches has its body twice. At the edges each patch is loaded under a mask, and
in the interior few or none are.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from dy2stat.executor.native.fusion.loop_nest import Nest, Term
from dy2stat.executor.native.fusion.patch_loads import Edges, blended
from dy2stat.executor.native.fusion.patchwork import (
    Box,
    Patch,
    Patchwork,
    View,
    bases_of,
    patches_in,
)
from dy2stat.executor.native.fusion.views import StridedView
from dy2stat.executor.native.llvm import Numeric, Pointer, current_target
from dy2stat.executor.native.math import emit_elementwise, emit_random
from dy2stat.executor.native.memory import aligned, byte_size
from dy2stat.executor.native.ops.iteration import (
    count_parts,
    offset_of,
    row_major_strides,
    share_of,
)
from dy2stat.executor.native.ops.reducers import Reduction
from dy2stat.executor.native.rounding import power_of_two_in
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import Step
from dy2stat.program import ir
from dy2stat.program import primitives as prim
from dy2stat.program.sizes import Dim, at_most, typical
from dy2stat.program.types import FLOAT64, format_shape

_LONGEST_FLOAT32_SUM = 1024  # additions into one accumulator; a longer sum is kept in float64
_WIDEST = 64  # lanes
_MOST_INLINING_STEPS = 150  # in a program with more kinds of step, compile time matters more


class Axis(NamedTuple):
    """`strides` has one entry for each view that is loaded, then the full and reduced results'.

    `spans` has the start and the stop of each of the sweep's boxes.
    """

    extent: int
    is_reduced: bool
    strides: tuple[int, ...]
    spans: tuple[tuple[int, int], ...] = ()


class Sweep(Step):
    def __init__(self, nest: Nest, outputs: Sequence[ir.Value], threads: int) -> None:
        made, kept = dict.fromkeys(term.op.result for term in nest.terms), set(outputs)
        reads = list(dict.fromkeys(view for term in nest.terms for view in term.reads))
        patches = list(patches_in(reads))
        views = [view for view in reads if isinstance(view, StridedView)]
        views += [patch.extended(nest.shape) for patch in patches]
        self.nest = nest
        self.loads = [view for view in dict.fromkeys(views) if view.base not in made]
        # The outputs that fill only a part of the nest. They are addressed as the loads are.
        self.inner_outputs = {
            term.op.result: Patch(term.corner, StridedView.of(term.op.result).squeeze())
            for term in nest.terms
            if term.corner and term.op.result in kept
        }
        self.loads += [patch.extended(nest.shape) for patch in self.inner_outputs.values()]
        self.boxes = list(dict.fromkeys(patch.box for patch in patches))
        super().__init__([x for view in reads for x in bases_of(view) if x not in made], outputs)
        self.reductions = [term for term in nest.terms if term.reduction]
        self.parts = count_parts(math.prod(nest.shape) * (nest.weight + len(self.inputs)), threads)
        # Parts that share a reduced axis each leave a partial result in scratch memory.
        self.has_partials = self.parts != 1 and 0 in nest.reduced
        if self.has_partials:
            self.scratch_bytes = sum(map(self.partial_bytes, self.reductions))
        numbers = {value: number for number, value in enumerate([*self.inputs, *made])}
        terms = [
            (
                term.op.primitive,
                *term.op.attrs.items(),
                term.op.result in kept,
                *(_signature(view, numbers) for view in term.reads),
            )
            for term in nest.terms
        ]
        # The count of inputs tells a number that means an input from one that means a term.
        reductions = [term.reduction for term in nest.terms]
        self.key = nest.shape, nest.reduced, len(self.inputs), *terms, *reductions

    def partial_bytes(self, term: Term) -> int:
        return aligned(self.parts * byte_size(term.op.result.type))

    def describe(self) -> str:
        counts = Counter(term.op.primitive.name for term in self.nest.terms)
        names = ", ".join(name if n == 1 else f"{n} {name}" for name, n in counts.items())
        threaded = ", threaded" if typical(self.parts) > 1 else ""
        return f"fused over {format_shape(self.nest.shape)}{threaded}: {names}"

    def emit(self, site: Site) -> None:
        with site.in_parallel(self.parts) as part:
            _Loops(self, site, part).emit()
        if self.has_partials:
            for term, partials in zip(self.reductions, self.partials(site)):
                self._combine(site, term, partials)

    def partials(self, site: Site) -> Iterator[Pointer]:
        start = site.scratch()
        for term in self.reductions:
            yield start.cast(term.op.result.dtype)
            start += site.number(self.partial_bytes(term))

    def _combine(self, site: Site, term: Term, partials: Pointer) -> None:
        f, result = site.f, term.op.result
        reducer = Reduction(term.reduction or "", result.dtype)
        size, goal = site.count(result.static_size), site.address(result)
        with f.loop(size) as element:
            with f.loop(site.count(self.parts), start=1, carry=[partials[element.index]]) as part:
                item = partials[part.index * size + element.index]
                part.next(reducer.combine(f, part.carried[0], item))
            goal[element.index] = part.results[0]


def _signature(view: View, numbers: dict[ir.Value, int]) -> Hashable:
    if isinstance(view, StridedView):
        return numbers[view.base], view.base.dtype, *view[1:]
    return view.dtype, *((p.corner, p.blend, _signature(p.view, numbers)) for p in view.patches)


def _merged_axes(nest: Nest, loads: Sequence[StridedView], boxes: Sequence[Box]) -> list[Axis]:
    """The nest's axes, with neighbours made one wherever every access allows."""
    kept = [1 if axis in nest.reduced else size for axis, size in enumerate(nest.shape)]
    reduced = [0 if size == 1 else stride for size, stride in zip(kept, row_major_strides(kept))]
    columns = zip(*(view.strides for view in loads), row_major_strides(nest.shape), reduced)
    axes: list[Axis] = []
    for position, (extent, strides) in enumerate(zip(nest.shape, columns)):
        spans = tuple((box.starts[position], box.stops[position]) for box in boxes)
        axis = Axis(extent, position in nest.reduced, strides, spans)
        is_uncut = all(span == (0, extent) for span in spans)
        if is_uncut and axes and axes[-1].strides == tuple(stride * extent for stride in strides):
            outer = axes.pop()
            spans = tuple((start * extent, stop * extent) for start, stop in outer.spans)
            axis = axis._replace(extent=extent * outer.extent, spans=spans)
        axes.append(axis)
    return axes or [Axis(1, False, (0,) * (len(loads) + 2), ((0, 1),) * len(boxes))]


def _choose_lanes(nest: Nest, extent: int, has_edges: bool) -> int:
    values = [value for term in nest.terms for value in (*term.op.operands, term.op.result)]
    lanes = min(current_target().lanes(value.dtype) for value in values)
    # A reduction waits on its accumulator, so it is given several registers of them.
    for factor in (4, 2) if nest.reduced and not has_edges else ():
        wide = lanes * factor
        fits = extent % wide == 0 or typical(extent) >= 8 * wide
        if fits and wide <= _WIDEST and nest.weight * factor <= 32:
            return wide
    # A long formula waits on its own last result, so it is given a second register to work on.
    # Not with AVX-512, where exp has an instruction that takes exactly one.
    is_long = nest.weight <= 32 and any(term.is_heavy for term in nest.terms)
    if is_long and not nest.reduced and current_target().name != "avx512":
        lanes *= 2
    return lanes if isinstance(extent, Dim) else min(lanes, power_of_two_in(extent))


def _call_elementwise(site: Site, op: ir.Op, operands: Sequence[Numeric]) -> Numeric:
    """An op that cannot fail, as a call to a function that the whole program shares."""
    unit, types = site.unit, [operand.type for operand in operands]
    key = op.primitive, *op.attrs.items(), *types
    if key not in unit.emitted:
        f = unit.module.function(op.primitive.name, types)
        result = emit_elementwise(f, op.primitive, op.attrs, f.params, site.flag_lanes)
        unit.emitted[key] = f.finish(result), []
    value: Numeric = site.f.call(unit.emitted[key][0], *operands)
    return value


class _Loops:
    """Emits one part of a sweep. The kept axes are outermost, and each sum is in a register."""

    def __init__(self, sweep: Sweep, site: Site, part: Numeric | int) -> None:
        self.sweep, self.site, self.f, self.part = sweep, site, site.f, part
        self.axes = _merged_axes(sweep.nest, sweep.loads, sweep.boxes)
        self.shape = tuple(axis.extent for axis in self.axes)
        # The boxes of the patches on the merged axes, but for those that have no edge.
        merged = (Box(*zip(*spans)) for spans in zip(*(axis.spans for axis in self.axes)))
        self.boxes = {a: b for a, b in zip(sweep.boxes, merged) if b != Box.of(self.shape)}
        self.last = len(self.axes) - 1
        self.lanes = _choose_lanes(sweep.nest, self.shape[-1], bool(self.boxes))
        self.extents = [site.count(axis.extent) for axis in self.axes]
        self.strides = [
            [site.count(stride) for stride in row] for row in zip(*(a.strides for a in self.axes))
        ]
        self.index: list[Any] = [0] * len(self.axes)
        self.counts: Numeric | None = None  # the lanes that no earlier vector has covered
        self.mask: Numeric | None = None  # the lanes that exist
        self.parts = site.count(sweep.parts)
        self.sources = [self._source(view) for view in sweep.loads]
        self.goals = {value: site.address(value) for value in sweep.outputs}
        if sweep.has_partials:
            for term, partials in zip(sweep.reductions, sweep.partials(site)):
                size = site.count(term.op.result.static_size)
                self.goals[term.op.result] = partials + part * size
        self.reducers = [self._reducer(term) for term in sweep.reductions]

    def emit(self) -> None:
        kept = [number for number, axis in enumerate(self.axes) if not axis.is_reduced]
        if at_most(self.lanes, self.axes[-1].extent):
            self._over(kept, [], self._reduce)
            return
        mask = self.f.first_lanes(self.extents[-1], self.lanes)
        if self.f.target.name == "avx512":  # where a mask costs nothing
            self.mask = mask
            self._over(kept, [], self._reduce)
            return
        is_short = self.f.branch(self.extents[-1] < self.lanes)
        for arm, self.mask in ((is_short.then, mask), (is_short.otherwise, None)):
            with arm():
                self._over(kept, [], self._reduce)

    def _source(self, view: StridedView) -> Pointer | Numeric:
        """Where to load from, or the value itself if it is the same throughout."""
        start = self.site.address(view.base) + (view.offset and self.site.number(view.offset))
        return start if any(view.strides) else start.load().splat(self.lanes)

    def _reducer(self, term: Term) -> Reduction:
        length = math.prod(axis.extent for axis in self.axes if axis.is_reduced)
        length //= self.lanes if self.axes[-1].is_reduced else 1
        is_long = term.reduction == "add" and not at_most(length, _LONGEST_FLOAT32_SUM)
        result = term.op.result
        return Reduction(
            term.reduction or "", FLOAT64 if is_long and result.is_float else result.dtype
        )

    def _over(
        self,
        axes: Sequence[int],
        carry: list[Numeric],
        body: Callable[[list[Numeric]], list[Numeric]],
    ) -> list[Numeric]:
        if not axes:
            return body(carry)
        axis, f = axes[0], self.f
        extent, step = self.extents[axis], self.lanes if axis == self.last else 1
        start, stop = share_of(f, extent, step, self.part, self.parts if axis == 0 else 1)
        last = extent - step if self.mask is None else f.maximum(f.const(-step) + extent, 0)
        with f.loop(stop, start, step, carry) as loop:
            self.index[axis] = loop.index
            if step > 1 and (isinstance(extent, Numeric) or extent % step):
                self.index[axis] = f.minimum(loop.index, last)
                if self.axes[axis].is_reduced:
                    self.counts = ~f.first_lanes(loop.index - self.index[axis], step)
            loop.next(*self._over(axes[1:], loop.carried, body))
        self.index[axis] = 0
        return loop.results

    def _reduce(self, _: list[Numeric]) -> list[Numeric]:
        reduced = [number for number, axis in enumerate(self.axes) if axis.is_reduced]
        totals = [self.f.const(r.neutral, r.dtype, self.lanes) for r in self.reducers]
        totals = self._over(reduced, totals, self._visit)
        for term, reducer, total in zip(self.sweep.reductions, self.reducers, totals):
            if self.axes[-1].is_reduced:
                total = total.reduce(reducer.operation)
            goal = self.goals[term.op.result] + offset_of(self.index, self.strides[-1])
            goal.store(total.cast(goal.dtype), None if self.axes[-1].is_reduced else self.mask)
        return []

    def _visit(self, totals: list[Numeric]) -> list[Numeric]:
        if not self.boxes:
            return self._compute(totals, None)
        edges = Edges(self.site, self.shape, self.index, self.lanes, self.boxes)
        if not (shortcut := edges.interior()):
            return self._compute(totals, edges)
        is_inside, inside = shortcut
        is_at_edge = self.f.branch(~is_inside, rare=True)
        for arm, known in ((is_at_edge.otherwise, inside), (is_at_edge.then, edges)):
            with arm():
                is_at_edge.give(*self._compute(totals, known))
        return is_at_edge.results

    def _compute(self, totals: list[Numeric], edges: Edges | None) -> list[Numeric]:
        position = offset_of(self.index, self.strides[-2])
        values: dict[ir.Value | View, Numeric] = {}
        items: list[Numeric] = []
        for term in self.sweep.nest.terms:
            for view in term.reads:
                if view in values:
                    continue
                if isinstance(view, Patchwork):
                    values[view] = self._assemble(view, values, edges)
                else:
                    values[view] = values[view.base] if view.base in values else self._load(view)
            value = self._evaluate(term, [values[view] for view in term.reads], position)
            if term.reduction:
                neutral = self.reducers[len(items)].neutral
                items.append(
                    value if self.mask is None else self.f.select(self.mask, value, neutral)
                )
            else:
                values[term.op.result] = value
                if patch := self.sweep.inner_outputs.get(term.op.result):
                    self._store_part(patch, value, edges)
                elif term.op.result in self.goals:
                    (self.goals[term.op.result] + position).store(value, self.mask)
        triples = zip(self.reducers, totals, items)
        return [reducer.combine(self.f, total, x, self.counts) for reducer, total, x in triples]

    def _assemble(
        self, patchwork: Patchwork, values: dict[ir.Value | View, Numeric], edges: Edges | None
    ) -> Numeric:
        total = self.f.const(0, patchwork.dtype, self.lanes)
        for patch in patchwork.patches:
            view = patch.extended(patchwork.shape)
            if edges and patch.box in edges.absent:
                continue
            if edges and (box := edges.boxes.get(patch.box)):
                item = (
                    values[view.base] if view.base in values else self._load_part(view, box, edges)
                )
                total = self.f.select(edges.mask(box), blended(total, item, patch.blend), total)
            else:
                item = values[view.base] if view.base in values else self._load(view)
                total = blended(total, item, patch.blend)
        return total

    def _load_part(self, view: StridedView, box: Box, edges: Edges) -> Numeric:
        number = self.sweep.loads.index(view)
        if isinstance(source := self.sources[number], Numeric):
            return source
        return edges.load(source, [axis.strides[number] for axis in self.axes], box)

    def _store_part(self, patch: Patch, value: Numeric, edges: Edges | None) -> None:
        number = self.sweep.loads.index(patch.extended(self.sweep.nest.shape))
        goal = self.sources[number] + offset_of(self.index, self.strides[number])
        assert isinstance(goal, Pointer)
        goal.store(
            value, edges.mask(box) if edges and (box := edges.boxes.get(patch.box)) else self.mask
        )

    def _load(self, view: StridedView) -> Numeric:
        number, lanes = self.sweep.loads.index(view), self.lanes
        source, stride = self.sources[number], self.axes[-1].strides[number]
        if isinstance(source, Numeric):
            return source
        first = source + offset_of(self.index, self.strides[number])
        if stride == 0 or lanes == 1:
            return first.load().splat(lanes)
        if stride == 1:
            return first.load(lanes, self.mask)
        if stride == -1 and self.mask is None:
            return (first + (1 - lanes)).load(lanes).shuffle(range(lanes - 1, -1, -1))
        return first.gather(self.f.const_vector(range(lanes)) * self.strides[number][-1], self.mask)

    def _flag_lanes(self, wrong: Numeric, error: type[Exception]) -> None:
        self.site.flag_lanes(wrong if self.mask is None else wrong & self.mask, error)

    def _evaluate(self, term: Term, operands: list[Numeric], position: Numeric | int) -> Numeric:
        f, op = self.f, term.op
        if op.primitive.elementwise:
            is_crowded = len(self.site.unit.emitted) > _MOST_INLINING_STEPS
            if is_crowded and term.is_heavy and not op.raises:
                return _call_elementwise(self.site, op, operands)
            return emit_elementwise(f, op.primitive, op.attrs, operands, self._flag_lanes)
        if op.primitive is prim.matmul:
            return operands[0] * operands[1]
        if op.primitive not in (prim.iota, prim.random):
            return operands[0]
        positions = f.const_vector(range(self.lanes)) + position
        return emit_random(operands[0], positions, op.result.dtype) if operands else positions
