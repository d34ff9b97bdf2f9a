"""Decides which values of a block are views, and so cost no pass over memory of their own."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dy2stat.executor.native.fusion.patchwork import Blend, Box, Patchwork, View, interior
from dy2stat.executor.native.fusion.views import LAYOUT_OPS, StridedView, view_of_result
from dy2stat.executor.native.llvm import current_target
from dy2stat.executor.native.ops.reducers import REDUCTIONS
from dy2stat.executor.native.step import Node, inputs_of
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.sizes import Dim, UndecidedSize, has_outgrown, typical

_MOST_PATCHES = 32  # a 3-D grid with a border on every side has 27
_SHORTEST_RUN = 16  # elements between the edges of patches; with fewer, vectors would be short
_RUN_PER_PATCH = 5
_SMALL_GRID = 256  # elements
_SUMS = {prim.add: Blend.ADD, prim.sub: Blend.SUBTRACT}
_MOVES = (prim.slice_, prim.unslice, prim.concat, prim.reshape)


def is_regular(op: Op) -> bool:
    """Whether all its shapes are known and not empty, and the processor has all its dtypes."""
    types = {value.type for value in (*op.operands, *op.results)}
    return not op.regions and all(all(shape) and dtype != np.float16 for dtype, shape in types)


class Views:
    """definitions: each value that can be read out of others, and how.

    aliases: those of them that are one run of another value, and the byte where they begin.
    costly: patchworks that a nest would rather read from memory. A later move may still make a
        cheap one of them, as when a thin margin is joined to its grid.
    """

    def __init__(self, block: Block, nodes: Sequence[Node]) -> None:
        self.definitions: dict[Value, View] = {}
        self.aliases: dict[Value, tuple[Value, int]] = {}
        self.costly: dict[Value, Patchwork] = {}
        ops = [node for node in nodes if isinstance(node, Op)]
        self.has_patches = has_patches = any(
            op.primitive in (prim.unslice, prim.concat) for op in ops
        )
        self._stored = _always_stored(block, nodes) if has_patches else set()
        self._foldable = _foldable_sums(nodes, self._stored) if has_patches else set()
        for op in ops:
            if (view := self._define(op)) is None:
                continue
            self.definitions[op.result] = view
            if (
                isinstance(view, StridedView)
                and view.is_contiguous
                and type(view.offset) is not Dim
            ):
                self.aliases[op.result] = view.base, view.offset * op.result.dtype.itemsize

    def read(self, value: Value) -> View:
        view = self.definitions.get(value)
        if view is None or (isinstance(view, Patchwork) and value in self._stored):
            return StridedView.of(value)
        return view

    def is_in_memory(self, value: Value) -> bool:
        """Whether a nest that moves the value reads the very run where it lies."""
        return value not in self.costly and (value in self.aliases or value not in self.definitions)

    def strided(self, value: Value) -> StridedView:
        view = self.read(value)
        return view if isinstance(view, StridedView) else StridedView.of(value)

    def _define(self, op: Op) -> View | None:
        primitive = op.primitive
        if not (primitive in LAYOUT_OPS or primitive in _MOVES or op in self._foldable):
            return None
        if not is_regular(op) or op.size_operands:
            return None
        reads = [self.costly.get(operand) or self.read(operand) for operand in op.operands]
        is_patched = any(isinstance(view, Patchwork) for view in reads)
        if is_patched or primitive in (prim.unslice, prim.concat):
            try:
                patchwork = _patchwork_of(op, [Patchwork.of(view) for view in reads])
            except UndecidedSize:
                patchwork = None
            if patchwork and len(patchwork.patches) <= _MOST_PATCHES:
                if _is_cheap(patchwork):
                    return patchwork.simplest()
                if op.result not in self._stored:
                    self.costly[op.result] = patchwork
        return view_of_result(op, self.strided) if primitive in LAYOUT_OPS else None


def _patchwork_of(op: Op, operands: Sequence[Patchwork]) -> Patchwork | None:
    x, shape = operands[0], op.result.static_shape
    if op.primitive is prim.reshape:
        return x.reshape(shape)
    if op.primitive in _SUMS:
        return x.overlaid(operands[1], _SUMS[op.primitive])
    if op.primitive is prim.concat and len(operands) <= _MOST_PATCHES:
        axis, start = op.attrs["axis"], 0
        joined = Patchwork(shape, x.dtype, (), ())
        for piece in operands:
            joined = joined.overlaid(piece.padded(axis, start, shape[axis]), Blend.SET)
            start += piece.shape[axis]
        return joined
    if op.primitive not in (prim.slice_, prim.unslice) or abs(op.attrs["step"]) != 1:
        return None
    axis, is_backward = op.attrs["axis"], op.attrs["step"] < 0
    length, total = shape[axis], x.shape[axis]
    if op.primitive is prim.unslice:
        length, total = total, length
    start = op.attrs["sizes"][0] - (length - 1 if is_backward else 0)
    if start < 0 or start + length > total:
        return None  # its kernel raises the error
    if op.primitive is prim.unslice:
        return (x.flipped(axis) if is_backward else x).padded(axis, start, total)
    part = x.cropped(axis, start, length)
    return part.flipped(axis) if is_backward else part


def _is_cheap(patchwork: Patchwork) -> bool:
    """Whether to read it costs less than to copy it: its edges are few and far apart."""
    shape, whole = patchwork.shape, Box.of(patchwork.shape)
    boxes = tuple(patch.box for patch in patchwork.patches)
    cuts = [
        axis
        for patch in patchwork.patches
        for axis, size in enumerate(patch.view.shape)
        if size != shape[axis]
    ]
    if not cuts:
        return True
    shortest = _SHORTEST_RUN
    if (
        current_target().name != "avx512"
    ):  # a mask costs more, and a vector at an edge has one for each patch
        shortest = max(shortest, _RUN_PER_PATCH * len(boxes))
    if not has_outgrown(math.prod(shape[max(cuts) :]), shortest):
        return False
    if 4 * interior(shape, boxes).volume >= whole.volume:
        return True
    has_outgrown(math.prod(shape), _SMALL_GRID)  # a tiny grid is all edge, so ask again if it grows
    return False


def _always_stored(block: Block, nodes: Sequence[Node]) -> set[Value]:
    """The values that something needs in memory. The rest may as well read them from there."""
    stored = set(block.results)
    for node in nodes:
        if not (isinstance(node, Op) and _reads_in_a_nest(node)):
            stored.update(inputs_of(node))
    return stored


def _reads_in_a_nest(op: Op) -> bool:
    return op.primitive.elementwise or op.primitive in _MOVES or op.primitive in REDUCTIONS


def _foldable_sums(nodes: Sequence[Node], stored: set[Value]) -> set[Op]:
    """The sums that are only moved, and then read once at most: to fold them repeats no work."""
    foldable: set[Op] = set()
    computed_with: set[Value] = set()
    reads: dict[Value, float] = defaultdict(float)  # of the average element, through any views
    for op in reversed(nodes):
        if not (isinstance(op, Op) and _reads_in_a_nest(op)):
            continue
        if not (op.is_static and op.result.static_size):
            computed_with.update(op.operands)
            continue
        result = op.result
        if op.primitive in _SUMS and result.is_float and reads[result] <= 1 + 1e-9:
            is_level = all(operand.shape == result.shape for operand in op.operands)
            if is_level and result not in stored and result not in computed_with:
                foldable.add(op)
        for x in op.operands:
            if op.primitive in _MOVES or op in foldable:
                share = min(typical(result.static_size) / max(typical(x.static_size), 1), 1)
                reads[x] += share * (1 if result in stored else max(reads[result], 1))
            else:
                reads[x] += 1
                computed_with.add(x)
    return foldable
