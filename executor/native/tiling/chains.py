"""Decides which rowwise ops are worth tiling, and in which round over the rows each can run."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Self

from dy2stat.executor.native.linalg.routines import ROUTINES
from dy2stat.executor.native.tiling.row_analysis import FEWEST_ROWS, Rowwise, find_rowwise, work
from dy2stat.program import primitives as prim
from dy2stat.program.blocks import Readers
from dy2stat.program.ir import Op, Value
from dy2stat.program.sizes import at_most, likely_at_least

_NARROW = 16  # features; row-major code leaves the lanes of its vectors idle below this
_WIDE = 128  # features; above this, as for all pairs of points, a tile outgrows the nearest cache
_SHIFTS = (prim.slice_, prim.unslice, prim.concat)
_LONG_ROW = 32  # elements


class Chains:
    """The tiled ops of a run of ops. An op that mixes rows puts what follows in a later round."""

    def __init__(self, ops: Sequence[Op], users: Readers) -> None:
        self.users = users
        self.tiled = find_rowwise(ops)
        for chain in list(self._connected()):
            if not self._is_worthwhile(chain):
                for op in chain:
                    del self.tiled[op]
        self.round = self._number_rounds(ops)

    def streams_into(self, value: Value, user: Op | None) -> bool:
        """Whether `user` can take `value` straight from the tile that it is made in."""
        if user is None or value.producer is None:
            return False
        source, fit = self.tiled.get(value.producer), self.tiled.get(user)
        if not source or not fit or source.is_total or source.rows != fit.rows:
            return False
        return user.operands.count(value) == fit.streamed.count(value)

    def sources(self, op: Op) -> list[Op]:
        """The ops whose results stream into `op`."""
        return [source for _, source in self.streams(op)]

    def streams(self, op: Op) -> list[tuple[Value, Op]]:
        """The operands that stream into `op`, each with the op that makes it."""
        return [(x, x.producer) for x in op.operands if x.producer and self.streams_into(x, op)]

    def is_needed_whole(self, value: Value) -> bool:
        return not all(self.streams_into(value, user) for user in self.users[value])

    def totals(self) -> dict[Value, list[Op]]:
        """Each sum over rows, with the one op that computes it."""
        return {op.result: [op] for op, fit in self.tiled.items() if fit.is_total}

    def delayed(self) -> Self:
        """A copy in which each op runs in the last round that it can, with no round added."""
        passes = {(self.round[op], fit.rows) for op, fit in self.tiled.items()}
        last = max(self.round.values()) + 1
        later = copy.copy(self)
        later.round = rounds = dict(self.round)
        for op in reversed(rounds):
            rounds[op] = min(
                (
                    rounds[user] - self._waits(result, user)
                    for result in op.results
                    for user in self.users[result]
                    if user in rounds
                ),
                default=last,
            )
            while op in self.tiled and (rounds[op], self.tiled[op].rows) not in passes:
                rounds[op] -= 1
        return later

    def _waits(self, value: Value, user: Op) -> bool:
        """Whether `user` has to wait until `value` is there for all rows."""
        return value.producer in self.tiled and not self.streams_into(value, user)

    def _connected(self) -> Iterator[list[Op]]:
        neighbours: dict[Op, list[Op]] = defaultdict(list)
        for op in self.tiled:
            for source in self.sources(op):
                neighbours[op].append(source)
                neighbours[source].append(op)
        seen: set[Op] = set()
        for first in self.tiled:
            if first not in seen:
                seen.add(first)
                chain = [first]
                for op in chain:
                    fresh = set(neighbours[op]) - seen
                    seen |= fresh
                    chain += fresh
                yield chain

    def _is_worthwhile(self, chain: list[Op]) -> bool:
        """Whether tiles save more than it costs to transpose the rows on their way in and out."""
        rows = self.tiled[chain[0]].rows
        crossing = {
            x for op in chain for x in self.tiled[op].streamed if not self.streams_into(x, op)
        }
        results = (x for op in chain if not self.tiled[op].is_total for x in op.results)
        crossing.update(filter(self.is_needed_whole, results))
        cost = sum(x.static_size // rows for x in crossing if x.static_size != rows)
        saving = sum(_saving(op, self.tiled[op]) for op in chain)
        return saving > cost and likely_at_least(rows, FEWEST_ROWS)

    def _number_rounds(self, ops: Sequence[Op]) -> dict[Op, int]:
        rounds: dict[Op, int] = {}
        for op in ops:
            earliest = (
                rounds[x.producer] + self._waits(x, op) for x in op.operands if x.producer in rounds
            )
            rounds[op] = max(earliest, default=0)
        return rounds


def _saving(op: Op, fit: Rowwise) -> int:
    """Roughly, the elements per row that row-major code would move for this op and tiles do not.

    Row-major code fuses elementwise ops too, so only what breaks its loops counts.
    """
    values = fit.streamed if fit.is_total else [*fit.streamed, *op.results]
    widths = [value.static_size // fit.rows for value in values]
    if op.primitive in ROUTINES:  # row-major code takes one matrix at a time
        return sum(widths) + work(op, fit.rows)
    if op.primitive is prim.matmul and min(widths) == 1:
        return max(_NARROW - max(widths), 0) + max(widths) // 4
    if op.primitive is prim.matmul:
        return sum(max(width, _NARROW) for width in widths)
    if op.primitive is prim.reshape or op.result.ndim == 0 or max(widths) == 1:
        return 0
    if max(widths) > _WIDE or (op.primitive.elementwise and min(widths) == max(widths)):
        return 0
    if op.primitive in _SHIFTS and any(at_most(_LONG_ROW, x.static_shape[-1]) for x in values):
        return 0  # a fused loop reads a stencil in place
    return _NARROW if max(widths) < _NARROW else max(widths) // 2
