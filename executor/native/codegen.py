"""Gives the values of a scheduled block their places, and emits the calls of its steps."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from dy2stat.executor.native.fallback import Rerun
from dy2stat.executor.native.llvm import Callee
from dy2stat.executor.native.memory import Place, byte_size
from dy2stat.executor.native.site import Handler, Site, Unit
from dy2stat.executor.native.step import Schedule, Step
from dy2stat.program.ir import Value
from dy2stat.program.types import TensorType

Call = tuple[Callee, list[int]]  # a function and its record
Goal = tuple[Place, TensorType]

_CALLS_PER_FUNCTION = 64  # LLVM takes more than linear time over a long function


def emit_block(
    site: Site,
    schedule: Schedule,
    arguments: Sequence[Place],
    goals: Sequence[Goal | None],
    overwritable: Collection[Value] = (),
) -> list[Place]:
    """Run a block, and return the places of its results. They last until the next allocation.

    A result is computed straight into its goal where that can be done. The memory of the
    `overwritable` params may be written to.
    """
    layout = _Layout(site.unit, schedule, arguments, goals, overwritable)
    calls = [layout.call(step) for step in schedule.steps]
    while len(calls) > _CALLS_PER_FUNCTION:
        starts = range(0, len(calls), _CALLS_PER_FUNCTION)
        calls = [_bundle(site.unit, calls[i : i + _CALLS_PER_FUNCTION]) for i in starts]
    for call in calls:
        site.call(*call)
    return layout.finish()


def deliver(site: Site, result: Value, place: Place, goal: Goal, handler: Handler) -> None:
    """Copy a result to its goal, unless it is there already."""
    if place != goal[0]:
        site.buffer_at(*goal).assign(site.buffer_at(place, result.type), handler)


def _bundle(unit: Unit, calls: Sequence[Call]) -> Call:
    site = Site(unit, "steps", [])
    site.f.is_glue = True
    for call in calls:
        site.call(*call)
    return site.finish(), site.record


class _Layout:
    """Follows the steps in order. A value has memory from its step to its last reader."""

    def __init__(
        self,
        unit: Unit,
        schedule: Schedule,
        arguments: Sequence[Place],
        goals: Sequence[Goal | None],
        overwritable: Collection[Value],
    ) -> None:
        self.unit = unit
        self.schedule = schedule
        self.places = dict(zip(schedule.block.params, arguments, strict=True))
        self.overwritable = set(overwritable)
        self.allocated: dict[Value, Place] = {}
        self.goals: dict[Value, Place] = {}
        self.last_step = {
            schedule.home(value)[0]: step
            for step in schedule.steps
            for value in (*step.inputs, *step.outputs)
        }
        for result, goal in zip(schedule.block.results, goals, strict=True):
            home = schedule.home(result)[0]
            self.last_step.pop(home, None)
            if goal and _fills(home.type, goal[1]):
                self.goals.setdefault(home, goal[0])
        self.finished: dict[Step, list[Value]] = defaultdict(list)
        for value, step in self.last_step.items():
            self.finished[step].append(value)

    def place(self, value: Value) -> Place:
        home, offset = self.schedule.home(value)
        if home not in self.places:
            assert home.constant is not None
            self.places[home] = self.unit.memory.constant(home.constant)
        slot, start = self.places[home]
        return Place(slot, start + offset)

    def call(self, step: Step) -> Call:
        memory = self.unit.memory
        if not self._overwrite(step):
            for value in step.outputs:
                if value not in self.goals:
                    self.allocated[value] = memory.allocate(value.type)
                self.places[value] = self.goals.get(value) or self.allocated[value]
        scratch = memory.allocate_bytes(step.scratch_bytes) if step.scratch_bytes else Place(0)
        call = self._emit(step, scratch)
        if step.scratch_bytes:
            memory.release(scratch)
        for value in self.finished[step]:
            if value in self.allocated:
                memory.release(self.allocated.pop(value))
        return call

    def finish(self) -> list[Place]:
        for place in self.allocated.values():
            self.unit.memory.release(place)
        return [self.place(result) for result in self.schedule.block.results]

    def _overwrite(self, step: Step) -> bool:
        """Give the output the memory of an input that this step is the last to read."""
        if step.overwritable is None:
            return False
        (output,), home = step.outputs, self.schedule.home(step.overwritable)[0]
        is_ours = home in self.allocated or home in self.overwritable
        readers = sum(self.schedule.home(value)[0] is home for value in step.inputs)
        is_free = is_ours and readers == 1 and self.last_step.get(home) is step
        if not is_free or not _fills(home.type, output.type):
            return False
        self.places[output] = self.places[home]
        self.overwritable.add(output)
        if home in self.allocated:
            self.allocated[output] = self.allocated.pop(home)
        return True

    def _emit(self, step: Step, scratch: Place) -> Call:
        unit, values = self.unit, [*step.inputs, *step.outputs]
        places = [self.place(value) for value in values]
        start = unit.record(Rerun(step, places), scratch, places)
        if step.key not in unit.emitted or step.key is None:
            site = Site(unit, type(step).__name__, start, values)
            step.emit(site)
            unit.emitted[step.key] = site.finish(), site.record[len(start) :]
        callee, numbers = unit.emitted[step.key]
        return callee, start + numbers


def _fills(value: TensorType, goal: TensorType) -> bool:
    """Whether memory meant for `goal` is just right for `value`."""
    if value.is_static and goal.is_static:
        return byte_size(value) == byte_size(goal)
    return not value.is_static and not goal.is_static
