"""Rules for `cond` and `loop`."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2stat.executor.xla.lowering import FIRST_CAPACITY, Fault, Lowering, lowers, opened
from dy2stat.executor.xla.padded import Extent, Padded, Traced, taken
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.loops.editing import never_stops_early
from dy2stat.program.types import INT64

_LARGEST_SELECTED = 256  # elements in each value of a branch that is computed even if not taken


def _traced(
    at: Lowering, block: Block, fault: Fault, arguments: Sequence[Padded]
) -> tuple[Fault, list[Padded]]:
    outer, at.fault = (at.op, at.fault), fault
    results = at.block(block, arguments)
    fault, (at.op, at.fault) = at.fault, outer
    return fault, results


class _Region:
    """A block as a function. JAX traces it once, both to learn its capacities and to use it."""

    def __init__(self, at: Lowering, block: Block) -> None:
        self.run = jax.jit(functools.partial(_traced, at, block))

    def outline(self, fault: Fault, arguments: Sequence[Padded]) -> list[Padded]:
        """The results, with only a shape and a dtype for each array."""
        results: list[Padded] = self.run.eval_shape(fault, arguments)[1]
        return results


def _widened(x: Padded, value: Value, capacities: Sequence[int], hint: int) -> Padded:
    """`x` in the form that crosses the edge of a region as `value`."""
    extents = [
        Extent(opened(axis).size, room) if size is None else axis
        for axis, size, room in zip(x.extents, value.shape, capacities)
    ]
    return replace(x.fitted(extents), hint=hint)


def _is_cheap(op: Op) -> bool:
    sizes = [value.type.size for value in (*op.operands, *op.results)]
    if op.primitive is prim.loop or any(size is None or size > _LARGEST_SELECTED for size in sizes):
        return False
    return all(_is_cheap(inner) for region in op.regions for inner in region.ops)


def _selected(at: Lowering, predicate: Traced, captured: Sequence[Padded]) -> list[Padded]:
    """Both branches, fused with their neighbours. A real branch is slow to compile and to take."""

    def choose(a: Traced, b: Traced) -> Traced:
        return a if a is b else lax.select(predicate, a, b)

    (fault, then), (other_fault, otherwise) = (
        _traced(at, block, at.fault, captured) for block in at.op.regions
    )
    at.fault = Fault(*map(choose, fault, other_fault))
    return [
        Padded(choose(a.array, b.array), a.lengths, max(a.hint, b.hint))
        for a, b in zip(then, otherwise)
    ]


@lowers(prim.cond)
def _cond(at: Lowering, predicate: Padded, *captured: Padded) -> list[Padded]:
    op, fault = at.op, at.fault
    if _is_cheap(op):
        return _selected(at, predicate.array, captured)
    branches = [_Region(at, block) for block in op.regions]
    pairs = [*zip(*(branch.outline(fault, captured) for branch in branches))]

    def run(branch: _Region) -> tuple[Fault, list[Padded]]:
        after, results = branch.run(fault, captured)
        return after, [
            _widened(x, value, [*map(max, a.array.shape, b.array.shape)], max(a.hint, b.hint))
            for x, value, (a, b) in zip(results, op.results, pairs)
        ]

    results: list[Padded]
    at.fault, results = lax.cond(
        predicate.array, lambda: run(branches[0]), lambda: run(branches[1])
    )
    return results


class _State(NamedTuple):
    trips: Traced
    proceed: Traced
    fault: Fault
    carries: list[Padded]
    stacks: list[Padded]  # their lengths on the first axis are set when the loop has ended


@lowers(prim.loop)
def _loop(
    at: Lowering, limit: Padded, proceed: Padded, *rest: Padded, reverse: bool, **_: Any
) -> list[Padded]:
    op, body = at.op, _Region(at, at.op.regions[0])
    given, sequences, invariants = prim.loop_inputs(op, rest)
    params = op.regions[0].params
    initial = [_as_carry(at, *pair, number) for number, pair in enumerate(zip(given, params))]

    def arguments(carries: list[Padded], position: Traced) -> list[Padded]:
        return [*carries, *(_item(x, position) for x in sequences), *invariants]

    def require_items(count: Traced) -> None:
        for length in {id(x.lengths[0]): x.lengths[0] for x in sequences}.values():
            if length is not None and length is not count:
                at.require(count <= length)
        if fixed := [len(x.array) for x in sequences if x.lengths[0] is None]:
            at.require(count <= min(fixed))

    def trip(state: _State) -> _State:
        position = limit.array - 1 - state.trips if reverse else state.trips
        at.fault = state.fault
        if not is_counted:
            require_items(position + 1)
        at.fault, results = body.run(at.fault, arguments(state.carries, position))
        again, following, outputs = prim.loop_outputs(op, results)
        carries = [
            _handed_on(at, *each, n) for n, each in enumerate(zip(following, initial, params))
        ]
        stacks = [_with_item(*pair, position) for pair in zip(state.stacks, outputs)]
        return _State(state.trips + 1, again.array, at.fault, carries, stacks)

    known = None
    if is_counted := never_stops_early(op):
        count = at.count(limit.array)
        known = at.known_extent(count)
        require_items(count)
    outputs = prim.loop_outputs(op, body.outline(at.fault, arguments(initial, np.int64(0)))).stacked
    room = 0
    if outputs:
        room = known.capacity if known else _room_for_trips(at, limit)
    end = lax.while_loop(
        lambda state: state.proceed & (state.trips < limit.array) & (state.fault.check == 0),
        trip,
        _State(
            np.int64(0), proceed.array, at.fault, initial, [_empty_stack(y, room) for y in outputs]
        ),
    )
    at.fault, trips = end.fault, count if is_counted else end.trips
    if outputs and not known:
        at.fit("trips", trips)
    stacks = [replace(x, lengths=(trips, *x.lengths[1:])) for x in end.stacks]
    return [Padded(trips, (), hint=room or limit.hint), *end.carries, *stacks]


def _room_for_trips(at: Lowering, limit: Padded) -> int:
    constant, is_counted = at.op.operands[0].constant, never_stops_early(at.op)
    if constant is None:
        return at.capacity("trips", limit.hint if is_counted else 0)
    return at.capacity("trips", int(constant) if is_counted else 0, most=int(constant))


def _as_carry(at: Lowering, x: Padded, param: Value, number: int) -> Padded:
    rooms = [
        at.capacity((number, i), max(axis.capacity, FIRST_CAPACITY * axis.is_fixed))
        if size is None
        else size
        for i, (axis, size) in enumerate(zip(x.extents, param.shape))
    ]
    return _widened(x, param, rooms, x.hint)


def _handed_on(at: Lowering, x: Padded, initial: Padded, param: Value, number: int) -> Padded:
    for i, (axis, room) in enumerate(zip(x.extents, initial.array.shape)):
        if axis.capacity > room:
            at.fit((number, i), axis.size)
    return _widened(x, param, initial.array.shape, initial.hint)


def _item(sequence: Padded, position: Traced) -> Padded:
    return Padded(taken(sequence.array, position, 0), sequence.lengths[1:], sequence.hint)


def _empty_stack(item: Padded, room: int) -> Padded:
    lengths = [None if length is None else np.zeros((), INT64) for length in item.lengths]
    return Padded(jnp.zeros((room, *item.array.shape), item.dtype), (None, *lengths), item.hint)


def _with_item(stack: Padded, item: Padded, position: Traced) -> Padded:
    """Past the capacity it overwrites the last item, and the loop goes on to count its trips."""
    pairs = zip(stack.lengths[1:], item.lengths)
    lengths = [None if a is None or b is None else lax.max(a, b) for a, b in pairs]
    array = lax.dynamic_update_index_in_dim(
        stack.array, item.filled(0), position, 0, allow_negative_indices=False
    )
    return Padded(array, (None, *lengths), stack.hint)
