"""Branches and loops. Their own code is little more than calls, since it is seldom shared."""

import math
from collections.abc import Sequence

from dy2stat.executor.native.codegen import deliver, emit_block
from dy2stat.executor.native.fallback import MissingItem, OutOfMemory
from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.memory import Address, Located, nominal_bytes
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.executor.native.site import Buffer, Handler, Site
from dy2stat.executor.native.step import OpStep, Schedule
from dy2stat.executor.native.tapes import Tape, tape_for
from dy2stat.program import ir
from dy2stat.program import primitives as prim
from dy2stat.program.loops.editing import LoopPorts
from dy2stat.program.sizes import at_most, least, symbols_in


def estimate_work(block: ir.Block) -> int:
    """Roughly the elements that a block touches, up to a full tank of fuel."""
    work = 1
    for op in block.walk():
        for size in (value.type.size for value in (*op.operands, *op.results)):
            is_known = size is not None and all(s.binder is None for s in symbols_in([size]))
            work += size if size and is_known else 0 if is_known else frame.FULL_TANK
        if at_most(frame.FULL_TANK, work):
            return frame.FULL_TANK
    return least(work, frame.FULL_TANK)


class RegionStep(OpStep):
    takes_empty = True

    def __init__(self, op: ir.Op, regions: Sequence[Schedule]) -> None:
        super().__init__(op)
        self.regions = regions
        self.no_memory = OutOfMemory(op.location)

    def describe(self) -> str:
        return f"native {self.op.primitive.name} at line {self.op.location.line}"


class Cond(RegionStep):
    """A result that an arm updates in place may take over the memory of that operand."""

    def __init__(self, op: ir.Op, regions: Sequence[Schedule]) -> None:
        super().__init__(op, regions)
        overwrites: dict[ir.Value, ir.Value] = {}
        for position, result in enumerate(op.results):
            owners = [(arm.first_owner(arm.block.results[position]), arm.block) for arm in regions]
            sources = {op.operands[1 + b.params.index(x)] for x, b in owners if x in b.params}
            if len(sources) == 1 and (source := sources.pop()).type == result.type:
                is_free = op.operands.count(source) == 1 and source not in overwrites.values()
                overwrites |= {result: source} if is_free else {}
        self.overwrites = overwrites

    def emit(self, site: Site) -> None:
        predicate, *captured = self.op.operands
        arguments = [site.located(value).place for value in captured]
        goals = [site.located(value) for value in self.outputs]
        taken = {x: y for x, y in self.overwrites.items() if site.located(x) == site.located(y)}
        # An arm still reads what it has been given, so nothing is computed straight into that.
        hints = [None if value in taken else goal for value, goal in zip(self.outputs, goals)]
        branch = site.f.branch(site.address(predicate)[0])
        for arm, region in zip((branch.then, branch.otherwise), self.regions):
            owned = [
                x for x, given in zip(region.block.params, captured) if given in taken.values()
            ]
            with arm():
                results = emit_block(site, region, arguments, hints, owned)
                for position in sorted(range(len(goals)), key=lambda i: hints[i] is None):
                    deliver(site, goals[position], results[position], self.no_memory)


