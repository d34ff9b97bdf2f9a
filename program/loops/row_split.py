"""Gives each thread some rows of a batch, to take through all the trips of a loop.

A recurrent cell's trip is too short to share out, but its rows never meet. What is summed over the
rows, as a weight's gradient is, is summed in each part, and the parts' sums are added afterwards.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.blocks import is_zero
from dy2stat.program.ir import Block, Builder, Op, Value, current_builder, literal
from dy2stat.program.loops.editing import (
    LoopPorts,
    assume_at_most,
    bytes_of,
    inserting,
    is_inside_bounds,
    known_length,
    may_fail,
    retyped_from,
    substitute,
    trip_count,
)
from dy2stat.program.primitives import LoopOutputs
from dy2stat.program.sizes import at_most, typical
from dy2stat.program.sizes.ops import PlanPrimitive
from dy2stat.program.types import TensorType

# The parts do not depend on the thread count, so neither do the results.
_ROWS = range(16, 256)  # with more, the steps of one trip are long enough for threads
_ROWS_FOR_FOUR = 64
_LARGEST_WEIGHT = 256 << 10  # bytes; threads do better to share out a larger one
# Multiply-adds in all trips. Below, threads do not pay. Above, Ctrl-C would have to wait too long.
_WORK = range(2_000_000, 20_000_000_000)


def _side_by_side_type(*given: Block | TensorType) -> list[TensorType]:
    return [x.type for region in given if isinstance(region, Block) for x in region.results]


def _no_kernel(*_: object) -> NoReturn:
    raise TypeError("only native code runs regions side by side")


# Every region takes the operands, and the results are those of one region after another. No region
# can fail, so each may run on a thread of its own.
side_by_side = PlanPrimitive("side_by_side", _side_by_side_type, _no_kernel)


def split_rows(block: Block, loop: Op) -> None:
    ports, trips = LoopPorts(loop), trip_count(loop)
    if not (trips and _is_safe_on_any_thread(ports, trips) and _is_worth_threads(ports, trips)):
        return
    for carry in ports.carries:
        count = carry.param.static_shape[0] if carry.param.ndim > 1 else 0
        parts = 4 if count % 4 == 0 and count >= _ROWS_FOR_FOUR else 2
        if count in _ROWS and count % parts == 0:
            batch = _Batch(ports, carry.param)
            if batch.is_separable() and assume_at_most(1, trips):
                _Parts(block, ports, batch, parts, trips).replace_loop()
                return


def _is_safe_on_any_thread(ports: LoopPorts, trips: int) -> bool:
    is_fixed = all(x.type.is_concrete for x in ports.body.params)
    lengths = map(known_length, ports.sequences.values())
    has_items = all(length is not None and at_most(trips, length) for length in lengths)
    return is_fixed and has_items and all(map(_cannot_fail, ports.body.ops))


def _is_worth_threads(ports: LoopPorts, trips: int) -> bool:
    work = largest = 0
    for op in ports.body.ops:
        if op.primitive is prim.matmul:
            work += op.result.static_size * prim.summed_size(op.operands[0].static_shape, op.attrs)
            largest = max(largest, *(bytes_of(x) for x in (*op.operands, op.result)))
    return typical(trips) * work in _WORK and largest <= _LARGEST_WEIGHT


def _cannot_fail(op: Op) -> bool:
    is_plain = not op.regions and not op.has_effect and not op.size_operands and not op.free_sizes
    values = (*op.operands, *op.results)
    is_native = all(x.type.is_concrete and x.static_size and x.dtype != np.float16 for x in values)
    return is_plain and is_native and (not may_fail(op) or is_inside_bounds(op))


def _with_same_rows(op: Op) -> list[Value]:
    """The operands and results whose axis 0 is one and the same, if that of any is the batch."""
    result = op.results[0]
    if _sums_rows(op):
        return op.operands
    if op.primitive.elementwise or op.primitive is prim.broadcast:
        rank_and_rows = result.ndim, result.shape[:1]
        return [result, *(x for x in op.operands if (x.ndim, x.shape[:1]) == rank_and_rows)]
    if op.primitive is prim.reshape:
        return [result, *op.operands] if result.shape[:1] == op.operands[0].shape[:1] else []
    return [*op.results, *(op.operands[i] for i in op.row_operands)] if op.row_operands else []


def _sums_rows(op: Op) -> bool:
    if op.primitive is prim.matmul:
        return op.result.ndim == 2 and op.attrs["transpose_a"] and not op.attrs["transpose_b"]
    return op.primitive is prim.sum_ and 0 in op.attrs["axes"]


class _Batch:
    """`rows` are the body's values whose axis 0 is that of `seed`. `sums` are sums over it."""

    def __init__(self, ports: LoopPorts, seed: Value) -> None:
        self.ports, ops = ports, ports.body.ops
        linked: dict[Value, list[Value]] = defaultdict(list)
        for group in (*map(_with_same_rows, ops), *([x.param, x.following] for x in ports.carries)):
            for value in group:
                linked[value] += group
        self.rows, pending = {seed}, [seed]
        while pending:
            pending += (fresh := set(linked[pending.pop()]) - self.rows)
            self.rows |= fresh
        self.sums = {op.result for op in ops if _sums_rows(op) and op.operands[0] in self.rows}
        count = -1
        while count != (count := len(self.sums)):
            self.sums.update(
                y for op in ops if self.sums.intersection(op.operands) for y in op.results
            )
            self.sums.update(x.param for x in ports.carries if x.following in self.sums)

    def is_separable(self) -> bool:
        """Whether parts can go alone, and each has only its share of every matmul to do."""
        ops, carries = self.ports.body.ops, self.ports.carries
        matmuls = [op for op in ops if op.primitive is prim.matmul]
        return (
            all(op.operands[0] in self.rows for op in matmuls)
            and all((x.param in self.sums) == (x.following in self.sums) for x in carries)
            and self.rows.isdisjoint(self.sums)
            and all(map(self._allows, ops))
        )

    def _allows(self, op: Op) -> bool:
        batched = [x for x in (*op.operands, *op.results) if x in self.rows]
        if batched and sorted(map(id, batched)) != sorted(map(id, _with_same_rows(op))):
            return False
        if self.sums.isdisjoint(op.operands):
            return True
        # Each part has a share of a sum, which only a linear op leaves a share of its result.
        shares = {i for i, x in enumerate(op.operands) if x in self.sums}
        zeros = {i for i, x in enumerate(op.operands) if is_zero(x)}
        groups = op.linear_groups if len(op.results) == 1 else []
        return any(shares <= set(group) <= shares | zeros for group in groups)


