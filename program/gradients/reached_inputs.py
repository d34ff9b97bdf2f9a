"""Which inputs each output depends on, on the path that a call really takes.

An optimizer skips a gradient of None but decays on zeros, so the two must not be confused.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.dependence import operand_masks, ops_between, positions, union
from dy2stat.program.host_calls import HOST_OPS
from dy2stat.program.ir import Builder, Op, Program, Value, literal
from dy2stat.program.primitives import loop_inputs, loop_outputs
from dy2stat.program.types import Array


def with_reach(program: Program, inputs: int, outputs: Sequence[int]) -> Program:
    """The program with one more result per listed output: those of `inputs` that it reached.

    `inputs` is a mask, and `decode_reach` makes one of each new result.
    """
    replay = _WithReach(words=inputs.bit_length() // 64 + 1)
    with Builder() as builder:
        block = builder.block
        params = block.add_params_like(program.inputs)
        replay.reach.update((params[i], _Reach(1 << i)) for i in positions(inputs))
        results = replay.block(program.body, params)
        block.results = [*results, *replay.encode(results[i] for i in outputs)]
    return Program(block, program.name)


def are_reached(
    outputs: Sequence[Value], targets: Sequence[Value], blocked: Iterable[Value] = ()
) -> list[Value]:
    """For each target, a bool scalar: whether an output depends on it. It runs the ops again."""
    if not targets:
        return []
    ops, active = ops_between(outputs, targets, frozenset(blocked))
    replay = _WithReach(words=len(targets) // 64 + 1, keep_effects=False)
    replay.reach.update((target, _Reach(1 << i)) for i, target in enumerate(targets))
    new: dict[Value, Value] = {}
    for op in ops:
        results = replay.op(op, [new.get(value, value) for value in op.operands])
        new.update((old, result) for old, result in zip(op.results, results) if old in active)
    mask = functools.reduce(prim.or_, replay.encode(new.get(y, y) for y in outputs))
    words = [prim.take(mask, np.int64(i // 64), axis=0) for i in range(len(targets))]
    bits = [np.uint64(1 << i % 64).astype(np.int64) for i in range(len(targets))]
    return [prim.ne(word & bit, 0) for word, bit in zip(words, bits)]


def decode_reach(words: Array) -> int:
    return int.from_bytes(words.tobytes(), "little")


class _Reach(NamedTuple):
    """The union of a mask that is known now and of masks that are computed at run time."""

    known: int = 0
    computed: tuple[Value, ...] = ()


class _WithReach(regions.Replay):
    def __init__(self, words: int, keep_effects: bool = True) -> None:
        super().__init__(keep_effects)
        self.words = words
        self.reach: dict[Value, _Reach] = {}

    def encode(self, values: Iterable[Value]) -> list[Value]:
        masks = []
        for value in values:
            known, computed = self._merge([value])
            mask = literal(np.frombuffer(known.to_bytes(8 * self.words, "little"), np.int64))
            for other in computed:
                mask = mask | other
            masks.append(mask)
        return masks

    def _merge(self, values: Iterable[Value]) -> _Reach:
        parts = [self.reach[value] for value in values if value in self.reach]
        computed = dict.fromkeys(mask for part in parts for mask in part.computed)
        return _Reach(union(part.known for part in parts), tuple(computed))

    def _attach(self, values: Sequence[Value], masks: Sequence[Value]) -> None:
        for value, mask in zip(values, masks, strict=True):
            if value.is_differentiable and value.block is mask.block:
                self.reach[value] = _Reach(computed=(mask,))

    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        results = super().op(op, operands)
        if op.primitive in HOST_OPS:
            self._ask_host(op.attrs["host"], operands, results)
        elif op.primitive not in (prim.cond, prim.loop):
            for result, mask in zip(results, operand_masks(op)):
                self.reach[result] = self._merge(operands[i] for i in positions(mask))
        return results

    def _ask_host(self, host: prim.Host, operands: list[Value], results: list[Value]) -> None:
        ticket, *outputs = results
        inputs = [operands[1 + position] for position in host.differentiable]
        if outputs and any(self._merge(inputs)):
            _, *masks = prim.host_recall(
                ticket, *self.encode(inputs), host=host.reach(len(outputs))
            )
            self._attach(outputs, masks)

    def cond(self, op: Op, operands: list[Value]) -> list[Value]:
        def branch(position: int) -> list[Value]:
            results = self.block(op.regions[position], operands[1:])
            return [*results, *self.encode(results)]

        both = regions.cond(operands[0], lambda: branch(0), lambda: branch(1))
        results = both[: len(op.results)]
        self._attach(results, both[len(op.results) :])
        return results

    def loop(self, op: Op, operands: list[Value]) -> list[Value]:
        """Carries a mask for each carry, and for each stacked output the union over the trips."""
        limit, proceed, *rest = operands
        initial, sequences, invariants = loop_inputs(op, rest)
        count = len(initial)

        def body(state: list[Value], items: list[Value]) -> tuple[Value, list[Value], list[Value]]:
            self._attach(state[:count], state[count : 2 * count])
            self.reach.update((item, self._merge([s])) for item, s in zip(items, sequences))
            results = self.block(op.regions[0], [*state[:count], *items, *invariants])
            again, carries, outputs = loop_outputs(op, results)
            unions = [old | new for old, new in zip(state[2 * count :], self.encode(outputs))]
            return again, [*carries, *self.encode(carries), *unions], outputs

        nothing = [np.zeros(self.words, np.int64) for _ in loop_outputs(op, op.results).stacked]
        trips, state, stacked = regions.loop(
            body,
            [*initial, *self.encode(initial), *nothing],
            sequences,
            limit=limit,
            proceed=proceed,
            reverse=op.attrs["reverse"],
        )
        self._attach([*state[:count], *stacked], state[count:])
        return [trips, *state[:count], *stacked]
