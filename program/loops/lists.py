"""Keeps a list that a loop appends to from being carried, and so copied, whole in each trip.

The tracer carries such a list as one array that `concat` makes longer. Here it becomes one of:

- a stacked output, with a carry for each of the last items that the body reads, as `states[-1]`;
- an array of its final length that trips fill in, if they read anywhere or append only at times.

This happens while tracing, before any gradient of the loop is taken.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.recompute import ops_for, recomputed, renumber
from dy2stat.program.ir import (
    Block,
    Builder,
    Op,
    Value,
    current_builder,
    emit,
    literal,
    originating,
)
from dy2stat.program.loops.editing import (
    CarryPort,
    LoopPorts,
    inserting,
    may_fail,
    never_stops_early,
)
from dy2stat.program.types import TensorType

_FURTHEST_BACK = 8  # items; each takes a carry


def stop_carrying_lists(loop: Op) -> list[Value]:
    """Rewrite the last op of the open block. Returns what now stands for its carries' results."""
    finals = {final: final for final in prim.loop_outputs(loop, loop.results).carries}
    block = current_builder().block
    start = block.ops.index(loop)
    with originating(loop.origin):
        for final in finals:
            if growing := _GrowingList.of(loop, final):
                finals[final] = growing.as_output() or growing.as_array() or final
                renumber(loop.regions[0].ops)
    renumber(block.ops[start:])
    return [*finals.values()]


