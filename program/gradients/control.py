"""Derivatives of the ops that hold regions. Each is made of those same ops."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.dependence import operand_masks, param_masks, positions, union
from dy2stat.program.ir import Block, Builder, Op, Value, current_origin
from dy2stat.program.primitives import LoopOutputs, loop_inputs, loop_outputs

Gradient = Value | None
BlockVjp = Callable[[Block, Sequence[Value], Sequence[Gradient], Sequence[bool]], list[Value]]


def _reached(op: Op, cotangents: Sequence[Gradient], wanted: Sequence[bool]) -> list[bool]:
    """The wanted operands that some cotangent can flow to."""
    mask = union(mask for mask, grad in zip(operand_masks(op), cotangents) if grad)
    return [is_wanted and bool(mask >> i & 1) for i, is_wanted in enumerate(wanted)]


def _spread(values: Sequence[Value], present: Sequence[bool]) -> list[Gradient]:
    remaining = iter(values)
    return [next(remaining) if is_present else None for is_present in present]


def _or_zeros(grad: Gradient, like: Value) -> Value:
    return grad or regions.zeros_like(like)


def _cond_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    """Another `cond`, so the branch that was not taken cannot contribute a NaN."""
    predicate, *captured = op.operands
    then, otherwise = op.regions
    wanted = _reached(op, cotangents, wanted)
    grads = regions.cond(
        predicate,
        lambda: block_vjp(then, captured, cotangents, wanted[1:]),
        lambda: block_vjp(otherwise, captured, cotangents, wanted[1:]),
    )
    return _spread(grads, wanted)


def _custom_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    inputs = prim.custom_vjp_inputs(op)
    filled = [_or_zeros(grad, result) for grad, result in zip(cotangents, op.results)]
    arguments = [*op.results, *filled, *op.operands[inputs.stop :]]
    grads = regions.Replay(order=current_origin().order).block(op.regions[0], arguments)
    return [*[None] * inputs.start, *grads]


def _loop_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    """A loop in the other direction, which recomputes each trip from a tape of the carries.

    It carries the gradients of the carries, and the running sums of those of the invariants.
    """
    (body,) = op.regions
    wanted = _reached(op, cotangents, wanted)[2:]
    moving = _moving_params(op, cotangents, wanted)
    moves = loop_inputs(op, moving)
    operands, results = loop_inputs(op, op.operands[2:]), loop_outputs(op, op.results)
    _, final_grads, stacked_grads = loop_outputs(op, cotangents)
    tapes = [_Tape(op, carry) for carry in loop_inputs(op, body.params).carries]
    seeded = [grad is not None for grad in stacked_grads]
    count = sum(moves.carries)

    def trip(state: list[Value], items: list[Value]) -> tuple[np.bool_, list[Value], list[Value]]:
        unread = iter(items)
        carries = [tape.read(unread) for tape in tapes]
        arguments = [*carries, *[next(unread) for _ in operands.sequences], *operands.invariants]
        seeds = [None, *_spread(state, moves.carries), *_spread(list(unread), seeded)]
        grads = iter(block_vjp(body, arguments, seeds, moving))
        carry_grads = list(itertools.islice(grads, count))
        item_grads = list(itertools.islice(grads, sum(moves.sequences)))
        sums = [total + grad for total, grad in zip(state[count:], grads)]
        return np.True_, [*carry_grads, *sums], item_grads

    finals = itertools.compress(zip(final_grads, results.carries), moves.carries)
    invariants = itertools.compress(operands.invariants, moves.invariants)
    backward: LoopOutputs[Value] = regions.loop(
        trip,
        [*itertools.starmap(_or_zeros, finals), *map(regions.zeros_like, invariants)],
        [
            *(s for tape in tapes for s in tape.stacks),
            *operands.sequences,
            *filter(None, stacked_grads),
        ],
        limit=results.control,
        reverse=not op.attrs["reverse"],
    )
    sequences = itertools.compress(operands.sequences, moves.sequences)
    padded = [_pad(grad, like) for grad, like in zip(backward.stacked, sequences)]
    grads = _spread([*backward.carries[:count], *padded, *backward.carries[count:]], moving)
    return [None, None, *[grad if is_wanted else None for grad, is_wanted in zip(grads, wanted)]]


def _moving_params(op: Op, cotangents: Sequence[Gradient], wanted: Sequence[bool]) -> list[bool]:
    """The wanted params, and the carries that lie between one of those and a cotangent."""
    count = op.attrs["carries"]
    wanted_mask = union(1 << i for i, is_wanted in enumerate(wanted) if is_wanted)
    active = [bool(mask >> 2 & wanted_mask) for mask in operand_masks(op)[1 : 1 + count]]
    one_trip = param_masks(op.regions[0])[1:]
    seeded = [i for i, grad in enumerate(cotangents[1:]) if grad]
    needed, pending = set(seeded), seeded
    while pending:
        for carry in positions(one_trip[pending.pop()]):
            if carry < count and carry not in needed:
                needed.add(carry)
                pending.append(carry)
    return [*[active[i] and i in needed for i in range(count)], *wanted[count:]]


class _Tape:
    """The value that a carry had before each trip, as further outputs of the loop itself.

    A carry whose shape may change is padded, so its sizes are taped too.
    """

    def __init__(self, loop: Op, carry: Value) -> None:
        self.unknown_axes = [axis for axis, size in enumerate(carry.shape) if size is None]
        with Builder(loop.regions[0]):
            sizes = [prim.dim(carry, axis=axis) for axis in self.unknown_axes]
        self.stacks = [self._stack(loop, value) for value in (carry, *sizes)]

    @staticmethod
    def _stack(loop: Op, value: Value) -> Value:
        (body,) = loop.regions
        first_output = 1 + loop.attrs["carries"]
        if value not in body.results[first_output:]:
            body.results.append(value)
            stack = Value(prim.stacked_type(value.type), loop.results[0].block, loop)
            loop.results = [*loop.results, stack]
        return loop.results[body.results.index(value, first_output)]

    def read(self, items: Iterator[Value]) -> Value:
        carry = next(items)
        for axis in self.unknown_axes:
            carry = prim.slice_(carry, axis=axis, step=1, sizes=(0, next(items)))
        return carry


def _pad(grad: Value, sequence: Value) -> Value:
    """Give zeros to the items that the loop never reached."""
    for axis, size in enumerate(grad.shape):
        if size is None:
            grad = prim.unslice(grad, axis=axis, step=1, sizes=(0, prim.size_of(sequence, axis)))
    return grad


REGION_VJPS = {prim.cond: _cond_vjp, prim.loop: _loop_vjp, prim.custom_vjp: _custom_vjp}