class _OnFewerRows(regions.Replay):
    def __init__(self, batch: _Batch, parts: int) -> None:
        super().__init__()
        self.batch, self.parts = batch, parts

    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if op.primitive in (prim.reshape, prim.broadcast) and op.result in self.batch.rows:
            rows, *rest = op.result.static_shape
            return [op.primitive(*operands, sizes=(rows // self.parts, *rest))]
        return super().op(op, operands)


class _Parts:
    def __init__(self, block: Block, ports: LoopPorts, batch: _Batch, parts: int, trips: int):
        self.block, self.ports, self.batch, self.parts, self.trips = (
            block,
            ports,
            batch,
            parts,
            trips,
        )

    def replace_loop(self) -> None:
        block, loop = self.block, self.ports.op
        position = block.ops.index(loop)
        later = block.ops[position + 1 :]
        del block.ops[position]
        with inserting(block, position, loop.origin):
            inputs = [self._inputs(part) for part in range(self.parts)]
            with Builder(block):
                bodies = [self._region(*each) for each in inputs]
                op = Op(side_by_side, regions.close(*bodies), {}, loop.origin, bodies)
                results = block.append(op)
            new = {loop.results[0]: literal(self.trips)}
            insides = self.ports.body.results[1:]
            for i, (old, inside) in enumerate(zip(loop.results[1:], insides)):
                axis = int(i >= len(self.ports.carries))
                new[old] = self._joined(results[i :: len(insides)], inside, axis)
        substitute(block, new, later)

    def _inputs(self, part: int) -> tuple[list[Value], list[Value], list[Value]]:
        ports, sums = self.ports, self.batch.sums
        carries = [
            regions.zeros_like(x.param)
            if part and x.param in sums
            else self._cut(x.initial, x.param, part, 0)
            for x in ports.carries
        ]
        sequences = [self._cut(x, param, part, 1) for param, x in ports.sequences.items()]
        return (
            carries,
            sequences,
            [self._cut(x, param, part, 0) for param, x in ports.invariants.items()],
        )

    def _cut(self, value: Value, param: Value, part: int, axis: int) -> Value:
        """A tape that an earlier split has joined is taken apart again by `slice_of_concat`."""
        if param not in self.batch.rows:
            return value
        rows = param.static_shape[0] // self.parts
        value = retyped_from(value) if axis and retyped_from(value).type.is_static else value
        return literal(prim.slice_(value, axis=axis, step=1, sizes=(part * rows, rows)))

    def _region(
        self, carries: list[Value], sequences: list[Value], invariants: list[Value]
    ) -> Block:
        loop, replay = self.ports.op, _OnFewerRows(self.batch, self.parts)

        def trip(state: list[Value], items: list[Value]) -> LoopOutputs[Value]:
            return prim.loop_outputs(
                loop, replay.block(self.ports.body, [*state, *items, *invariants])
            )

        with current_builder().region() as builder:
            limit, reverse = literal(self.trips), loop.attrs["reverse"]
            _, finals, stacks = regions.loop(trip, carries, sequences, limit=limit, reverse=reverse)
            sized = [prim.reshape(x, sizes=(self.trips, *x.shape[1:])) for x in stacks]
            builder.block.results = [*finals, *sized]
        return builder.block

    def _joined(self, parts: Sequence[Value], inside: Value, axis: int) -> Value:
        if inside in self.batch.rows:
            return literal(prim.concat(*parts, axis=axis))
        return functools.reduce(operator.add, parts) if inside in self.batch.sums else parts[0]
