"""Replays a block for all lanes, with the branches and loops that they take differently.

Such a region runs for all lanes, and the results of the idle ones are dropped. Where an idle lane
could fail or loop for ever, it gets the operands of an active one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.batching.lanes import Count, Lanes, NotBatchable, move_axis
from dy2stat.program.batching.queries import carry_over_queries
from dy2stat.program.batching.rules import batch_rule, window_by_lane
from dy2stat.program.host_calls import HOST_OPS
from dy2stat.program.ir import Block, Op, Value, current_builder, emit, literal, originating
from dy2stat.program.primitive import Operand, listed, merge_sizes
from dy2stat.program.types import INT64


class _MoreBatched(Exception):
    """A carry differs by lane after a trip, so the loop must be built again."""


@dataclass(frozen=True)
class Batching:
    count: Count
    active: Value | None = None
    """A bool for each lane. None if all are."""
    seen: dict[Value, Lanes] = field(default_factory=dict)
    """What has become of each value so far, in the blocks around this one too."""

    def block(self, block: Block, arguments: Sequence[Lanes]) -> list[Lanes]:
        new, ops = self.seen, current_builder().block.ops
        new.update(zip(block.params, arguments, strict=True))
        emitted: dict[Op, list[Op]] = {}
        for op in block.ops:
            start = len(ops)
            with originating(op.origin):
                new.update(zip(op.results, self.op(op, [new[x] for x in op.operands])))
            emitted[op] = ops[start:]
        if self.active is None:
            carry_over_queries(block, new, emitted)
        return [new[value] for value in block.results]

    def op(self, op: Op, operands: list[Lanes]) -> list[Lanes]:
        primitive = op.primitive
        if not op.origin.order and any(x.is_ragged for x in operands):
            raise ragged_error()
        if primitive is prim.print_:
            return self._print(op, operands)
        if not any(x.is_batched for x in operands) and not (self.active and op.has_effect):
            return [*map(Lanes, regions.Replay().op(op, [x.value for x in operands]))]
        if op.regions or primitive is prim.raise_:
            results: list[Lanes] = getattr(self, f"_{primitive.name}")(op, operands)
            return results
        if primitive in HOST_OPS:
            raise NotBatchable(
                "this calls back into Python, which cannot be done for all lanes at once",
                hint="call it outside vmap",
            )
        if primitive is prim.dim:
            return [Lanes(literal(operands[0].sizes[op.attrs["axis"]]))]
        return [Lanes(value, True) for value in listed(self._by_rule(op, operands))]

    def _by_rule(self, op: Op, operands: Sequence[Lanes]) -> Value | list[Value]:
        primitive, sizes = op.primitive, operands[len(operands) - op.size_operands :]
        _, attrs = merge_sizes([x.value for x in operands], op.attrs)
        operands, varying = operands[: len(operands) - len(sizes)], [x.is_batched for x in sizes]
        is_window = primitive in (prim.slice_, prim.unslice) and op.attrs["sizes"][0] is None
        if any(varying[is_window:]):
            raise NotBatchable(
                "the size of this result would differ from lane to lane",
                hint="keep the size fixed, and select with where()",
            )
        result: Value | list[Value]
        if any(varying):
            window = *attrs["sizes"], attrs["axis"], attrs["step"]
            result = window_by_lane(primitive, self.count, operands[0], *window)
        else:
            result = batch_rule(primitive)(primitive, self.count, *operands, **attrs)
        return result

    # Lanes that sit out

    def _among(self, flags: Value) -> "Batching":
        return replace(self, active=flags if self.active is None else flags & self.active)

    def _of_an_active_lane(self, operands: Sequence[Lanes]) -> list[Lanes]:
        """The operands, with those of the first active lane in each idle one."""
        assert self.active is not None
        first = _first(self.active)

        def filled(x: Lanes) -> Lanes:
            spare = Lanes(prim.detach(prim.take(x.value, first, axis=0)))
            return self._where(x, spare)._replace(is_ragged=x.is_ragged)

        return [filled(x) if x.is_batched else x for x in operands]

    def _where(self, active: Lanes, idle: Lanes, must_fit: Value | None = None) -> Lanes:
        assert self.active is not None
        for a, b in zip(active.sizes, idle.sizes) if must_fit else ():
            _require_same_size(a, b, must_fit)
        flags = Lanes(self.active, True).with_rank(active.ndim)
        # A `select`, so that a lane's gradient does not go back through the side that it left.
        return Lanes(prim.select(flags, active.value, idle.value), True)

    # Effects

    def _raise(self, op: Op, operands: list[Lanes]) -> list[Lanes]:
        """The error is that of the first lane that fails."""
        failed = self._among(operands[0].spread(self.count)).active
        assert failed is not None

        def fail() -> list[Value]:
            values = _in_lane(operands[1:], _first(failed))
            return listed(emit(prim.raise_, [np.True_, *values], op.attrs))

        regions.cond(_any(failed), fail, list)
        return []

    def _print(self, op: Op, operands: list[Lanes]) -> list[Lanes]:
        """Once for each active lane, in order."""

        def trip(_: list[Value], items: list[Value]) -> tuple[bool, list[Value], list[Value]]:
            is_active = literal(np.True_) if self.active is None else items[1]
            values = _in_lane(operands, items[0])
            regions.cond(is_active, lambda: listed(emit(prim.print_, values, op.attrs)), list)
            return True, [], []

        lanes = [literal(prim.iota(sizes=(self.count,))), *filter(None, [self.active])]
        regions.loop(trip, [], lanes, limit=literal(self.count))
        return []

    # Regions

    def _cond(self, op: Op, operands: list[Lanes]) -> list[Lanes]:
        predicate, *captured = operands
        if not predicate.is_batched:
            then, otherwise = (self._arm(region, captured) for region in op.regions)
            return self._either(predicate.value, then, otherwise)
        chooser = replace(self, active=predicate.value)
        if all(_is_harmless(inner) for region in op.regions for inner in region.walk()):
            arms = [self.block(region, captured) for region in op.regions]
            return [chooser._where(a, b, literal(np.True_)) for a, b in zip(*arms)]
        sides = self._among(predicate.value), self._among(prim.not_(predicate.value))
        arms = [side._if_any(region, captured) for side, region in zip(sides, op.regions)]
        # An arm that no lane takes has only a stand-in for its shape.
        are_both_taken = _any(sides[0].active) & _any(sides[1].active)
        return [chooser._where(a, b, are_both_taken) for a, b in zip(*arms)]

    def _arm(self, region: Block, captured: Sequence[Lanes]) -> Callable[[], list[Lanes]]:
        return lambda: self.block(region, captured)

    def _either(self, predicate: Value, *arms: Callable[[], list[Lanes]]) -> list[Lanes]:
        """A `cond` whose results are batched if they are so in either arm."""
        builders, sides = [current_builder().region() for _ in arms], []
        for builder, arm in zip(builders, arms):
            with builder:
                sides.append(arm())
        batched = [a.is_batched or b.is_batched for a, b in zip(*sides)]
        for builder, side in zip(builders, sides):
            with builder:
                builder.block.results = self._packed(side, batched)
        results = regions.append_cond(predicate, *(builder.block for builder in builders))
        return [*map(Lanes, results, batched)]

    def _if_any(self, region: Block, captured: Sequence[Lanes]) -> list[Lanes]:
        """The results of one arm. They are zeros if no lane takes it."""
        assert self.active is not None
        taken: list[Lanes] = []

        def run() -> list[Lanes]:
            taken[:] = self.block(region, self._of_an_active_lane(captured))
            return taken

        def skip() -> list[Lanes]:
            # A size that only the arm knows becomes 1, which broadcasts against the other arm's.
            shapes = [[1 if n is None else n for n in x.value.shape] for x in taken]
            zeros = [np.broadcast_to(x.value.dtype.type(0), n) for x, n in zip(taken, shapes)]
            return [Lanes(literal(zero), x.is_batched) for zero, x in zip(zeros, taken)]

        return self._either(_any(self.active), run, skip)

    def _packed(self, values: Sequence[Lanes], batched: Sequence[bool]) -> list[Value]:
        return [x.spread(self.count) if wanted else x.value for x, wanted in zip(values, batched)]

    def _loop(self, op: Op, operands: list[Lanes]) -> list[Lanes]:
        """`batched` has a flag for `proceed` and for each carry. It only ever grows."""
        limit, *state = operands[: 2 + op.attrs["carries"]]
        batched = [limit.is_batched or state[0].is_batched, *(x.is_batched for x in state[1:])]
        while True:
            try:
                build = self._ragged_loop if batched[0] else self._even_loop
                return build(op, operands, batched)
            except _MoreBatched:
                pass

    def _even_loop(self, op: Op, operands: list[Lanes], batched: list[bool]) -> list[Lanes]:
        """All lanes take the same trips."""
        limit, proceed, *rest = operands
        initial, sequences, invariants = prim.loop_inputs(op, rest)
        outputs: list[Lanes] = []

        def trip(carries: list[Value], items: list[Value]) -> prim.LoopOutputs[Value]:
            given = [*map(Lanes, carries, batched[1:]), *_items(items, sequences), *invariants]
            again, ends, outputs[:] = prim.loop_outputs(op, self.block(op.regions[0], given))
            needed = [old or x.is_batched for old, x in zip(batched, [again, *ends])]
            if needed != batched:
                batched[:] = needed
                raise _MoreBatched
            packed = self._packed(ends, batched[1:])
            return prim.LoopOutputs(again.value, packed, [x.value for x in outputs])

        trips, finals, stacks = regions.loop(
            trip,
            self._packed(initial, batched[1:]),
            [*map(_by_trip, sequences)],
            limit=limit.value,
            proceed=proceed.value,
            reverse=op.attrs["reverse"],
        )
        stacked = [_by_lane(stack, x.is_batched) for stack, x in zip(stacks, outputs)]
        return [Lanes(trips), *map(Lanes, finals, batched[1:]), *stacked]

    def _ragged_loop(self, op: Op, operands: list[Lanes], _batched: list[bool]) -> list[Lanes]:
        """A loop that goes on until every lane is done. Finished lanes keep their carries."""
        limits, proceeds = (x.spread(self.count) for x in operands[:2])
        initial, sequences, invariants = prim.loop_inputs(op, operands[2:])
        reverse, zero = op.attrs["reverse"], literal(np.int64(0))
        proceeds = proceeds & (limits > 0) & (np.True_ if self.active is None else self.active)
        longest = _largest(prim.where(proceeds, limits, 0))

        def trip(state: list[Value], items: list[Value]) -> prim.LoopOutputs[Value]:
            done, running, trips, *carries = state
            # Backwards, a lane joins in when the loop reaches its own last item.
            active = running & (longest - done <= limits) if reverse else running
            lanes, before = replace(self, active=active), [Lanes(x, True) for x in carries]
            given = lanes._of_an_active_lane([*before, *_items(items, sequences), *invariants])
            again, ends, outputs = prim.loop_outputs(op, lanes.block(op.regions[0], given))
            trips = trips + prim.cast(active, dtype=INT64)
            running = running & again.value & (trips < limits)
            always = literal(np.True_)
            carries = [lanes._where(end, start, always).value for end, start in zip(ends, before)]
            kept = [lanes._where(x, Lanes(literal(np.zeros((), x.value.dtype)))) for x in outputs]
            proceed = always if reverse else _any(running)
            following = [done + 1, running, trips, *carries]
            return prim.LoopOutputs(proceed, following, [x.value for x in kept])

        counts = Lanes(zero).spread(self.count)
        _, (_, _, trips, *finals), stacks = regions.loop(
            trip,
            [zero, proceeds, counts, *(x.spread(self.count) for x in initial)],
            [*map(_by_trip, sequences)],
            limit=longest,
            reverse=reverse,
        )
        stacked = [_by_lane(stack, True)._replace(is_ragged=True) for stack in stacks]
        return [Lanes(trips, True), *(Lanes(x, True) for x in finals), *stacked]

    def _custom_vjp(self, op: Op, operands: list[Lanes]) -> list[Lanes]:
        """The rule gives each lane a gradient of its own, also for an input that they share."""
        inputs = prim.custom_vjp_inputs(op)
        spread = [x.spread(self.count) for x in operands[: inputs.stop]]

        def rule(results: list[Value], grads: list[Value]) -> list[Value | None]:
            given = [*(Lanes(x, True) for x in (*results, *grads)), *operands[inputs.stop :]]
            return [x.spread(self.count) for x in self.block(op.regions[0], given)]

        values = spread[: inputs.start]
        results = regions.custom_vjp(values, spread[inputs.start :], rule, op.attrs["hook"])
        return [Lanes(x, True) for x in results]


def ragged_error() -> NotBatchable:
    return NotBatchable(
        "the length of this list would differ from lane to lane",
        hint="write into a tensor of a fixed size, or add the items up in the loop",
    )


def _is_harmless(op: Op) -> bool:
    """Whether an idle lane may run it on its own operands. A `select` keeps the NaN out."""
    if op.primitive in (prim.loop, prim.custom_vjp) or op.primitive.effect:
        return False
    if not (fact := op.primitive.raises) or not op.raises:
        return True
    deciding = [] if fact.operand is None else [op.operands[fact.operand]]
    return op.is_static and not op.size_operands and all(x.constant is not None for x in deciding)


def _require_same_size(a: Count, b: Count, when: Value | None) -> None:
    fixed = [size for size in (a, b) if isinstance(size, int)]
    # A path that has not set a variable leaves an empty tensor, if its size is free.
    if len(fixed) == 2 or 0 in fixed:
        if a is not b and a != b:
            raise NotBatchable(
                "the lanes would leave this branch or loop with tensors of different shapes",
                hint="keep the size fixed, and select with where()",
            )
    elif a is not b:
        error = ValueError("under vmap, a tensor must keep its shape through a branch or a loop")
        emit(prim.raise_, [prim.ne(literal(a), literal(b)) & when], prim.raise_attrs(error))


def _any(flags: Operand) -> Value:
    return _largest(prim.cast(flags, dtype=INT64)) > 0


def _largest(counts: Value) -> Value:
    """0 if there are no lanes."""
    largest: Value = prim.max_(prim.concat(counts, np.zeros(1, INT64), axis=0), axes=(0,))
    return largest


def _first(flags: Value) -> Value:
    position: Value = prim.argmax(prim.cast(flags, dtype=INT64), axis=0)
    return position


def _in_lane(values: Sequence[Lanes], lane: Value) -> list[Value]:
    return [prim.take(x.value, lane, axis=0) if x.is_batched else x.value for x in values]


def _by_trip(sequence: Lanes) -> Value:
    return move_axis(sequence.value, 0, 1) if sequence.is_batched else sequence.value


def _by_lane(stack: Value, is_batched: bool) -> Lanes:
    return Lanes(move_axis(stack, 1, 0) if is_batched else stack, is_batched)


def _items(items: Sequence[Value], sequences: Sequence[Lanes]) -> list[Lanes]:
    return [Lanes(item, sequence.is_batched) for item, sequence in zip(items, sequences)]
