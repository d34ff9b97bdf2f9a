"""Specialises a Program to the types of its inputs, and simplifies it."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from dy2stat.program import planar, regions
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Program, Value, current_builder, literal
from dy2stat.program.primitives import LoopOutputs, loop_inputs, loop_outputs
from dy2stat.program.simplify.dead_code import remove_dead_code
from dy2stat.program.simplify.rewriter import IsLowered, Rewriter
from dy2stat.program.types import TensorType

_FREE = (prim.constant, prim.broadcast, prim.dim, prim.copy, prim.detach)


def simplify(
    program: Program, types: Sequence[TensorType] | None = None, is_lowered: IsLowered | None = None
) -> Program:
    """A copy that gives the same results with less work.

    It has lost `detach`, `copy` and `custom_vjp`, so it must not be differentiated. A target
    says by `is_lowered` which primitives it takes whole; any other is decomposed, if it can be.
    Complex values are then lowered to pairs of real ones.
    """
    types = types or [value.type for value in program.inputs]
    return rebuilt(program, types, Rewriter, is_lowered, ForExecution())


def rebuilt(
    program: Program,
    types: Sequence[TensorType],
    new_builder: Callable[..., Rewriter],
    is_lowered: IsLowered | None,
    replay: "ForExecution",
) -> Program:
    if is_lowered and planar.has_complex(program.body):
        program = rebuilt(program, types, new_builder, None, replay)
        for lower in (planar.keep_low_modes, planar.choose_algorithms, planar.split_complex):
            lower(program.body)
            remove_dead_code(program.body)
    with new_builder(is_lowered=is_lowered) as builder:
        block = builder.block
        inputs = [
            block.add_param(type, value.name, value.size_names)
            for type, value in zip(types, program.inputs)
        ]
        block.results = replay.block(program.body, inputs)
    remove_dead_code(block)
    return Program(block, program.name)


class ForExecution(regions.Replay):
    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if op.primitive in (prim.detach, prim.copy, prim.custom_vjp):
            return operands[: len(op.results)]
        if op.primitive is prim.raise_ and operands[0].constant == np.False_:
            return []
        return super().op(op, operands)

    def cond(self, op: Op, operands: list[Value]) -> list[Value]:
        """Branches that compute nothing are a `where`, which fuses with its neighbours."""
        predicate, *captured = operands
        is_free = all(inner.primitive in _FREE for region in op.regions for inner in region.ops)
        if is_free and all(value.type.is_static for value in captured):
            pairs = list(zip(*[self.block(region, captured) for region in op.regions]))
            if all(a.type == b.type and a.type.is_static for a, b in pairs):
                return [a if a is b else prim.where(predicate, a, b) for a, b in pairs]
        return super().cond(op, operands)

    def loop(self, op: Op, operands: list[Value]) -> list[Value]:
        """Keep constants visible on their way out of one loop and into the next.

        The sizes on a tape are such constants, once the inputs' shapes are known.
        """
        limit, proceed, *rest = operands
        initial, sequences, invariants = loop_inputs(op, rest)
        repeated = [self._repeated_item(sequence, limit) for sequence in sequences]
        passes: list[LoopOutputs[Value]] = []  # the last is the one that the loop keeps
        is_entered = None if op.has_effect else proceed & (limit > 0)

        def body(carries: list[Value], items: list[Value]) -> LoopOutputs[Value]:
            cast("Rewriter", current_builder()).is_entered = is_entered
            items = [same or item for same, item in zip(repeated, items)]
            results = self.block(op.regions[0], [*carries, *items, *invariants])
            passes.append(loop_outputs(op, results))
            return passes[-1]

        trips, carries, stacked = regions.loop(
            body,
            initial,
            sequences,
            limit=limit,
            proceed=proceed,
            reverse=op.attrs["reverse"],
            types=regions.first_types(op, initial),
        )
        again, _, outputs = passes[-1]
        if proceed.constant and again.constant:
            trips = prim.maximum(limit, 0)
        for position, (output, stack) in enumerate(zip(outputs, stacked)):
            if item := self.same_in_each_trip(output):
                stacked[position] = prim.broadcast(item, sizes=(trips, *item.shape))
            elif trips.constant is not None and None not in stack.shape[1:]:
                stacked[position] = prim.reshape(stack, sizes=(trips, *stack.shape[1:]))
        return [trips, *carries, *stacked]

    def count(self, scalar: Value) -> int | None:
        """An int64 scalar as a size, if it is one."""
        return None if scalar.constant is None else int(scalar.constant)

    def same_in_each_trip(self, output: Value) -> Value | None:
        """An output of a loop's body as a value outside the loop, if it never changes."""
        return None if output.constant is None else literal(output.constant)

    def _repeated_item(self, sequence: Value, limit: Value) -> Value | None:
        """The one item of a sequence that is just that item, `limit` times over."""
        op = sequence.made_by(prim.broadcast)
        if not op or op.operands[0].shape != sequence.shape[1:]:
            return None
        length = sequence.shape[0]
        fits = op.operands[1:] == [limit] if length is None else length == self.count(limit)
        return op.operands[0] if fits else None
