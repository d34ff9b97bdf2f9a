"""Shortens a spectrum of which only the low modes are read, or only those are not zero.

A Fourier layer slices a few modes out of a transform, and assigns a few into zeros for the next.
Each value between the two is then computed only up to a *bound* along the transform's axis.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.blocks import blocks_of, is_zero, replace_ops
from dy2stat.program.ir import Block, Op, Value, literal
from dy2stat.program.primitive import Operand
from dy2stat.program.regions import emit_like
from dy2stat.program.sizes import Dim, typical
from dy2stat.program.types import replace_axis

_ALONG_ONE_AXIS = (prim.slice_, prim.unslice, prim.concat, prim.take, prim.put, prim.fourier)
_ALL = math.inf


def keep_low_modes(root: Block) -> None:
    for block in blocks_of(root):
        axes = {op.attrs["axis"] for op in block.ops if op.primitive is prim.fourier}
        for axis in sorted(axes, reverse=True):
            replace_ops(block, _Cropping(block, axis).replacement)


class _Run(NamedTuple):
    """`length` items of an operand, from `source` on, make those of the result from `goal` on."""

    position: int
    source: int
    goal: int
    length: float  # `_ALL`, if it reaches the end of the result


def _runs(op: Op, axis: int) -> list[_Run] | None:
    """Where a result's items along the axis come from. None unless they stay apart and in order."""
    if len(op.results) != 1 or op.regions or op.size_operands or not op.is_static:
        return None
    primitive, result = op.primitive, op.results[0]
    sizes = [x.shape[axis] for x in (result, *op.operands) if x.ndim > axis]
    if result.ndim <= axis or any(type(n) is Dim and not n.is_known_at_entry for n in sizes):
        return None
    if primitive.elementwise:
        return None if op.raises else _aligned_runs(op, axis)
    if primitive in (prim.as_real, prim.as_complex):
        return [_Run(0, 0, 0, _ALL)] if op.operands[0].ndim > axis else None
    if primitive not in _ALONG_ONE_AXIS:
        return None
    is_indexed = primitive in (prim.take, prim.put)
    if is_indexed and op.operands[1].ndim != 1:
        return None
    if op.attrs["axis"] != axis:
        return [_Run(i, 0, 0, _ALL) for i in range(len(op.operands)) if not (is_indexed and i == 1)]
    return _indexed_runs(op, axis) if is_indexed else _window_runs(op, axis)


def _aligned_runs(op: Op, axis: int) -> list[_Run] | None:
    """The runs of an elementwise op. An operand is aligned with the result, or repeats."""
    behind = op.result.ndim - axis
    varying = [i for i, x in enumerate(op.operands) if x.ndim >= behind and x.shape[-behind] != 1]
    is_plain = all(op.operands[i].ndim == op.result.ndim for i in varying)
    return [_Run(i, 0, 0, _ALL) for i in varying] if is_plain and varying else None


def _window_runs(op: Op, axis: int) -> list[_Run] | None:
    lengths = [_fixed(x.shape[axis]) for x in op.operands]
    if op.primitive is prim.concat:
        starts = [sum(lengths[:i]) for i in range(len(lengths))]
        pieces = enumerate(zip(starts, lengths))
        return None if _ALL in starts else [_Run(i, 0, int(at), n) for i, (at, n) in pieces]
    start, size = op.attrs["sizes"]
    if op.primitive is prim.fourier or op.attrs["step"] != 1 or type(start) is not int:
        return None
    if op.primitive is prim.slice_:
        return (
            [_Run(0, start, 0, _fixed(size))] if _fits(start, size, op.operands[0], axis) else None
        )
    fits = lengths[0] < _ALL and _fits(start, int(lengths[0]), op.result, axis)
    return [_Run(0, 0, start, lengths[0])] if fits else None


def _indexed_runs(op: Op, axis: int) -> list[_Run] | None:
    """Assigning to a short slice is a `put` at consecutive places, and its gradient a `take`."""
    places = op.operands[1].constant
    if places is None or not len(places) or places[0] < 0 or np.any(np.diff(places) != 1):
        return None
    start, length = int(places[0]), len(places)
    if not _fits(start, length, op.operands[0], axis):
        return None
    if op.primitive is prim.take:
        return [_Run(0, start, 0, length)]
    stop = start + length
    return [_Run(0, 0, 0, start), _Run(2, 0, start, length), _Run(0, stop, stop, _ALL)]


def _fixed(size: int | None) -> float:
    return size if type(size) is int else _ALL


def _fits(start: int, length: int, x: Value, axis: int) -> bool:
    """A window that does not fit must stay, so as to raise."""
    return start >= 0 and start + length <= x.static_shape[axis]