class LoopStep(RegionStep):
    """A carry of known shape may take over the memory of its initial value."""

    def __init__(self, op: ir.Op, regions: Sequence[Schedule]) -> None:
        super().__init__(op, regions)
        self.overwrites = {
            carry.final: carry.initial
            for carry in LoopPorts(op).carries
            if carry.final.type.is_static and op.operands.count(carry.initial) == 1
        }

    def emit(self, site: Site) -> None:
        op, f = self.op, site.f
        initial = prim.loop_inputs(op, op.operands[2:]).carries
        trips, finals, stacks = prim.loop_outputs(op, op.results)
        carries = [_Carry(site, start, end, self.no_memory) for start, end in zip(initial, finals)]
        tapes = [tape_for(site, stack, self.no_memory) for stack in stacks]
        limit, proceed = (site.address(value)[0] for value in op.operands[:2])
        with f.while_([f.const(0), proceed]) as loop:
            count, proceed = loop.carried
            loop.proceed_if(proceed & (count < limit))
            position = limit - 1 - count if op.attrs["reverse"] else count
            loop.next(count + 1, self._trip(site, position, carries, tapes))
        site.address(trips).store(count)
        for tape in tapes:
            tape.finish(count)
        for carry in carries:
            carry.finish(count)

    def growth_per_trip(self) -> int:
        """The bytes that a trip adds to those tapes that are not in the arena."""
        stacks = prim.loop_outputs(self.op, self.op.results).stacked
        return sum(nominal_bytes(stack.type) for stack in stacks if not stack.type.is_static)

    def _trip(
        self, site: Site, position: Numeric, carries: Sequence["_Carry"], tapes: Sequence[Tape]
    ) -> Numeric:
        """Run the body once, and return whether to go on."""
        op, (body,) = self.op, self.regions
        _, sequences, invariants = prim.loop_inputs(op, op.operands[2:])
        arguments = [
            *(carry.current.place for carry in carries),
            *(self._item(site, sequence, position) for sequence in sequences),
            *(site.located(value).place for value in invariants),
        ]
        rows = [tape.row(position) for tape in tapes]
        goals = [None, *(carry.following for carry in carries), *rows]
        results = emit_block(site, body, arguments, goals, body.block.params[: len(carries)])
        control, following, items = prim.loop_outputs(op, results)
        proceed = site.buffer_at(control).data()[0]
        for tape, item in zip(tapes, items):
            tape.write(position, item)
        moved = [carry for carry, result in zip(carries, following) if carry.receive(result)]
        for carry in moved:
            carry.advance()
        if site.unit.polls:
            site.spend_fuel(estimate_work(body.block))
        return proceed

    def _item(self, site: Site, sequence: ir.Value, position: Numeric) -> Address:
        item = site.unit.memory.slot(prim.item_type(sequence.type))
        handler = MissingItem(self.op.location)
        site.call_shared(_select_item, handler, [item, site.located(sequence)], position)
        return item.place


def _select_item(site: Site, item: Buffer, sequence: Buffer, position: Numeric) -> None:
    length, *shape = sequence.shape()
    site.fault_if(position >= length, Cause.INDEX, details=[position, length])
    item.point_at(sequence.bytes() + position * math.prod(shape) * item.type.dtype.itemsize, shape)


class _Carry:
    """Two buffers. A trip reads one and writes the other, and then their slots are swapped.

    If the shape is known, the first is the loop's result, so an update in place is never copied.
    """

    def __init__(self, site: Site, initial: ir.Value, final: ir.Value, no_memory: Handler) -> None:
        self.site, self.final, self.no_memory = site, final, no_memory
        memory = site.unit.memory
        self._buffers = [memory.allocate(final.type) for _ in range(2 - final.type.is_static)]
        if final.type.is_static:  # a piece of the arena has no slot of its own
            self.current, self.following = slots = [memory.slot(final.type) for _ in range(2)]
            site.call_shared(_point_both, no_memory, [*slots, site.located(final), *self._buffers])
        else:
            self.current, self.following = self._buffers
        self._has_advanced = False
        deliver(site, self.current, site.located(initial), no_memory)

    def receive(self, result: Located) -> bool:
        """Take the next trip's value. Returns False if it is where the current one was."""
        is_renamed = result.type.is_static and not self.final.type.is_static
        if result.place == self.current.place and not is_renamed:
            return False
        deliver(self.site, self.following, result, self.no_memory)
        return True

    def advance(self) -> None:
        pair, self._has_advanced = [self.current, self.following], True
        if self.final.type.is_static:
            _swap(self.site, *map(self.site.buffer_at, pair))
        else:
            self.site.call_shared(_swap, self.no_memory, pair)

    def finish(self, trips: Numeric) -> None:
        deliver(self.site, self.site.located(self.final), self.current, self.no_memory)
        if self._has_advanced and not self.final.type.is_static:
            # A C context keeps these buffers, and its next run must find each where it grew.
            with self.site.f.when((trips & 1) != 0):
                self.advance()
        for buffer in self._buffers:
            self.site.unit.memory.release(buffer)


def _point_both(_: Site, first: Buffer, second: Buffer, *targets: Buffer) -> None:
    for slot, target in zip((first, second), targets):
        slot.point_at(target.bytes(), ())


def _swap(_: Site, a: Buffer, b: Buffer) -> None:
    for word in range(1 if a.type.is_static else frame.SHAPE + a.type.ndim):
        a.slot[word], b.slot[word] = b.slot[word], a.slot[word]