class _GrowingList:
    """A carry to which each trip appends `pieces`.

    `views` are the runs of items that the body joins from it. Each has the values that come before
    the carry, and how many of the pieces come after it.
    """

    def __init__(self, ports: LoopPorts, carry: CarryPort, pieces: list[Value]) -> None:
        self.ports, self.carry, self.pieces = ports, carry, pieces
        self.loop, self.body = ports.op, ports.body
        self.views: dict[Value, tuple[list[Value], list[Value]]] = {carry.param: ([], [])}
        self.reads: list[Op] = []

    @staticmethod
    def of(loop: Op, final: Value) -> "_GrowingList | None":
        ports = LoopPorts(loop)
        carry = next(x for x in ports.carries if x.final is final)
        if final.shape[:1] != (None,) or None in final.shape[1:]:
            return None
        first, *pieces = _joined_parts(carry.following)
        if first is not carry.param or not pieces:
            return None
        found = _GrowingList(ports, carry, pieces)
        return found if found._find_reads() else None

    def _find_reads(self) -> bool:
        """Whether the body does no more with the list than take items and measure it."""
        for op in self.body.ops:
            if self.views.keys().isdisjoint(op.operands):
                continue
            if op.attrs.get("axis") != 0:
                return False
            if op.primitive is prim.concat:
                parts = _joined_parts(op.result)
                if parts.count(self.carry.param) != 1:
                    return False
                position = parts.index(self.carry.param)
                self.views[op.result] = parts[:position], parts[position + 1 :]
            elif op.primitive is prim.dim or (
                op.primitive is prim.take and not op.operands[1].shape
            ):
                self.reads.append(op)
            else:
                return False
        return sum(result in self.views for result in self.body.results) == 1

    # As a stacked output

    def as_output(self) -> Value | None:
        takes = [op for op in self.reads if op.primitive is prim.take]
        depths = [self._depth(op) for op in takes]
        lengths = [piece.shape[0] for piece in self.pieces]
        if None in lengths or not all(d is not None and d <= _FURTHEST_BACK for d in depths):
            return None
        deepest, added = max(filter(None, depths), default=0), sum(filter(None, lengths))
        length = self._count_items(lambda: literal(np.int64(added)))
        lasts = self._carry_last_items(max(deepest, 0))

        def item(op: Op) -> Value:
            position, (_, after) = op.operands[1], self.views[op.operands[0]]
            if (self._depth(op) or 0) > self._fewest_items(op):
                is_short = self._view_length(op.operands[0], length) + position < 0
                emit(
                    prim.raise_, [is_short], prim.raise_attrs(IndexError("list index out of range"))
                )
            rows = [*(_as_rows(x.param) for x in lasts), *after]
            assert position.constant is not None
            return _row(rows, int(position.constant))

        self._replace_reads(length, item)
        with self._at_end():
            rows = [*(_as_rows(x.param) for x in lasts), *self.pieces]
            for position, last in enumerate(lasts, start=-len(lasts)):
                last.following = _row(rows, position)
            piece = self.pieces[0] if len(self.pieces) == 1 else prim.concat(*self.pieces, axis=0)
        stack = self.ports.stack_of(piece)
        self._drop_carry()
        flat = prim.reshape(stack, sizes=(prim.size_of(stack, 0) * added, *piece.shape[1:]))
        initial = self.carry.initial
        result: Value = flat if initial.shape[0] == 0 else prim.concat(initial, flat, axis=0)
        return result

    def _depth(self, take: Op) -> int | None:
        """How far before this trip's pieces an item lies, if it is counted from the end."""
        position, (before, after) = take.operands[1].constant, self.views[take.operands[0]]
        lengths = [x.shape[0] for x in after]
        if position is None or position >= 0 or None in lengths:
            return None
        if not all(map(self._is_invariant, before)) or (before and not self._same_start(before)):
            return None
        return -int(position) - sum(filter(None, lengths))

    def _fewest_items(self, take: Op) -> int:
        before, _ = self.views[take.operands[0]]
        return sum(x.shape[0] or 0 for x in (*before, *_joined_parts(self.carry.initial)))

    def _carry_last_items(self, count: int) -> list[CarryPort]:
        """Zeros stand for the items that the list does not have yet. No trip gets to read them."""
        with self._before_loop():
            zeros = literal(np.zeros((count, *self.carry.param.shape[1:]), self.dtype))
            rows = [zeros, *self._start(), *_joined_parts(self.carry.initial)]
            return [self.ports.add_carry(_row(rows, back)) for back in range(-count, 0)]

    # As an array that is filled in

    def as_array(self) -> Value | None:
        most = [*map(_most_rows, self.pieces)]
        starts = [self.views[op.operands[0]][0] for op in self.reads if op.primitive is prim.take]
        if not all(all(map(self._is_invariant, x)) and self._same_start(x) for x in starts):
            return None
        if self.dtype.kind == "b" or (total := self._final_length()) is None:
            return None
        length = self._count_items(lambda: _total_rows(self.pieces))
        with self._before_loop():
            start, initial = self._start(), self.carry.initial
            offset, spare = _total_rows(start), max(n or 0 for n in most) + 1
            known = prim.concat(*start, initial, axis=0)
            places = prim.iota(sizes=(prim.size_of(known, 0),))
            room = prim.scatter_add(known, places, axis=0, sizes=(offset + total + spare,))
        array, shift = self.ports.add_carry(room), self.ports.add_invariant(offset)

        def item(op: Op) -> Value:
            view, index = op.operands
            position = prim.wrap_index(index, sizes=(self._view_length(view, length),))
            _, after = self.views[view]
            filled = shift + length
            earlier = prim.take(array.param, prim.minimum(position, filled), axis=0)
            if not after:
                return literal(earlier)
            later = prim.concat(_as_rows(earlier), *after, axis=0)
            return literal(prim.take(later, prim.maximum(position - filled + 1, 0), axis=0))

        self._replace_reads(length, item)
        with self._at_end():
            end = shift + length
            for piece, rows in zip(self.pieces, most):
                count = _rows_in(piece)
                padded = piece if rows is None else _padded(piece, rows)
                places = prim.iota(sizes=(prim.size_of(padded, 0),)) + end
                sizes = (prim.size_of(array.param, 0),)
                array.following += prim.scatter_add(padded, places, axis=0, sizes=sizes)
                end += count
        self._drop_carry()
        return literal(prim.slice_(array.final, axis=0, step=1, sizes=(offset, total)))

    def _final_length(self) -> Value | None:
        """The length that the list will have. If trips differ, a copy of the loop counts them."""
        loop, initial, lengths = self.loop, self.carry.initial, [x.shape[0] for x in self.pieces]
        if never_stops_early(loop) and None not in lengths:
            with self._before_loop():
                added = prim.maximum(loop.operands[0], 0) * sum(filter(None, lengths))
                return literal(added + prim.size_of(initial, 0))
        effects = {op.primitive for op in self.body.walk() if op.primitive.effect}
        only_raises = effects <= {prim.raise_}  # which the copy may do in the loop's place
        if not only_raises and not self._can_count_quietly():
            return None
        ports, replay = self.ports, regions.Replay(keep_effects=only_raises)
        body = Block(self.body.params, self.body.ops, [*self.body.results, *self.pieces])

        def trip(state: list[Value], items: list[Value]) -> tuple[Value, list[Value], list[Value]]:
            results = replay.block(body, [*state[1:], *items, *ports.invariants.values()])
            again, following, _ = prim.loop_outputs(loop, results)
            return again, [state[0] + _total_rows(results[-len(self.pieces) :]), *following], []

        with self._before_loop():
            return regions.loop(
                trip,
                [_total_rows([initial]), *(x.initial for x in ports.carries)],
                [*ports.sequences.values()],
                limit=loop.operands[0],
                proceed=loop.operands[1],
            ).carries[0]

    def _can_count_quietly(self) -> bool:
        """A copy without the effects must neither need one to end, nor fail before one."""
        wanted = [self.body.results[0], *map(_length_decider, self.pieces)]
        while True:
            ops = ops_for(wanted, self.body.ops)
            used = {*wanted, *(x for op in ops for x in op.operands)}
            more = [x.following for x in self.ports.carries if x.param in used]
            if used.issuperset(more):
                break
            wanted += more
        is_quiet = not any(op.has_effect or op.regions or may_fail(op) for op in ops)
        return is_quiet and never_stops_early(self.loop)

    # Both

    @property
    def dtype(self) -> np.dtype:
        return self.carry.param.dtype

    def _prefixes(self) -> list[list[Value]]:
        return [self.views[op.operands[0]][0] for op in self.reads if op.primitive is prim.take]

    def _same_start(self, before: list[Value]) -> bool:
        return all([*map(_key, x)] == [*map(_key, before)] for x in self._prefixes())

    def _is_invariant(self, value: Value) -> bool:
        ops = ops_for([value], self.body.ops)
        params = (x for x in (value, *(x for op in ops for x in op.operands)) if not x.producer)
        is_safe = not any(op.regions or op.has_effect or op.raises for op in ops)
        return is_safe and all(x in self.ports.invariants for x in params)

    def _start(self) -> list[Value]:
        """The items that the list has before those of the carry, as values outside the loop."""
        before = next(iter(self._prefixes()), [])
        return recomputed(before, self.body.ops, self.ports.invariants)

    def _count_items(self, added: Callable[[], Value]) -> Value:
        """The length of the carry at the start of a trip."""
        with self._before_loop():
            length = self.ports.add_carry(_total_rows([self.carry.initial]))
        with self._at_end():
            length.following = length.param + added()
        return length.param

    def _view_length(self, view: Value, length: Value) -> Value:
        before, after = self.views[view]
        return length + _total_rows([*before, *after])

    def _replace_reads(self, length: Value, item: Callable[[Op], Value]) -> None:
        """Each read keeps its result, which the tracer may know."""
        for op in self.reads:
            with inserting(self.body, self.body.ops.index(op), op.origin, Builder(self.body)):
                is_length = op.primitive is prim.dim
                new = self._view_length(op.operands[0], length) if is_length else item(op)
            op.primitive, op.operands, op.attrs = prim.copy, [new], {}

    def _drop_carry(self) -> None:
        self.ports.carries.remove(self.carry)
        self.body.ops = [op for op in self.body.ops if self.views.keys().isdisjoint(op.results)]
        self.ports.commit()

    @contextmanager
    def _before_loop(self) -> Iterator[None]:
        builder = current_builder()
        with inserting(
            builder.block, builder.block.ops.index(self.loop), self.loop.origin, builder
        ):
            yield

    @contextmanager
    def _at_end(self) -> Iterator[None]:
        with Builder(self.body):
            yield