class _Cropping:
    def __init__(self, block: Block, axis: int) -> None:
        self.axis = axis
        self.runs = {op: runs for op in block.ops if (runs := _runs(op, axis))}
        self.related = self._related(block)
        self.needed = self._needed(block)
        # The leading items of some values. The others are zeros, or are never read.
        self.heads: dict[Value, Value] = {}

    def _is_transform(self, op: Op) -> bool:
        return op.primitive is prim.fourier and op.attrs["axis"] == self.axis and op.is_static

    def _related(self, block: Block) -> set[Op]:
        """The ops by which a spectrum leaves a transform, or reaches one."""
        after: set[Op] = set()
        before: set[Op | None] = set()
        for op in block.ops:
            is_after = op in self.runs and any(x.producer in after for x in op.operands)
            if is_after or (self._is_transform(op) and op.result.is_complex):
                after.add(op)
        for op in reversed(block.ops):
            if self._is_transform(op) or (op in before and op in self.runs):
                before.update(x.producer for x in op.operands)
        return {op for op in self.runs if op in after or op in before}

    def _needed(self, block: Block) -> dict[Value, float]:
        """How many leading items of each value are read."""
        needed: dict[Value, float] = defaultdict(int, dict.fromkeys(block.results, _ALL))
        for op in reversed(block.ops):
            runs = self.runs[op] if op in self.related else []
            for position in set(range(len(op.operands))) - {run.position for run in runs}:
                needed[op.operands[position]] = _ALL
            for position, source, goal, length in runs:
                if (count := min(length, needed[op.result] - goal)) > 0:
                    x = op.operands[position]
                    needed[x] = max(needed[x], source + count)
        return needed

    def _support(self, x: Value) -> float:
        """How many leading items may be other than zero."""
        return (
            0 if is_zero(x) else self.heads[x].static_shape[self.axis] if x in self.heads else _ALL
        )

    def _bound(self, op: Op) -> float:
        ends = []
        for position, source, goal, length in self.runs[op]:
            count = min(length, self._support(op.operands[position]) - source)
            ends.append(goal + count if count > 0 else 0)
        return min(self.needed[op.result], max(ends) if self._keeps_zeros(op) else _ALL)

    def _keeps_zeros(self, op: Op) -> bool:
        """Whether an item of the result is zero if the items that its runs bring are."""
        moved = {run.position for run in self.runs[op]}
        others = [x for i, x in enumerate(op.operands) if i not in moved and x.is_differentiable]
        if op.primitive is prim.mul and others:
            return others[0].constant is not None and bool(np.isfinite(others[0].constant).all())
        return op.primitive.is_linear and all(map(is_zero, others))

    def replacement(self, op: Op, operands: list[Value]) -> Operand | None:
        if not self._is_transform(op) and op not in self.related:
            return None
        size = op.result.static_shape[self.axis]
        bound = self.needed[op.result] if self._is_transform(op) else self._bound(op)
        is_short = bound < typical(size) and bound <= size
        count = int(bound) if is_short else size
        has_heads = any(x in self.heads for x in op.operands)
        moves_items = op.attrs.get("axis") == self.axis
        if not is_short and not (
            has_heads and moves_items and (self._is_transform(op) or type(size) is int)
        ):
            return None
        head = literal(self._head_of_result(op, operands, count))
        if is_short:
            self.heads[op.result] = head
        return self._padded(head, 0, size)

    def _head_of_result(self, op: Op, operands: list[Value], count: int) -> Operand:
        if count == 0:
            return self._zeros(op.result, 0)
        if self._is_transform(op):
            x = self.heads.get(op.operands[0], operands[0])
            return prim.fourier(x, **op.attrs | {"sizes": (op.attrs["sizes"][0], count)})
        if op.attrs.get("axis") != self.axis:
            for position, *_ in self.runs[op]:
                operands[position] = self._window(
                    op.operands[position], operands[position], 0, count
                )
            return emit_like(op, operands)[0]
        pieces, end = [], 0
        for position, source, goal, length in self.runs[op]:
            if (taken := int(min(length, count - goal))) > 0:
                piece = self._window(op.operands[position], operands[position], source, taken)
                pieces.append(self._padded(piece, goal - end, goal - end + taken))
                end = goal + taken
        joined = prim.concat(*pieces, axis=self.axis) if pieces else self._zeros(op.result, 0)
        return self._padded(joined, 0, count)

    def _window(self, old: Value, new: Value, start: int, length: int) -> Value:
        held = int(min(length, self._support(old) - start))
        if held <= 0:
            return self._zeros(old, length)
        part = prim.slice_(self.heads.get(old, new), axis=self.axis, step=1, sizes=(start, held))
        return self._padded(part, 0, length)

    def _padded(self, x: Value, start: int, size: int) -> Value:
        if x.shape[self.axis] == 0:
            return self._zeros(x, size)
        return prim.unslice(x, axis=self.axis, step=1, sizes=(start, size))

    def _zeros(self, like: Value, size: int) -> Value:
        zero = literal(np.zeros((), like.dtype))
        return prim.broadcast(zero, sizes=replace_axis(like.shape, self.axis, size))
