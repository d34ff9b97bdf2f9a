"""A program as one native function."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from dy2stat.executor.forking import compiler_lock
from dy2stat.executor.native.fallback import Interpreted
from dy2stat.executor.native.llvm import compile_module
from dy2stat.executor.native.memory import aligned
from dy2stat.executor.native.program_code import Translation, largest_result
from dy2stat.executor.native.region_steps import LoopStep, estimate_work
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.entry import MAIN, PlanWord
from dy2stat.executor.native.runtime.shared_code import Binding
from dy2stat.executor.native.side_by_side import SideBySide
from dy2stat.executor.native.step import Schedule, Step
from dy2stat.executor.native.thread_count import thread_limit
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Program
from dy2stat.program.location import locate
from dy2stat.program.loops.driver import optimise_loops
from dy2stat.program.loops.editing import most_trips
from dy2stat.program.simplify.specialise import FreeSizes
from dy2stat.program.types import Array


class NativeRunner:
    """Runs a simplified program, which it may change. No input has a size that is unknown.

    With free sizes, a call returns None if they fail one of the plan's guards.
    """

    def __init__(self, program: Program, free: FreeSizes | None = None) -> None:
        self.program, self.free = program, free
        self._checkpoints = optimise_loops(program)
        self._compiled = _Compiled(program, thread_limit.value, free)

    def __call__(self, *inputs: Array) -> list[Array] | None:
        compiled = self._compiled
        if compiled.threads != thread_limit.value:
            with compiler_lock:
                compiled = self._compiled = _Compiled(self.program, thread_limit.value, self.free)
        try:
            return compiled.call(*inputs)
        except MemoryError as error:
            locate(error, largest_result(self.program)[1])
            raise

    def accepts(self, inputs: Sequence[Array]) -> bool:
        return self.free is None or self.free.accepts(inputs)

    def explain(self) -> str:
        compiled, ops = self._compiled, sum(1 for _ in self.program.body.walk())
        steps = list(compiled.schedule.walk())
        interpreted = sum(
            isinstance(step, Interpreted) for step in _without_raising(compiled.schedule)
        )
        return "\n".join(
            [
                f"{ops} ops in {len(steps)} steps of native code for {compiled.target}, "
                f"{interpreted or 'none'} interpreted, on up to {compiled.threads} threads",
                f"scratch memory: {compiled.scratch_bytes:,} bytes",
                *_peak_memory(compiled),
                *self._checkpoints,
                f"compile time: {compiled.seconds:.3f} s",
                *(self.free.describe() if self.free else ()),
                *_outline(compiled.schedule, "  "),
            ]
        )


class _Compiled(Binding):
    def __init__(self, program: Program, threads: int, free: FreeSizes | None) -> None:
        started = time.perf_counter()
        translation = Translation(program, threads, free)
        unit, memory = translation.unit, translation.unit.memory
        code = compile_module(unit.module, threads)
        settings = {
            PlanWord.MAIN: code.address(MAIN.name),
            PlanWord.RECORD: translation.record,
            PlanWord.CONSTANTS: memory.constants.block(),
            PlanWord.FRAME_BYTES: aligned(8 * memory.frame_words),
            PlanWord.ARENA_BYTES: min(memory.arena_bytes, 2**62),
            PlanWord.KEEPS_GIL: free is None
            and not any(op.regions for op in program.body.walk())
            and estimate_work(program.body) < frame.FULL_TANK,
            PlanWord.INPUTS: len(program.inputs),
            PlanWord.OUTPUTS: len(program.outputs),
            PlanWord.GROWING_SLOTS: np.array(memory.growing_slots, np.int64),
            PlanWord.GROWING_COUNT: len(memory.growing_slots),
            PlanWord.TABLES: 0 if translation.tables is None else translation.tables,
            PlanWord.HANDLERS: unit.handlers,
        }
        super().__init__(settings, translation.ports, keep=code)
        self.threads = threads
        self.target = unit.module.target.name
        self.schedule = translation.schedule
        self.scratch_bytes = memory.arena_bytes + memory.typical_room_bytes()
        self.seconds = time.perf_counter() - started


def _peak_memory(compiled: _Compiled) -> Iterator[str]:
    """A line on scratch memory and tapes together, if there is a loop."""
    loops = [step for step in compiled.schedule.walk() if isinstance(step, LoopStep)]
    bounded, per_trip = compiled.scratch_bytes, 0
    for loop in loops:
        trips, size = most_trips(loop.op), loop.growth_per_trip()
        bounded += (trips or 0) * size
        per_trip += size if trips is None else 0
    if loops:
        more = f", and {per_trip:,} a trip where data decides the trips" if per_trip else ""
        yield f"peak memory: {bounded:,} bytes{more}, beside the inputs and results"


def _always_raises(schedule: Schedule) -> bool:
    return any(op.primitive is prim.raise_ and op.operands[0].constant for op in schedule.block.ops)


def _without_raising(schedule: Schedule) -> Iterator[Step]:
    """The steps that a call can run and still return."""
    for step in schedule.steps:
        yield step
        for region in step.regions:
            if not _always_raises(region):
                yield from _without_raising(region)


def _outline(schedule: Schedule, indent: str) -> Iterator[str]:
    """A line for each kind of step, in order of first appearance."""
    counts = Counter(step if step.regions else step.describe() for step in schedule.steps)
    for entry, count in counts.items():
        if isinstance(entry, str):
            yield indent + entry + (f" ({count} times)" if count > 1 else "")
        else:
            yield indent + entry.describe()
            for region in entry.regions[: 1 if isinstance(entry, SideBySide) else None]:
                if _always_raises(region):
                    yield f"{indent}  a path that raises"
                else:
                    yield from _outline(region, indent + "  ")
