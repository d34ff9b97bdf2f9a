"""Takes work out of the sums that a reversed loop keeps for the gradients of its invariants.

A linear op is applied once, to the sum of its operands. A sum of matmuls, which is what a weight's
gradient is, becomes one matmul over the rows of all trips.
"""

from collections.abc import Callable
from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.blocks import Readers, readers_in
from dy2stat.program.ir import Block, Builder, Op, Value, originating
from dy2stat.program.loops.budget import fits_budget
from dy2stat.program.loops.editing import (
    CarryPort,
    LoopPorts,
    bytes_of,
    guarded_value,
    inserting,
    is_literal,
    known_length,
    substitute,
    surely_runs,
    trip_count,
)
from dy2stat.program.loops.items import all_rows, is_worth_stacking, moved_axis, rows_in_order
from dy2stat.program.regions import emit_like, zeros_like
from dy2stat.program.simplify import remove_dead_code
from dy2stat.program.sizes import at_most
from dy2stat.program.types import BOOL

Total = Callable[[], Value]  # emits, after the loop, the sum of a term over all trips


class Summand(NamedTuple):
    """A term of a sum. It counts only if all its flags hold."""

    value: Value
    is_negated: bool = False
    flags: tuple[Value, ...] = ()

    def guard(self, value: Value) -> Value:
        for flag in self.flags:
            value = prim.where(flag, value, 0)
        return value

    def added_to(self, total: Value) -> Value:
        term = self.guard(self.value)
        if total.dtype == BOOL:
            return total | term
        return total - term if self.is_negated else total + term


def is_sum(op: Op) -> bool:
    """`or` counts, since it joins the masks of cotangents."""
    is_union = op.primitive is prim.or_ and op.result.dtype == BOOL
    return is_union or op.primitive in (prim.add, prim.sub)


def summands(whole: Value, readers: Readers, seen: set[Value] | None = None) -> list[Summand]:
    """The terms of the sum that a value is, as far as nothing else reads the partial sums.

    With `seen`, the value itself may have any readers, and the partial sums are noted there.
    """
    terms, pending = [], [Summand(whole)]
    while pending:
        term = pending.pop()
        is_open = len(readers[term.value]) <= 1 or (seen is not None and term.value is whole)
        if parts := _parts(term) if is_open else []:
            pending += reversed(parts)
            if seen is not None:
                seen.add(term.value)
        else:
            terms.append(term)
    return terms


def _parts(term: Summand) -> list[Summand]:
    (value, is_negated, flags), op = term, term.value.producer
    if op and is_sum(op) and all(x.type == value.type for x in op.operands):
        signs = is_negated, is_negated != (op.primitive is prim.sub)
        return [Summand(operand, sign, flags) for operand, sign in zip(op.operands, signs)]
    if op and op.primitive is prim.neg:
        return [Summand(op.operands[0], not is_negated, flags)]
    if (guarded := guarded_value(value)) and (value.is_float or value.dtype == BOOL):
        return [Summand(guarded[1], is_negated, (*flags, guarded[0]))]
    return []


def added_each_trip(carry: CarryPort, readers: Readers) -> list[Summand]:
    """The terms of a carry that is nothing but a running sum, and none for any other."""
    terms, itself = summands(carry.following, readers), Summand(carry.param)
    is_running = len(readers[carry.param]) == 1 and itself in terms
    return [term for term in terms if term != itself] if is_running else []


def finish_sums_outside(block: Block, loop: Op) -> None:
    """The user's own sums stay as they are written, so that they round as in eager mode."""
    while loop.origin.order and _Sums(block, loop).move_terms():
        remove_dead_code(loop.regions[0])


