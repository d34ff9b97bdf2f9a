"""A whole program as one LLVM function, for Python's entry and a C library's alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from dy2stat.executor.native.codegen import deliver, emit_block
from dy2stat.executor.native.fallback import OutOfMemory
from dy2stat.executor.native.llvm import Module
from dy2stat.executor.native.memory import Constants, Located, Memory, nominal_bytes
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.entry import MAIN
from dy2stat.executor.native.runtime.shared_code import Boundary
from dy2stat.executor.native.schedule import schedule
from dy2stat.executor.native.site import Handler, Site, Unit
from dy2stat.executor.native.step import Schedule
from dy2stat.program.ir import Block, Program
from dy2stat.program.location import UNKNOWN, Location, locate
from dy2stat.program.simplify.specialise import FreeSizes
from dy2stat.program.sizes import Dim
from dy2stat.program.types import Array, TensorType


@dataclass
class Image:
    """Where code and data go. The plans of a C library all go into one.

    `weights` are the values of the program's last inputs, which are then no ports.
    """

    module: Module = field(default_factory=Module)
    weights: Sequence[Array] = ()
    constants: Constants = field(default_factory=Constants)
    handlers: list[Handler] = field(default_factory=list)


class Translation:
    """A program as LLVM text for the current target, and the data that goes with it."""

    def __init__(
        self,
        program: Program,
        threads: int,
        free: FreeSizes | None = None,
        image: Image | None = None,
        scheduler: Callable[[Block, int], Schedule] = schedule,
    ) -> None:
        size, location = largest_result(program)
        if size > frame.LARGEST_BYTES:
            raise locate(MemoryError(f"there is not enough memory for {size:,} bytes"), location)
        self.program, image = program, image or Image()
        given = program.inputs[: len(program.inputs) - len(image.weights)]
        memory = Memory(len(given) + len(program.outputs), image.constants)
        has_free_sizes = any(op.free_sizes for op in program.body.walk())
        polls = not image.module.is_standalone
        self.unit = Unit(image.module, memory, threads, has_free_sizes, polls, image.handlers)
        self.schedule = scheduler(program.body, threads)
        types = free.types[: len(given)] if free else [value.type for value in given]
        inputs = [memory.slot(type) for type in types]
        goals = [
            memory.slot(type) if type.is_static else memory.allocate(type)
            for type in (_as_known_at_entry(value.type) for value in program.outputs)
        ]
        names = [value.name or str(position) for position, value in enumerate(given)]
        self.ports = [
            _boundary(name, array, memory)
            for name, array in zip([*names, *[""] * len(goals)], [*inputs, *goals])
        ]
        places = [*(array.place for array in inputs), *map(image.constants.place, image.weights)]
        site = Site(self.unit, MAIN.name)
        for goal, result in zip(goals, emit_block(site, self.schedule, places, goals)):
            deliver(site, goal, result, OutOfMemory(location))
        self.main = site.finish()
        self.record = np.array(site.record, np.int64)
        self.tables = memory.size_tables(free.scope.guards if free else {})


def _as_known_at_entry(type: TensorType) -> TensorType:
    is_late = [isinstance(size, Dim) and not size.is_known_at_entry for size in type.shape]
    return TensorType(
        type.dtype, tuple(None if late else n for late, n in zip(is_late, type.shape))
    )


def _boundary(name: str, array: Located, memory: Memory) -> Boundary:
    dtype, shape = array.type
    words = [~memory.sizes.word(size) if isinstance(size, Dim) else size or 0 for size in shape]
    declared = TensorType(dtype, tuple(None if isinstance(size, Dim) else size for size in shape))
    return Boundary(name, array.place.slot, declared, words if array.type.is_static else None)


def largest_result(program: Program) -> tuple[int, Location]:
    """The bytes of the largest value that any op makes, and that op's line."""
    sizes = [
        (nominal_bytes(value.type), op.location)
        for op in program.body.walk()
        for value in op.results
    ]
    return max(sizes, default=(0, UNKNOWN))
