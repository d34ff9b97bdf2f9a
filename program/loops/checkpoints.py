"""Replaces tapes that would pass the budget by every k-th carry.

Each loop that writes or reads such a tape becomes a loop over chunks of k trips. A reader makes the
chunk's rows of the tape when it needs them, by running the writer again from the carries that it
had there. The writer may itself read tapes, so this holds for a derivative of any order.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.blocks import readers_in
from dy2stat.program.ir import Block, Builder, Op, Value, literal, originating
from dy2stat.program.loops.budget import ASSUMED_TRIPS, fits_budget
from dy2stat.program.loops.editing import (
    LoopPorts,
    bytes_of,
    inserting,
    loops_in,
    never_stops_early,
    retyped_from,
    substitute,
    trip_count,
)
from dy2stat.program.primitives import LoopOutputs
from dy2stat.program.sizes import typical
from dy2stat.program.sizes.ops import bind_size

Length = int | Value


def checkpoint(block: Block) -> Iterator[str]:
    """Yields a line that describes each group of loops that it has changed."""
    groups = _groups(block, _Tapes(block))
    sizes = [group.tape_bytes for group in groups]
    for position in sorted(range(len(groups)), key=lambda i: -typical(sizes[i])):
        if fits_budget(sum(sizes)):
            return
        group, sizes[position] = groups[position], 0
        if group.saves_memory:
            yield group.describe()
            group.split_into_chunks()


def _without_floor(count: Value) -> Value:
    while (op := count.made_by(prim.maximum)) and op.operands[1].constant == 0:
        count = op.operands[0]
    return count


def _length(loop: Op) -> Length:
    """Equal for two loops that make the same number of trips."""
    count = trip_count(loop)
    if count is not None:
        return count
    return _without_floor(loop.operands[0]) if never_stops_early(loop) else loop.results[0]


def _can_split(loop: Op) -> bool:
    """A copy of a body cannot name a size again, and a tape pads what changes its shape."""
    values = (*loop.regions[0].params, *loop.regions[0].results)
    ports = LoopPorts(loop)
    has_fixed_shapes = all(x.type.is_static for x in values if x not in ports.invariants)
    has_fixed_shapes &= all(None not in x.shape[1:] for x in ports.outputs)
    return has_fixed_shapes and not any(op.primitive is bind_size for op in loop.regions[0].walk())


class _Tapes:
    """The values of a block that are only ever read a row a trip, by loops of their own length."""

    def __init__(self, block: Block) -> None:
        self.lengths: dict[Value, Length] = {}
        self.sources: dict[Value, list[Value]] = {}  # of those that are not a loop's own stacks
        loops = set(filter(_can_split, loops_in(block)))
        for op in block.ops:
            if op in loops:
                self.lengths |= dict.fromkeys(LoopPorts(op).outputs, _length(op))
            elif sources := self._row_sources(op):
                self.sources[op.result] = sources
                self.lengths[op.result] = self.lengths[sources[0]]
        readers, self.found = readers_in(block), set[Value]()

        def reads_rows(reader: Op | None, value: Value) -> bool:
            if reader is not None and reader in loops:
                as_sequence = [*LoopPorts(reader).sequences.values()].count(value)
                is_aligned = _length(reader) == self.lengths[value]
                return is_aligned and as_sequence == reader.operands.count(value)
            return bool(reader and not reader.regions and self.found.intersection(reader.results))

        for value in reversed(self.lengths):
            if all(reads_rows(reader, value) for reader in readers[value]):
                self.found.add(value)

    def _row_sources(self, op: Op) -> list[Value]:
        """The stacks from whose rows the op makes its own, one by one."""
        if len(op.results) != 1 or op.regions or not op.result.shape:
            return []
        stacks = [x for x in op.operands if x in self.lengths]
        if not stacks or any(x.shape[1:] != op.result.shape[1:] for x in stacks):
            return []
        if op.primitive is prim.unslice and op.attrs["axis"] == 0 and op.attrs["step"] == 1:
            start, total = op.sizes
            total = _without_floor(total) if isinstance(total, Value) else total
            return stacks if (start, total) == (0, self.lengths[stacks[0]]) else []
        if op.primitive.elementwise:
            is_aligned = len({self.lengths[x] for x in stacks}) == 1 and not op.size_operands
            others = (x for x in op.operands if x not in stacks)
            return stacks if is_aligned and all(x.ndim < op.result.ndim for x in others) else []
        return stacks if retyped_from(op.result) is not op.result else []

    def writers(self, value: Value) -> list[Op]:
        """The loops that must run again to make some rows of a value."""
        if value not in self.found:
            return []
        if value in self.sources:
            return [loop for source in self.sources[value] for loop in self.writers(source)]
        return [value.producer] if value.producer else []


def _groups(block: Block, tapes: _Tapes) -> list["_LinkedLoops"]:
    linked = {loop: {loop} for loop in loops_in(block)}
    for loop in loops_in(block):
        for sequence in LoopPorts(loop).sequences.values():
            for writer in tapes.writers(sequence):
                both = linked[loop] | linked[writer]
                linked |= dict.fromkeys(both, both)
    groups = dict.fromkeys(frozenset(group) for group in linked.values() if len(group) > 1)
    return [_LinkedLoops(block, [op for op in block.ops if op in g], tapes) for g in groups]


class _LinkedLoops:
    """Loops that hand tapes to one another, in the order in which they run."""

    def __init__(self, block: Block, loops: list[Op], tapes: _Tapes) -> None:
        self.block, self.loops, self.tapes = block, loops, tapes
        ports = [*map(LoopPorts, loops)]
        taped = [[x for stack, x in p.outputs.items() if stack in tapes.found] for p in ports]
        needed = [(p, p.needed_for(items)) for p, items in zip(ports, taped) if items]
        carries = [x.param for p, live in needed for x in p.carries if x.param in live]
        self.trips = trip_count(loops[0]) or ASSUMED_TRIPS
        self.trip_bytes = sum(bytes_of(x) for items in taped for x in items)
        self.carry_bytes = sum(map(bytes_of, carries))
        self.tape_bytes = self.trips * self.trip_bytes
        self.checkpoints: dict[Op, list[Value]] = {}

    @cached_property
    def chunk(self) -> int:
        """The trips in a chunk, for which its tapes take as much as all the checkpoints."""
        ratio = typical(self.trips * self.carry_bytes) / max(typical(self.trip_bytes), 1)
        return max(round(math.sqrt(ratio)), 1)

    @property
    def saves_memory(self) -> bool:
        return 2 * self.chunk < typical(self.trips)

    def describe(self) -> str:
        return (
            f"the loop at line {self.loops[0].location.line} keeps a checkpoint every "
            f"{self.chunk} trips, in place of a tape of {typical(self.trip_bytes):,} bytes a trip"
        )

    def split_into_chunks(self) -> None:
        block = self.block
        for loop in self.loops:
            position = block.ops.index(loop)
            later = block.ops[position + 1 :]
            del block.ops[position]
            with inserting(block, position, loop.origin, Builder(block)):
                new = self._in_chunks(loop)
            substitute(block, new, later)
        gone = self.tapes.found.intersection(x for loop in self.loops for x in loop.results)
        for op in list(block.ops):
            if not gone.isdisjoint(op.operands):
                gone.update(op.results)
                block.ops.remove(op)

    def _in_chunks(self, loop: Op) -> dict[Value, Value]:
        """Emit the loop of loops. Returns what replaces the results that are not tapes."""
        ports, size, is_reversed = LoopPorts(loop), self.chunk, loop.attrs["reverse"]
        known = trip_count(loop)
        limit = prim.maximum(loop.operands[0], 0)
        chunks = -(-limit // size) if known is None else literal(-(-known // size))
        kept = [stack for stack in ports.outputs if stack not in self.tapes.found]

        def run_chunk(state: list[Value], _: list[Value]) -> tuple[Value, list[Value], list[Value]]:
            number, done, *carries = state
            chunk = _Chunk(self, number, prim.minimum(size, limit - number * size))
            trips, (proceed, *following), stacks = chunk.run(loop, carries, keep_effects=True)
            rows = [x for stack, x in zip(ports.outputs, stacks) if stack in kept]
            padded = [prim.unslice(x, axis=0, step=1, sizes=(0, size)) for x in rows]
            step = -1 if is_reversed else 1
            again = literal(np.True_) if never_stops_early(loop) else proceed
            return again, [number + step, done + trips, *following], [*carries, *padded]

        first = chunks - 1 if is_reversed else np.int64(0)
        count, (_, trips, *finals), stacks = regions.loop(
            run_chunk,
            [first, np.int64(0), *(x.initial for x in ports.carries)],
            limit=chunks,
            proceed=loop.operands[1],
            reverse=is_reversed,
        )
        self.checkpoints[loop] = stacks[: len(finals)]
        trips = trips if known is None else literal(known)
        new = dict(zip(loop.results, [trips, *finals]))
        for stack, padded in zip(kept, stacks[len(finals) :]):
            rows = count * size if known is None else -(-known // size) * size
            joined = prim.reshape(padded, sizes=(rows, *stack.shape[1:]))
            new[stack] = prim.slice_(
                joined, axis=0, step=1, sizes=(0, trips if known is None else known)
            )
        return new


class _Chunk:
    """Emits the work on one chunk of trips."""

    def __init__(self, group: _LinkedLoops, number: Value, length: Value) -> None:
        self.group, self.number, self.length = group, number, length
        self.made: dict[Value, Value] = {}

    def run(self, loop: Op, carries: Sequence[Value], keep_effects: bool) -> LoopOutputs[Value]:
        """The loop on this chunk. Its first carry is a new one: whether it would go on."""
        ports, replay = LoopPorts(loop), regions.Replay(keep_effects)

        def trip(state: list[Value], items: list[Value]) -> LoopOutputs[Value]:
            arguments = [*state[1:], *items, *ports.invariants.values()]
            again, following, outputs = prim.loop_outputs(loop, replay.block(ports.body, arguments))
            return LoopOutputs(again, [again, *following], outputs)

        sequences = [*map(self._rows, ports.sequences.values())]
        with originating(loop.origin):
            return regions.loop(
                trip,
                [np.True_, *carries],
                sequences,
                limit=self.length,
                reverse=loop.attrs["reverse"],
            )

    def _rows(self, value: Value) -> Value:
        tapes, op = self.group.tapes, value.producer
        if value in self.made:
            return self.made[value]
        if op is None or value not in tapes.found:
            window = self.number * self.group.chunk, self.length
            self.made[value] = prim.slice_(value, axis=0, step=1, sizes=window)
        elif op.primitive is prim.loop:
            carries = [prim.take(x, self.number, axis=0) for x in self.group.checkpoints[op]]
            stacks = self.run(op, carries, keep_effects=False).stacked
            self.made |= dict(zip(LoopPorts(op).outputs, stacks))
        elif op.primitive.elementwise:
            operands = [self._rows(x) if x.ndim == value.ndim else x for x in op.operands]
            (self.made[value],) = regions.emit_like(op, operands)
        else:
            self.made[value] = self._rows(op.operands[0])
        return self.made[value]
