"""Derivatives of the ops that hold regions. Each is made of those same ops."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.cotangent import Cotangent, computed_from
from dy2stat.program.gradients.dependence import operand_masks, param_masks, positions, union
from dy2stat.program.ir import Block, Builder, Op, Value, current_builder, current_origin, literal
from dy2stat.program.primitives import loop_inputs, loop_outputs
from dy2stat.program.types import INT64

Gradient = Cotangent | None
BlockVjp = Callable[[Block, Sequence[Value], Sequence[Gradient], Sequence[bool]], list[Gradient]]
_Flag = Value | bool


def _reached(op: Op, cotangents: Sequence[Gradient], wanted: Sequence[bool]) -> list[bool]:
    """The wanted operands that some cotangent can flow to."""
    mask = union(mask for mask, grad in zip(operand_masks(op), cotangents) if grad)
    return [is_wanted and bool(mask >> i & 1) for i, is_wanted in enumerate(wanted)]


def _spread(values: Iterable[Gradient], present: Sequence[bool]) -> list[Gradient]:
    remaining = iter(values)
    return [next(remaining) if is_present else None for is_present in present]


def _as_it_is(grad: Gradient, like: Value) -> Value:
    return grad.value if grad else regions.zeros_like(like)


def or_zeros(grad: Gradient, like: Value) -> Value:
    return grad.or_zeros() if grad else regions.zeros_like(like)


def _flag(grad: Gradient) -> _Flag:
    return grad is not None and (grad.present or True)


def _cond_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    """Another `cond`, so the branch that was not taken cannot contribute a NaN."""
    predicate, *captured = op.operands
    wanted = _reached(op, cotangents, wanted)
    targets = list(itertools.compress(op.operands, wanted))
    builders, arms = [current_builder().region() for _ in op.regions], []
    for builder, region in zip(builders, op.regions):
        with builder:
            arms.append(block_vjp(region, captured, cotangents, wanted[1:]))
    pairs = [(_flag(a), _flag(b)) for a, b in zip(*arms)]
    known: dict[tuple[_Flag, _Flag], Value | None] = {(True, True): None, (True, False): predicate}
    computed = [pair for pair in dict.fromkeys(pairs) if pair not in known]
    for side, (builder, grads) in enumerate(zip(builders, arms)):
        with builder:
            flags = [literal(pair[side]) for pair in computed]
            builder.block.results = [*map(_as_it_is, grads, targets), *flags]
    results = regions.append_cond(predicate, *(builder.block for builder in builders))
    known.update(zip(computed, results[len(targets) :]))
    merged = [
        Cotangent(value, known[pair], all(grad.is_clean for grad in sides if grad))
        for value, pair, *sides in zip(results, pairs, *arms)
    ]
    return _spread(merged, wanted)


def _custom_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    inputs = prim.custom_vjp_inputs(op)
    arguments = [*op.results, *map(or_zeros, cotangents, op.results), *op.operands[inputs.stop :]]
    grads = regions.Replay(order=current_origin().order).block(op.regions[0], arguments)
    return [*[None] * inputs.start, *(computed_from(grad, cotangents) for grad in grads)]


def _loop_vjp(
    op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
) -> list[Gradient]:
    wanted = _reached(op, cotangents, wanted)[2:]
    grads = _ReversedLoop(op, cotangents, wanted, block_vjp).gradients()
    return [None, None, *[grad if is_wanted else None for grad, is_wanted in zip(grads, wanted)]]


class _ReversedLoop:
    """A loop in the other direction, which recomputes each trip from a tape of the carries.

    It carries the gradients of the carries and the running sums of those of the invariants, and
    then a flag for each of them that a trip may leave absent.
    """

    def __init__(
        self, op: Op, cotangents: list[Gradient], wanted: list[bool], block_vjp: BlockVjp
    ) -> None:
        self._op, self._block_vjp = op, block_vjp
        self._moving = _moving_params(op, cotangents, wanted)
        self._operands = loop_inputs(op, op.operands[2:])
        _, self._finals, self._stacked = loop_outputs(op, cotangents)
        params = list(itertools.compress(range(len(wanted)), self._moving))
        kinds = loop_inputs(op, range(len(wanted)))
        self._carries, self._sequences, self._invariants = (
            [i for i in params if i in kind] for kind in kinds
        )
        certain = _always_reached(op, cotangents)
        self._flagged = [i for i in (*self._carries, *self._invariants) if not certain >> i & 1]
        self._flagged_items = [i for i in self._sequences if not certain >> i & 1]
        self._tapes = [_Tape(op, carry) for carry in loop_inputs(op, op.regions[0].params).carries]

    def gradients(self) -> list[Gradient]:
        """One for each of the body's params."""
        op, operands = self._op, self._op.operands[2:]
        trips, results, _ = loop_outputs(op, op.results)
        seeds = [x for grad in self._stacked if grad for x in (grad.value, grad.present_rows) if x]
        _, state, stacks = regions.loop(
            self._trip,
            [
                *(_as_it_is(self._finals[i], results[i]) for i in self._carries),
                *(regions.zeros_like(operands[i]) for i in self._invariants),
                *(i in self._carries and _flag(self._finals[i]) for i in self._flagged),
            ],
            [*(s for tape in self._tapes for s in tape.stacks), *self._operands.sequences, *seeds],
            limit=trips,
            reverse=not op.attrs["reverse"],
        )
        values, flags = self._by_param(state)
        has_run = trips > 0
        grads = {i: Cotangent(values[i], flags.get(i), i not in flags) for i in self._carries}
        grads |= {i: Cotangent(values[i], flags.get(i, has_run)) for i in self._invariants}
        rows = dict(zip(self._flagged_items, stacks[len(self._sequences) :]))
        for i, stack in zip(self._sequences, stacks):
            grads[i] = Cotangent(_pad(stack, operands[i]), has_run)
            if i in rows:
                count = prim.sum_(prim.cast(rows[i], dtype=INT64), axes=(0,))
                grads[i] = Cotangent(grads[i].value, count > 0, True, _pad(rows[i], operands[i]))
        return [grads.get(i) for i in range(len(operands))]

    def _by_param(self, state: list[Value]) -> tuple[dict[int, Value], dict[int, Value]]:
        carried = [*self._carries, *self._invariants]
        return dict(zip(carried, state)), dict(zip(self._flagged, state[len(carried) :]))

    def _trip(self, state: list[Value], items: list[Value]) -> tuple[bool, list[Any], list[Any]]:
        (values, flags), unread = self._by_param(state), iter(items)
        _, sequences, invariants = self._operands
        carries = [tape.read(unread) for tape in self._tapes]
        arguments = [*carries, *[next(unread) for _ in sequences], *invariants]
        seeds: list[Gradient] = [None] * (1 + len(carries))
        for i in self._carries:
            seeds[1 + i] = Cotangent(values[i], flags.get(i), i not in flags)
        for stack in self._stacked:
            seeds.append(stack and _item_of(stack, unread))
        found = self._block_vjp(self._op.regions[0], arguments, seeds, self._moving)
        grads = _spread(found, self._moving)

        for i in self._carries:
            values[i] = (_as_it_is if i in flags else or_zeros)(grads[i], arguments[i])
        for i in self._invariants:
            values[i] = values[i] + or_zeros(grads[i], arguments[i])
        following = [
            _flag(grads[i]) if i in self._carries else flags[i] | _flag(grads[i]) for i in flags
        ]
        outputs = [or_zeros(grads[i], arguments[i]) for i in self._sequences]
        item_flags = [_flag(grads[i]) for i in self._flagged_items]
        return True, [*values.values(), *following], [*outputs, *item_flags]


def _item_of(stack: Cotangent, items: Iterator[Value]) -> Cotangent:
    value = next(items)
    return Cotangent(value, next(items) if stack.present_rows else stack.present, stack.is_clean)


def _always_reached(op: Op, cotangents: Sequence[Gradient]) -> int:
    """The mask of the params that get a gradient in every trip, whichever path it takes."""
    count = op.attrs["carries"]
    one_trip = param_masks(op.regions[0], certain=True)[1:]
    seeded = union(1 << i for i, grad in enumerate(cotangents[1:]) if grad and not grad.present)
    while True:
        reached = union(one_trip[i] for i in positions(seeded))
        lost = seeded & ~reached & ((1 << count) - 1)
        if not lost:
            return reached & (seeded | -1 << count)
        seeded &= ~lost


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