class _Sums:
    def __init__(self, block: Block, loop: Op) -> None:
        self.block, self.loop, self.ports = block, loop, LoopPorts(loop)
        self.readers = readers_in(self.ports.body)
        self.trips = trip_count(loop)
        self.running: dict[Summand, Value] = {}

    def move_terms(self) -> bool:
        """Move the last op of each term that allows it. Returns whether there was any."""
        block, loop, moved = self.block, self.loop, dict[CarryPort, list[tuple[Summand, Total]]]()
        for carry in [x for x in self.ports.carries if x.param.is_float and x.param.type.is_static]:
            terms = added_each_trip(carry, self.readers)
            totals = [(term, self._total(term)) for term in terms]
            if any(total for _, total in totals):
                moved[carry] = [(term, total) for term, total in totals if total]
                carry.following = carry.param
                with inserting(self.ports.body, None, loop.origin):
                    for term in (term for term, total in totals if not total):
                        carry.following = term.added_to(carry.following)
        self.ports.commit()
        after = block.ops.index(loop) + 1
        later, finals = block.ops[after:], {}
        with inserting(block, after, loop.origin):
            for carry, pairs in moved.items():
                final = carry.final
                finals[final] = carry.initial if carry.following is carry.param else final
                for term, total in pairs:
                    finals[final] = Summand(total(), term.is_negated).added_to(finals[final])
        substitute(block, finals, later)
        return bool(moved)

    def _total(self, term: Summand) -> Total | None:
        op = term.value.producer
        if op is None or op.regions or not op.is_static or len({*self.readers[term.value]}) > 1:
            return None
        if not all(size.is_known_at_entry for size in op.free_sizes):
            return None
        varying = [i for i, x in enumerate(op.operands) if not self.ports.is_invariant(x)]
        if varying in op.linear_groups and len(varying) == 1:
            return self._linear(term, op, varying[0])
        if op.primitive is prim.scatter_add:
            return self._rows_of_all_trips(term, op)
        return self._one_matmul(term, op) if len(varying) == 2 else None

    def _linear(self, term: Summand, op: Op, position: int) -> Total | None:
        source = op.operands[position]
        others = [x for x in op.operands if x is not source]
        # After no trip the sum is 0, which an infinite factor or a bad index would spoil.
        is_harmless = all(is_literal(x) and not x.is_float for x in others)
        if not is_harmless and (term.flags or not surely_runs(self.loop)):
            return None
        if source.dtype != op.result.dtype or not at_most(bytes_of(source), bytes_of(op.result)):
            return None
        total = self._running_sum(Summand(source, False, term.flags))

        def finish() -> Value:
            with originating(op.origin):
                operands = [total if x is source else self.ports.outside(x) for x in op.operands]
                return emit_like(op, operands)[0]

        return finish

    def _running_sum(self, term: Summand) -> Value:
        if term not in self.running:
            block, origin = self.block, self.loop.origin
            with inserting(block, block.ops.index(self.loop), origin):
                carry = self.ports.add_carry(zeros_like(term.value))
            # Not simplified, since a term that is all zeros must still reach its carry.
            with inserting(self.ports.body, None, origin, Builder(self.ports.body)):
                carry.following = term.added_to(carry.param)
            self.running[term] = carry.final
        return self.running[term]

    def _one_matmul(self, term: Summand, op: Op) -> Total | None:
        factors, trips = _factors(op), self.trips
        if (
            factors is None
            or trips is None
            or not is_worth_stacking(self.ports, op.result, op.operands)
        ):
            return None
        with inserting(self.ports.body, None, op.origin):
            rows = [term.guard(x) for x in op.operands]
        stacks = [*map(self._stack, rows)]

        def finish() -> Value:
            with originating(op.origin):
                a, b = map(all_rows, stacks, (trips, trips), factors)
                return prim.matmul(a, b, transpose_a=True, transpose_b=False)

        return finish

    def _rows_of_all_trips(self, term: Summand, op: Op) -> Total | None:
        """The gradient of `series[t]` is an output, where each trip has a row of its own."""
        (row, index), axis, trips = op.operands, op.attrs["axis"], self.trips
        length = op.result.shape[axis]
        rows = rows_in_order(self.ports, index, length)
        if rows is None or not fits_budget(bytes_of(op.result)):
            return None
        with inserting(self.ports.body, None, op.origin):
            stack = self.ports.stack_of(term.guard(row))

        def finish() -> Value:
            with originating(op.origin):
                stacked = moved_axis(prim.reshape(stack, sizes=(trips, *row.shape)), 0, axis)
                return prim.unslice(stacked, axis=axis, step=rows.step, sizes=(rows.start, length))

        return finish

    def _stack(self, item: Value) -> Value:
        """The item for all trips. That of a tape is there already."""
        source = self.ports.sequences.get(item)
        is_there = source and known_length(source) == self.trips
        return source if source and is_there else self.ports.stack_of(item)


def _factors(op: Op) -> tuple[bool, bool] | None:
    """For a product of two matrices, whether each has to be transposed to be summed by rows."""
    if op.result.ndim != 2:
        return None
    if op.primitive is prim.matmul:
        return not op.attrs["transpose_a"], op.attrs["transpose_b"]
    rows, columns = op.result.shape
    is_outer = [x.shape for x in op.operands] == [(rows, 1), (1, columns)]
    return (True, False) if op.primitive is prim.mul and is_outer else None
