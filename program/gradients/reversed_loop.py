"""The derivative of a `loop`."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.cotangent import (
    BlockVjp,
    Cotangent,
    Gradient,
    Presence,
    live_elements,
    or_zeros,
    presence,
    spread,
)
from dy2stat.program.gradients.dependence import operand_masks, param_masks, positions, union
from dy2stat.program.gradients.row_tapes import tape_rows
from dy2stat.program.ir import Builder, Op, Value, literal
from dy2stat.program.masking import Mask
from dy2stat.program.primitives import loop_inputs, loop_outputs
from dy2stat.program.types import INT64


class _MoreMasks(Exception):
    """A trip masks a gradient for which the loop has no mask yet, so it must be built again."""


class ReversedLoop:
    """A loop in the other direction, which recomputes each trip from a tape of the carries.

    It carries the gradients of the carries and the running sums of those of the invariants, then
    a flag for each of them that a trip may leave absent, then the live elements of each that a
    trip masks. Its stacks are the same three things for the sequences.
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
        self._masked = {i for i in self._carries if (final := self._finals[i]) and final.mask}
        self._tapes = [_Tape(op, carry) for carry in loop_inputs(op, op.regions[0].params).carries]
        self._recomputed: dict[Value, Value] = {}  # the carries as a trip reads them from the tapes

    def gradients(self) -> list[Gradient]:
        """A cotangent for each of the body's params."""
        while True:
            with contextlib.suppress(_MoreMasks):
                return self._build()

    def _build(self) -> list[Gradient]:
        op, operands = self._op, self._op.operands[2:]
        trips, results, _ = loop_outputs(op, op.results)
        seeds = [x for grad in self._stacked if grad for x in _stacks_of(grad)]
        count, state, stacks = regions.loop(
            self._trip,
            [
                *(or_zeros(self._finals[i], results[i]) for i in self._carries),
                *(regions.zeros_like(operands[i]) for i in self._invariants),
                *(i in self._carries and presence(self._finals[i]) for i in self._flagged),
                *(live_elements(self._finals[i], results[i]) for i in self._among(self._carries)),
                *(live_elements(None, operands[i]) for i in self._among(self._invariants)),
            ],
            [*(s for tape in self._tapes for s in tape.stacks), *self._operands.sequences, *seeds],
            limit=trips,
            reverse=not op.attrs["reverse"],
        )
        assert count.producer is not None
        tape_rows(op, count.producer, self._recomputed)
        values, flags, lives = self._by_param(state)
        has_run = trips > 0
        grads = {i: Cotangent(values[i], flags.get(i)) for i in self._carries}
        grads |= {i: Cotangent(values[i], flags.get(i, has_run)) for i in self._invariants}
        unread = iter(stacks[len(self._sequences) :])
        rows = {i: next(unread) for i in self._flagged_items}
        lives |= {i: _pad(next(unread), operands[i]) for i in self._among(self._sequences)}
        for i, stack in zip(self._sequences, stacks):
            grads[i] = Cotangent(_pad(stack, operands[i]), has_run)
            if i in rows:
                reached = prim.sum_(prim.cast(rows[i], dtype=INT64), axes=(0,))
                grads[i] = Cotangent(grads[i].value, reached > 0, True, _pad(rows[i], operands[i]))
        grads |= {i: replace(grads[i], mask=Mask.of(live)) for i, live in lives.items()}
        return [grads.get(i) for i in range(len(operands))]

    def _among(self, params: list[int]) -> list[int]:
        """The params whose gradients are masked."""
        return [i for i in params if i in self._masked]

    def _by_param(self, state: list[Value]) -> list[dict[int, Value]]:
        """The gradients, the flags and the live elements."""
        carried, unread = [*self._carries, *self._invariants], iter(state)
        groups = carried, self._flagged, self._among(carried)
        return [{i: next(unread) for i in params} for params in groups]

    def _trip(
        self, state: list[Value], items: list[Value]
    ) -> tuple[bool, list[Presence], list[Presence]]:
        (values, flags, lives), unread = self._by_param(state), iter(items)
        _, sequences, invariants = self._operands
        carries = [tape.read(unread) for tape in self._tapes]
        self._recomputed = dict(zip(carries, self._op.regions[0].params))
        arguments = [*carries, *[next(unread) for _ in sequences], *invariants]
        seeds: list[Gradient] = [None] * (1 + len(carries))
        for i in self._carries:
            mask = Mask.of(lives[i]) if i in lives else None
            seeds[1 + i] = Cotangent(values[i], flags.get(i), mask=mask)
        for stack in self._stacked:
            seeds.append(stack and _item_of(stack, unread))
        found = self._block_vjp(self._op.regions[0], arguments, seeds, self._moving)
        grads = spread(found, self._moving)
        if more := {i for i, grad in enumerate(grads) if grad and grad.mask} - self._masked:
            self._masked |= more
            raise _MoreMasks

        for i in self._carries:
            values[i] = or_zeros(grads[i], arguments[i])
        for i in self._invariants:
            values[i] = values[i] + or_zeros(grads[i], arguments[i])
        following = [
            presence(grads[i]) if i in self._carries else flags[i] | presence(grads[i])
            for i in flags
        ]
        for i, before in lives.items():
            live = live_elements(grads[i], arguments[i])
            following.append(live if i in self._carries else before | live)
        outputs: list[Presence] = [or_zeros(grads[i], arguments[i]) for i in self._sequences]
        outputs += [presence(grads[i]) for i in self._flagged_items]
        outputs += [live_elements(grads[i], arguments[i]) for i in self._among(self._sequences)]
        return True, [*values.values(), *following], outputs


def _stacks_of(stack: Cotangent) -> list[Value]:
    """What `_item_of` reads an item of."""
    live = stack.mask and literal(stack.mask.spread_over(stack.value))
    return [x for x in (stack.value, stack.present_rows, live) if x]


def _item_of(stack: Cotangent, items: Iterator[Value]) -> Cotangent:
    value, present = next(items), next(items) if stack.present_rows else stack.present
    return Cotangent(value, present, stack.is_clean, mask=stack.mask and Mask.of(next(items)))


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
    """A carry's residuals: its value before each trip, as further outputs of the loop itself.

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
