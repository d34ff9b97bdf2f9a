"""Finds the ops that can go through strips together, and what that would gain."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.loops.editing import bytes_of, is_inside_bounds, may_fail
from dy2stat.program.sizes import Dim, has_outgrown, typical
from dy2stat.program.strips.cuts import Cut, cuts_of

_HUGE = 4 << 20  # bytes
_STRIP_PER_THREAD = 512 << 10  # bytes of the largest value
_PORT_COST = 1.5  # of a byte that enters or leaves the loop, where one that stays inside gains 1
_FURTHEST_DIVISOR = 256
# Times for one element, where its way to memory and back takes 1.
_TERM_WORK, _LINEAR_WORK, _OTHER_WORK = 0.025, 0.05, 0.5
_VIEWS = (prim.broadcast, prim.reshape, prim.transpose)

Piece = tuple[Value, int | None]  # a value, and the axis along which it is cut, if it is


def huge_bytes(x: Value) -> int:
    """The size of a huge value, and 0 for any other."""
    size = typical(bytes_of(x)) if x.type.is_static else 0
    return size if size >= _HUGE else 0


def may_be_huge(x: Value) -> bool:
    """A value over pairs of free sizes soon grows huge, and the program is then planned anew."""
    is_over_pairs = x.type.is_static and sum(isinstance(size, Dim) for size in x.shape) > 1
    return has_outgrown(bytes_of(x), _HUGE) if is_over_pairs else huge_bytes(x) > 0


def _work(op: Op) -> float:
    """How many bytes go to memory and back in the time that the op takes."""
    if op.primitive is prim.matmul:
        share = _TERM_WORK * typical(prim.summed_size(op.operands[0].static_shape, op.attrs))
    elif op.primitive.elementwise or op.primitive is prim.sum_:
        share = _LINEAR_WORK if op.primitive.linear else _OTHER_WORK
    else:
        share = 0 if op.primitive in _VIEWS else math.inf
    return share * max(map(huge_bytes, (op.result, *op.operands)))


def _is_movable(op: Op) -> bool:
    is_plain = len(op.results) == 1 and not (op.regions or op.has_effect or op.size_operands)
    is_sized = op.is_static and all(size.is_known_at_entry for size in op.free_sizes)
    return is_plain and is_sized and (not may_fail(op) or is_inside_bounds(op))


class CutTable:
    """The cuts of each op that may move, and the readers of each value."""

    def __init__(self, block: Block, taken: Collection[Op]) -> None:
        self.block = block
        self.cuts = {
            op: [] if op in taken else [*cuts_of(op)] for op in filter(_is_movable, block.ops)
        }
        self.readers: dict[Value, list[tuple[Op, int]]] = defaultdict(list)
        for op in self.cuts:
            for position, x in enumerate(op.operands):
                self.readers[x].append((op, position))

    def maker(self, x: Value, axis: int | None) -> tuple[Op, Cut] | None:
        """The op that can make a piece of `x` along this axis, and how it is cut for that."""
        if x.producer is None or axis is None:
            return None
        cuts = self.cuts.get(x.producer, ())
        return next(((x.producer, cut) for cut in cuts if cut.result == axis), None)

    def linked_makers(self, seed: Value, axis: int) -> dict[Op, Cut]:
        """The makers of all the huge values that are cut if the seed is."""
        found: dict[Op, Cut] = {}
        pending: list[Piece] = [(seed, axis)]
        while pending:
            x, at = pending.pop()
            if x.producer not in found and huge_bytes(x) and (maker := self.maker(x, at)):
                found.update([maker])
                onward = [
                    (op, cut)
                    for op, i in self.readers[x]
                    for cut in self.cuts[op]
                    if cut.operands[i] == at
                ]
                for op, cut in (maker, *onward):
                    pending += [(op.result, cut.result), *zip(op.operands, cut.operands)]
        return found


class Chain:
    """The ops that go through strips with `seed`, when its `extent` along `axis` is cut.

    members: those ops, in order.
    axes: along which each of their results is cut, unless it is a sum over the strips.
    later: the ops that wait for the last strip, in order.
    remade: the members that are among those too, since their huge results are not to be stored.
    inputs, results: what enters and leaves the loop.
    """

    def __init__(
        self, table: CutTable, seed: Value, axis: int, threads: int, done: Collection[Op] = ()
    ) -> None:
        """The `done` ops count as run by an earlier loop."""
        self.table, self.block, self.extent = table, table.block, seed.static_shape[axis]
        self.members: dict[Op, Cut] = {}
        self.axes: dict[Value, int] = {}
        self.remade: set[Op] = set()
        makers = table.linked_makers(seed, axis) if typical(self.extent) > 1 else {}
        self._put_off(self._grow(makers, done) | self._trim())
        self.inputs = [
            *dict.fromkeys(x for op, cut in self.members.items() for x in self._reads(op, cut))
        ]
        largest = max(map(huge_bytes, [seed, *self.axes]))
        self.length = _strip_length(self.extent, largest, threads)

    def _put_off(self, later: set[Op]) -> None:
        self.later = [op for op in self.block.ops if op in later]
        read = {*self.block.results, *(x for op in later for x in op.operands)}
        self.results = [op.result for op in self.members if op.result in read and op not in later]

    def remaking(self) -> "Chain":
        """The same chain, where what reads its huge results after the loop makes them again."""
        chain, needed = copy.copy(self), set(self.results)
        chain.remade = set()
        for op in reversed(self.members):
            if op.result in needed and op.result in self.axes and huge_bytes(op.result):
                chain.remade.add(op)
                needed.update(op.operands)
        chain._put_off(chain.remade.union(self.later))
        return chain

    def gain(self, stored: list[Value]) -> float:
        """In bytes. A port that is cut is copied once, and any other is met by every strip."""
        strips = typical(self.extent) // self.length
        ports = [*self.inputs, *((x, self.axes.get(x)) for x in self.results)]
        cost = sum(typical(bytes_of(x)) * (strips if axis is None else 1) for x, axis in ports)
        inner = (self.axes.keys() & stored).difference(
            self.results, (x.result for x in self.remade)
        )
        saved = sum(map(huge_bytes, inner)) - sum(map(_work, self.remade))
        return saved - _PORT_COST * cost if strips > 1 else -math.inf

    def view(self, x: Value, axis: int | None) -> tuple[Op, Cut] | None:
        """A view from outside is taken again of each strip, since a port would store it."""
        maker = None if x in self.axes else self.table.maker(x, axis)
        return maker if maker and maker[0].primitive in _VIEWS else None

    def _grow(self, makers: dict[Op, Cut], done: Collection[Op]) -> set[Op]:
        later, waiting, is_closed = set[Op](), set[Value](), False
        for op in (op for op in self.block.ops if op not in done):
            # Nothing that waits may be moved past an op that can fail or act.
            is_closed |= bool(later) and op not in self.table.cuts
            inner = {(i, self.axes[x]) for i, x in enumerate(op.operands) if x in self.axes}
            if inner:
                cuts = self.table.cuts.get(op, ())
                cut = next((x for x in cuts if inner.issubset(enumerate(x.operands))), None)
            else:
                cut = None if op.primitive in _VIEWS else makers.get(op)
            if is_closed or not waiting.isdisjoint(op.operands) or (inner and not cut):
                later.add(op)
                waiting.update(op.results)
            elif cut:
                self.members[op] = cut
                if cut.result is None:
                    waiting.add(op.result)
                else:
                    self.axes[op.result] = cut.result
        return later

    def _trim(self) -> set[Op]:
        """Drop the small ops at the end, which are quicker done whole."""
        needed, dropped = set[Value](), set[Op]()
        for op in reversed([*self.members]):
            if op.result in needed or any(map(huge_bytes, (op.result, *op.operands))):
                needed.update(op.operands)
            else:
                dropped.add(op)
                del self.members[op]
                self.axes.pop(op.result, None)
        return dropped

    def _reads(self, op: Op, cut: Cut) -> Iterator[Piece]:
        for x, axis in zip(op.operands, cut.operands):
            if view := self.view(x, axis):
                yield from self._reads(*view)
            elif x not in self.axes:
                yield x, axis


def _strip_length(extent: int, largest: int, threads: int) -> int:
    """One that divides a fixed extent, if that is near enough, so that no rest needs code."""
    wanted = max(threads * _STRIP_PER_THREAD * typical(extent) // largest, 1)
    reach = min(wanted // 2, _FURTHEST_DIVISOR)
    near = () if isinstance(extent, Dim) else range(wanted - reach, wanted + reach + 1)
    return min((n for n in near if extent % n == 0), key=lambda n: abs(n - wanted), default=wanted)