def _joined_parts(value: Value) -> list[Value]:
    op = value.made_by(prim.concat)
    if op is None or op.attrs["axis"] != 0:
        return [value]
    return [part for operand in op.operands for part in _joined_parts(operand)]


def _key(value: Value) -> object:
    """Equal for two values that the same ops make of the same params."""
    op = value.producer
    if op is None:
        return value
    attrs = {name: x.tobytes() if isinstance(x, np.ndarray) else x for name, x in op.attrs.items()}
    return op.primitive, attrs, value.type, *map(_key, op.operands)


def _as_rows(item: Value) -> Value:
    return literal(prim.reshape(item, sizes=(1, *item.shape)))


def _row(parts: list[Value], position: int) -> Value:
    """The item at a negative position of these runs. The one item of a run keeps its history."""
    *earlier, last = parts
    length = last.shape[0]
    if length is None:
        return literal(prim.take(prim.concat(*parts, axis=0), np.int64(position), axis=0))
    if -position > length:
        return _row(earlier, position + length)
    if (op := last.made_by(prim.reshape)) and op.operands[0].shape == last.shape[1:]:
        return op.operands[0]
    return literal(prim.take(last, np.int64(position), axis=0))


def _total_rows(parts: list[Value]) -> Value:
    return functools.reduce(prim.add, [_rows_in(part) for part in parts], literal(np.int64(0)))


def _rows_in(part: Value) -> Value:
    """Read from the predicate where a branch chooses among known lengths, so as to need no more."""
    op = part.made_by(prim.cond)
    lengths = [arm.results[op.results.index(part)].shape[0] for arm in op.regions] if op else [None]
    if op and None not in lengths:
        return literal(prim.where(op.operands[0], *np.array(lengths, np.int64)))
    return literal(prim.size_of(part, 0) if part.shape[0] is None else np.int64(part.shape[0]))


def _length_decider(part: Value) -> Value:
    op = part.made_by(prim.cond)
    is_chosen = op and all(
        arm.results[op.results.index(part)].shape[0] is not None for arm in op.regions
    )
    return op.operands[0] if op and is_chosen else part


def _padded(part: Value, rows: int) -> Value:
    """The part with zeros after it. A branch pads in each arm, so that no size is left to data."""
    if (op := part.made_by(prim.cond)) is None:
        return literal(prim.unslice(part, axis=0, step=1, sizes=(0, rows)))
    for arm in op.regions:
        with Builder(arm):
            arm.results.append(_padded(arm.results[op.results.index(part)], rows))
    op.results = [
        *op.results,
        Value(TensorType(part.dtype, (rows, *part.shape[1:])), part.block, op),
    ]
    return op.results[-1]


def _most_rows(part: Value) -> int | None:
    op = part.producer
    if part.shape[0] is not None or op is None:
        return part.shape[0]
    if op.primitive is prim.cond:
        sides = [_most_rows(arm.results[op.results.index(part)]) for arm in op.regions]
        return None if None in sides else max(filter(None, sides), default=0)
    if len(parts := _joined_parts(part)) > 1:
        sides = [*map(_most_rows, parts)]
        return None if None in sides else sum(filter(None, sides))
    return None
