"""Gives the values of a scheduled block their places, and emits the calls of its steps."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from dy2stat.executor.native.empties import find_shortcuts, take_shortcuts
from dy2stat.executor.native.fallback import Rerun
from dy2stat.executor.native.memory import Address, Located, byte_size
from dy2stat.executor.native.site import Buffer, Call, Handler, Site, Unit
from dy2stat.executor.native.step import Schedule, Step
from dy2stat.program.ir import Value
from dy2stat.program.sizes.ops import size_value
from dy2stat.program.types import DTYPES, TensorType

_CALLS_PER_FUNCTION = 64  # LLVM takes more than linear time over a long function


def emit_block(
    site: Site,
    schedule: Schedule,
    arguments: Sequence[Address],
    goals: Sequence[Located | None],
    overwritable: Collection[Value] = (),
) -> list[Located]:
    """Run a block, and return where its results are. They last until the next allocation.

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


def deliver(site: Site, goal: Located, result: Located, no_memory: Handler) -> None:
    """Copy a result to a goal whose type admits it, unless it is there already."""
    if result.place != goal.place:
        site.call_shared(_copy, no_memory, [goal, result])


def _copy(site: Site, goal: Buffer, source: Buffer) -> None:
    if not goal.type.is_static:
        goal.allocate(source.shape())
    # A large size is data, so that one function serves all such shapes.
    size = site.count(byte_size(source.type)) if source.type.is_static else source.byte_size()
    with site.f.when(goal.bytes().address() != source.bytes().address()):
        site.f.copy(goal.bytes(), source.bytes(), size)


def _bundle(unit: Unit, calls: Sequence[Call]) -> Call:
    site = Site(unit, "steps")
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
        arguments: Sequence[Address],
        goals: Sequence[Located | None],
        overwritable: Collection[Value],
    ) -> None:
        self.unit = unit
        self.schedule = schedule
        self.places = dict(zip(schedule.block.params, arguments, strict=True))
        self.overwritable = set(overwritable)
        self.allocated: dict[Value, Located] = {}
        self.goals: dict[Value, Address] = {}
        self.last_step = {
            schedule.home(value)[0]: step
            for step in schedule.steps
            for value in (*step.inputs, *step.outputs)
        }
        for result, goal in zip(schedule.block.results, goals, strict=True):
            home = schedule.home(result)[0]
            self.last_step.pop(home, None)
            is_whole = home is result or home.type.is_static
            if goal and is_whole and _fills(home.type, goal.type):
                self.goals.setdefault(home, goal.place)
        self.finished: dict[Step, list[Value]] = defaultdict(list)
        for value, step in self.last_step.items():
            self.finished[step].append(value)

    def locate(self, value: Value) -> Located:
        home, offset = self.schedule.home(value)
        if size := home.made_by(size_value):
            self.places[home] = self.unit.memory.size(size.attrs["size"])
        elif home not in self.places:
            assert home.constant is not None
            self.places[home] = self.unit.memory.constants.place(home.constant)
        slot, start = self.places[home]
        return Located(Address(slot, start + offset), value.type)

    def call(self, step: Step) -> Call:
        memory = self.unit.memory
        for value in step.outputs:
            if not self._overwrite(step, value):
                if value not in self.goals:
                    self.allocated[value] = memory.allocate(value.type)
                self.places[value] = self.goals.get(value) or self.allocated[value].place
        scratch = memory.allocate(TensorType(DTYPES["uint8"], (step.scratch_bytes,)))
        call = self._emit(step, scratch)
        dead = [
            self.allocated.pop(value) for value in self.finished[step] if value in self.allocated
        ]
        for array in (scratch, *dead):
            memory.release(array)
        return call

    def finish(self) -> list[Located]:
        for array in self.allocated.values():
            self.unit.memory.release(array)
        return [self.locate(result) for result in self.schedule.block.results]

    def _overwrite(self, step: Step, output: Value) -> bool:
        """Give the output the memory of an input that this step is the last to read."""
        if output not in step.overwrites:
            return False
        home = self.schedule.home(step.overwrites[output])[0]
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

    def _emit(self, step: Step, scratch: Located) -> Call:
        values = [*step.inputs, *step.outputs]
        arrays = [self.locate(value) for value in values]

        shortcuts = find_shortcuts(step) if self.unit.has_free_sizes else ()

        def emit(site: Site) -> None:
            site.values = {value: number for number, value in enumerate(values)}
            take_shortcuts(site, step, shortcuts)
            step.emit(site)

        name = type(step).__name__
        key = None if step.key is None else (step.key, shortcuts)
        handler = Rerun(step, arrays, self.unit.memory.sizes)
        return self.unit.function(name, key, emit, handler, [*arrays, scratch])


def _fills(value: TensorType, goal: TensorType) -> bool:
    """Whether memory meant for `goal` is just right for `value`."""
    if value.is_static and goal.is_static:
        return byte_size(value) == byte_size(goal)
    return not value.is_static and not goal.is_static
