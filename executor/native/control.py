"""Branches and loops."""

from collections.abc import Sequence

from dy2stat.executor.native.codegen import deliver, emit_block
from dy2stat.executor.native.fallback import missing_item, out_of_memory
from dy2stat.executor.native.llvm import Value
from dy2stat.executor.native.memory import Place
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.site import Handler, Site
from dy2stat.executor.native.step import OpStep, Schedule
from dy2stat.executor.native.tapes import RaggedTape, Tape
from dy2stat.program import ir
from dy2stat.program import primitives as prim
from dy2stat.program.types import FLAG, TensorType


def estimate_work(block: ir.Block) -> int:
    """Roughly the elements that a block touches, up to a full tank of fuel."""
    work = 1
    for op in block.walk():
        sizes = [value.type.size for value in (*op.operands, *op.results)]
        work += sum(frame.FULL_TANK if size is None else size for size in sizes)
    return min(work, frame.FULL_TANK)


class RegionStep(OpStep):
    def __init__(self, op: ir.Op, regions: Sequence[Schedule]) -> None:
        super().__init__(op)
        self.regions = regions

    def describe(self) -> str:
        return f"native {self.op.primitive.name} at line {self.op.location.line}"


class Cond(RegionStep):
    def emit(self, site: Site) -> None:
        predicate, *captured = self.op.operands
        arguments = [site.place(value) for value in captured]
        goals = [(site.place(value), value.type) for value in self.outputs]
        branch = site.f.branch(site.address(predicate)[0])
        for arm, region in zip((branch.then, branch.otherwise), self.regions):
            with arm():
                places = emit_block(site, region, arguments, goals)
                for result, place, goal in zip(region.block.results, places, goals):
                    deliver(site, result, place, goal, out_of_memory(self.op.location))


class Loop(RegionStep):
    def emit(self, site: Site) -> None:
        op, f, no_memory = self.op, site.f, out_of_memory(self.op.location)
        initial = prim.loop_inputs(op, op.operands[2:]).carries
        trips, finals, stacks = prim.loop_outputs(op, op.results)
        carries = [_Carry(site, start, end, no_memory) for start, end in zip(initial, finals)]
        tapes = [
            (Tape if prim.item_type(stack.type).is_static else RaggedTape)(site, stack, no_memory)
            for stack in stacks
        ]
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
            carry.finish()

    def _trip(
        self, site: Site, position: Value, carries: Sequence["_Carry"], tapes: Sequence[Tape]
    ) -> Value:
        """Run the body once, and return whether to go on."""
        op, (body,) = self.op, self.regions
        _, sequences, invariants = prim.loop_inputs(op, op.operands[2:])
        arguments = [
            *(carry.current for carry in carries),
            *(self._item(site, sequence, position) for sequence in sequences),
            *map(site.place, invariants),
        ]
        goals = [None, *((carry.following, carry.type) for carry in carries), *[None] * len(tapes)]
        places = emit_block(site, body, arguments, goals, body.block.params[: len(carries)])
        control, following, items = prim.loop_outputs(op, list(zip(body.block.results, places)))
        proceed = site.buffer_at(control[1], FLAG).data()[0]
        for tape, (item, place) in zip(tapes, items):
            tape.write(position, site.buffer_at(place, item.type))
        moved = [carry for carry, result in zip(carries, following) if carry.receive(*result)]
        for carry in moved:
            carry.advance()
        site.spend_fuel(estimate_work(body.block))
        return proceed

    def _item(self, site: Site, sequence: ir.Value, position: Value) -> Place:
        type, whole = prim.item_type(sequence.type), site.buffer(sequence)
        length, *shape = whole.shape()
        site.give_up_if(position >= length, missing_item(self.op.location), [position, length])
        place = site.unit.memory.slot(type)
        offset = position * type.dtype.itemsize
        for size in shape:
            offset *= size
        site.buffer_at(place, type).point_at(whole.bytes() + offset, shape)
        return place


class _Carry:
    """Two buffers. A trip reads one and writes the other, and then their slots are swapped."""

    def __init__(self, site: Site, initial: ir.Value, final: ir.Value, no_memory: Handler) -> None:
        self.site, self.final, self.no_memory = site, final, no_memory
        self.type: TensorType = final.type
        self._buffers = [site.unit.memory.allocate(self.type) for _ in range(2)]
        self.current, self.following = map(self._slot_for, self._buffers)
        site.buffer_at(self.current, self.type).assign(site.buffer(initial), no_memory)

    def _slot_for(self, buffer: Place) -> Place:
        if not self.type.is_static:
            return buffer
        site, slot = self.site, self.site.unit.memory.slot(self.type)
        site.buffer_at(slot, self.type).point_at(site.buffer_at(buffer, self.type).bytes(), ())
        return slot

    def receive(self, result: ir.Value, place: Place) -> bool:
        """Take the next trip's value. Returns False if it is where the current one was."""
        if place == self.current and result.type.is_static == self.type.is_static:
            return False
        deliver(self.site, result, place, (self.following, self.type), self.no_memory)
        return True

    def advance(self) -> None:
        a, b = (self.site.buffer_at(p, self.type).slot for p in (self.current, self.following))
        for word in range(1 if self.type.is_static else frame.SHAPE + self.type.ndim):
            a[word], b[word] = b[word], a[word]

    def finish(self) -> None:
        site = self.site
        site.buffer(self.final).assign(site.buffer_at(self.current, self.type), self.no_memory)
        for buffer in self._buffers:
            site.unit.memory.release(buffer)
