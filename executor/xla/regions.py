"""Rules for `cond` and `loop`."""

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
from dy2stat.program.ir import Block, Value
from dy2stat.program.loops.editing import never_stops_early
from dy2stat.program.types import INT64


class _Region:
    """A block as a function. JAX traces it once, both to learn its capacities and to use it."""

    def __init__(self, at: Lowering, block: Block) -> None:
        def run(fault: Fault, arguments: Sequence[Padded]) -> tuple[Fault, list[Padded]]:
            outer, at.fault = (at.op, at.fault), fault
            results = at.block(block, arguments)
            fault, (at.op, at.fault) = at.fault, outer
            return fault, results

        self.run = jax.jit(run)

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


@lowers(prim.cond)
def _cond(at: Lowering, predicate: Padded, *captured: Padded) -> list[Padded]:
    op, fault = at.op, at.fault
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

    most = None if (constant := op.operands[0].constant) is None else max(int(constant), 0)
    if is_counted := never_stops_early(op):
        require_items(limit.array)
    outputs = prim.loop_outputs(op, body.outline(at.fault, arguments(initial, np.int64(0)))).stacked
    guess = (most or limit.hint) if is_counted else 0
    room = at.capacity("trips", guess, *([] if most is None else [most])) if outputs else 0
    stacks = [_empty_stack(item, room) for item in outputs]
    end = lax.while_loop(
        lambda state: state.proceed & (state.trips < limit.array) & (state.fault.check == 0),
        trip,
        _State(np.int64(0), proceed.array, at.fault, initial, stacks),
    )
    at.fault = end.fault
    if outputs:
        at.fit("trips", end.trips)
    stacks = [replace(x, lengths=(end.trips, *x.lengths[1:])) for x in end.stacks]
    return [Padded(end.trips, (), hint=room or limit.hint), *end.carries, *stacks]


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
    lengths = [None if longest is None else lax.max(longest, own) for longest, own in pairs]
    array = lax.dynamic_update_index_in_dim(
        stack.array, item.filled(0), position, 0, allow_negative_indices=False
    )
    return Padded(array, (None, *lengths), stack.hint)
