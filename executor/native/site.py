"""What a step sees while it emits its code.

Every step is a function of two pointers: its record and the frame. The record is read-only data
that says where the step's values are, and holds any numbers that it asked for. So the code knows
no address, offset or constant, and steps that differ only in those share it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dy2stat.executor.native.llvm import Callee, Function, Module, Numeric, Pointer
from dy2stat.executor.native.memory import Located, Memory
from dy2stat.executor.native.runtime import frame, services
from dy2stat.executor.native.runtime.causes import Cause
from dy2stat.executor.native.runtime.entry import MAIN
from dy2stat.executor.native.runtime.shared_code import link
from dy2stat.executor.native.threads import parallel
from dy2stat.program import ir
from dy2stat.program.sizes import Dim
from dy2stat.program.types import TensorType

Size = Any  # an int, or an int64 Numeric: `count` makes one of a size in a type
Condition = bool | Numeric
Handler = Callable[[int], None]  # Python that native code calls, with the address of the frame
Call = tuple[Callee, list[int]]  # a function and its record

_LARGEST_IN_CODE = 256
_HANDLER, _PLACES = 0, 1  # the start of a record


@dataclass
class Unit:
    """What the steps of one program share."""

    module: Module
    memory: Memory
    threads: int
    has_free_sizes: bool = False
    polls: bool = True  # whether loops look for signals, as only the calling thread may
    handlers: list[Handler] = field(default_factory=list)  # a fault's code is a position here
    causes: set[Cause] = field(default_factory=set)  # of all the faults that may happen
    emitted: dict[Hashable, Call] = field(default_factory=dict)

    def function(
        self,
        name: str,
        key: Hashable,
        emit: Callable[[Site], None],
        handler: Handler,
        arrays: Sequence[Located],
    ) -> Call:
        """The function that `emit` writes, with a record for using it on `arrays`.

        `handler` takes over after a fault. `emit` is not asked again for a `key` it has seen.
        """
        start = [len(self.handlers), *(word for array in arrays for word in array.place)]
        self.handlers.append(handler)
        if key is None or key not in self.emitted:
            site = Site(self, name, start, arrays)
            emit(site)
            self.emitted[key] = site.finish(), site.record[len(start) :]
        callee, numbers = self.emitted[key]
        return callee, start + numbers


class Site:
    """A function under construction, `f`, and its `record`.

    A step's `arrays` are its `values`, and then its scratch memory.
    """

    def __init__(
        self, unit: Unit, name: str, record: Sequence[int] = (), arrays: Sequence[Located] = ()
    ) -> None:
        self.unit = unit
        is_entry = name == MAIN.name and not unit.module.is_standalone
        self.f = unit.module.function(name, MAIN.params, export=is_entry)
        self.record = list(record)
        self.arrays = arrays
        self.values: dict[ir.Value, int] = {}
        self._words, self.frame = self.f.params
        self._has_status = name == MAIN.name
        self._has_flag = False

    def finish(self) -> Callee:
        """The function returns whether it succeeded, unless it always does."""
        if self._has_flag:
            with self.f.when(self.frame[frame.FAULT] != 0, rare=True):
                self.frame[frame.FAULT] = 0
                self.fault(Cause.VALUES)
        return self.f.finish(self.f.const(True, "bool") if self._has_status else None)

    # Data

    def address(self, value: ir.Value) -> Pointer:
        return self.buffer(value).data()

    def buffer(self, value: ir.Value) -> Buffer:
        return self._buffer(self.values[value])

    @contextmanager
    def each_address(self, values: Sequence[ir.Value]) -> Iterator[tuple[Numeric, Pointer]]:
        """A loop over values of one type, whose code is the same however many they are."""
        table = self._words + len(self.record)
        self.record += [self.values[value] for value in values]
        with self.f.loop(self.count(len(values))) as loop:
            place = self._words + (table[loop.index] * 2 + _PLACES)
            yield loop.index, Buffer(self, place[0], place[1], values[0].type).data()

    def located(self, value: ir.Value) -> Located:
        return self.arrays[self.values[value]]

    def buffer_at(self, array: Located) -> Buffer:
        return Buffer(
            self, self.number(array.place.slot), self.number(array.place.offset), array.type
        )

    def scratch(self) -> Pointer:
        return self._buffer(len(self.arrays) - 1).bytes()

    def workspace(self, size: Size) -> Pointer:
        """Scratch memory of a size that the run decides. Call it before any work in parallel."""
        return self._buffer(len(self.arrays) - 1).allocate([size])

    def _buffer(self, number: int) -> Buffer:
        slot, offset = (self._words[_PLACES + 2 * number + word] for word in range(2))
        return Buffer(self, slot, offset, self.arrays[number].type)

    def number(self, number: int) -> Numeric:
        """An int64 that reaches the code as data: from the record, or if free, from the frame."""
        if isinstance(number, Dim):
            return self.frame[self.number(self.unit.memory.sizes.word(number))]
        self.record.append(number)
        word: Numeric = self._words[len(self.record) - 1]
        return word

    def count(self, number: int) -> Size:
        """A small number in the code, where it makes loops exact, and a large one as data."""
        is_small = not isinstance(number, Dim) and abs(number) <= _LARGEST_IN_CODE
        return number if is_small else self.number(number)

    def fixed_or_free(self, size: int) -> Size:
        """A fixed size in the code, however large, and a free one as data."""
        return self.number(size) if isinstance(size, Dim) else size

    def sizes(self, op: ir.Op) -> list[Size]:
        """The op's attr `sizes`, with the run-time entries filled in."""
        return [self.address(n)[0] if isinstance(n, ir.Value) else self.count(n) for n in op.sizes]

    # Calls

    def call(self, callee: Callee, record: Sequence[int], *numbers: Numeric) -> None:
        """Run another function, whose record becomes a part of this one."""
        if (succeeded := self.call_unchecked(callee, record, *numbers)) is not None:
            self._propagate(succeeded)

    def call_unchecked(
        self, callee: Callee, record: Sequence[int], *numbers: Numeric
    ) -> Numeric | None:
        """`call`, which gives whether the function succeeded, unless it always does."""
        succeeded: Numeric | None = self.f.call(
            callee, self._words + len(self.record), self.frame, *numbers
        )
        self.record += record
        return succeeded

    def call_shared(
        self,
        body: Callable[..., None],
        handler: Handler,
        arrays: Sequence[Located],
        *numbers: Numeric,
    ) -> None:
        """Run `body(site, *buffers, *numbers)`, as a function that all arrays like these share."""

        def emit(site: Site) -> None:
            params = [site.f.param(number.type) for number in numbers]
            body(site, *map(site._buffer, range(len(arrays))), *params)

        key = body, *(array.type for array in arrays)
        self.call(
            *self.unit.function(body.__name__.strip("_"), key, emit, handler, arrays), *numbers
        )

    def service(self, service: Callee, *arguments: Numeric | Pointer | int) -> Numeric:
        succeeded: Numeric = self.f.call(link(self.unit.module, service), *arguments)
        return succeeded

    @contextmanager
    def in_parallel(self, parts: int) -> Iterator[Numeric | int]:
        """Inside, `f` is a new function that the pool runs for each part. Yields the part."""
        if parts == 1:
            yield 0
            return
        outer, count = (self.f, self._words, self.frame), self.count(parts)
        self.f = self.unit.module.function("part", ["int64", "int64", *MAIN.params])
        part, _, self._words, self.frame = self.f.params
        yield part
        task = self.f.finish()
        self.f, self._words, self.frame = outer
        if not isinstance(parts, Dim):
            return parallel(self.f, task, outer[1:], count, self.unit.threads)
        is_alone = self.f.branch(count == 1)
        with is_alone.then():
            self.f.call(task, 0, 0, *outer[1:])
        with is_alone.otherwise():
            parallel(self.f, task, outer[1:], count, self.unit.threads)

    def spend_fuel(self, work: int) -> None:
        """Account for one trip of a loop, and stop if a signal's handler raises."""
        self.frame[frame.FUEL] = left = self.frame[frame.FUEL] - self.number(work)
        with self.f.when(left < 0, rare=True):
            self._propagate(self.service(services.POLL, self.frame))

    # Faults

    def fault_flag(self) -> Pointer:
        """Any thread may store 1 here and carry on. The step then faults when it ends."""
        self._has_flag = True
        flag: Pointer = self.frame + frame.FAULT
        return flag

    def flag_lanes(self, wrong: Numeric, _: type[Exception]) -> None:
        """The hook for faults in elementwise code."""
        with self.f.when(wrong.reduce("or"), rare=True):
            self.fault_flag().store(1)

    def fault(self, cause: Cause = Cause.SIZES, details: Sequence[Size] = ()) -> None:
        """Hand over to the handler. A step's handler interprets the step, which may raise."""
        for position, detail in enumerate(details):
            self.frame[frame.DETAILS + position] = detail
        self._has_status = True
        self.unit.causes.add(cause)
        code = self._words[_HANDLER]
        self.f.return_early(self.service(services.CALL_HANDLER, self.frame, code, int(cause)))

    def fault_if(
        self, condition: Condition, cause: Cause = Cause.SIZES, details: Sequence[Size] = ()
    ) -> None:
        for _ in self._seldom(condition):
            self.fault(cause, details)

    def end_if(self, condition: Condition) -> None:
        for _ in self._seldom(condition):
            self._has_status = True
            self.f.return_early(self.f.const(True, "bool"))

    def _seldom(self, condition: Condition) -> Iterator[None]:
        """Yields once, inside the branch, unless the condition is known to be false."""
        if isinstance(condition, Numeric):
            with self.f.when(condition, rare=True):
                yield
        elif condition:
            yield

    def require_equal(self, sizes: Sequence[Size], others: Sequence[Size]) -> None:
        differ = False
        for size, other in zip(sizes, others, strict=True):
            differ |= size != other
        self.fault_if(differ)

    def _propagate(self, succeeded: Numeric) -> None:
        self._has_status = True
        self.f.return_unless(succeeded)


class Buffer:
    """A value's memory, as emitted code finds it."""

    def __init__(self, site: Site, slot: Numeric, offset: Numeric, type: TensorType) -> None:
        self.site = site
        self.slot: Pointer = site.frame + slot
        self.offset = offset
        self.type = type

    def data(self) -> Pointer:
        return self.bytes().cast(self.type.dtype)

    def bytes(self) -> Pointer:
        return self.slot.load_pointer() + self.offset

    def shape(self) -> list[Size]:
        return [
            self.slot[frame.SHAPE + axis] if size is None else self.site.count(size)
            for axis, size in enumerate(self.type.shape)
        ]

    def byte_size(self) -> Size:
        return math.prod(self.shape()) * self.type.dtype.itemsize

    def point_at(self, data: Pointer, shape: Sequence[Size]) -> None:
        """Make a slot that owns no memory stand for another's."""
        self.slot.store(data)
        self.set_shape(shape)

    def set_shape(self, shape: Sequence[Size]) -> None:
        if not self.type.is_static:
            for axis, size in enumerate(shape):
                self.slot[frame.SHAPE + axis] = size

    def allocate(self, shape: Sequence[Size]) -> Pointer:
        """`reserve`. An empty shape ends the function, however long its other sides would loop."""
        self.reserve(shape)
        self.site.end_if(math.prod(shape) == 0)
        return self.data()

    def reserve(self, shape: Sequence[Size]) -> None:
        """Room for `shape`, keeping what was there. Faults if the shape is wrong or too large."""
        site, invalid = self.site, False
        for size, known in zip(shape, self.type.shape, strict=True):
            invalid |= size < 0 if known is None else size != site.count(known)
        site.fault_if(invalid)
        if not self.type.is_static:
            site.fault_if(is_absurd(site.f, shape, self.type.dtype.itemsize), Cause.MEMORY)
            size = math.prod(shape) * self.type.dtype.itemsize
            with site.f.when(self.slot[frame.CAPACITY] <= size, rare=True):
                site.fault_if(~site.service(services.RESERVE, self.slot, size), Cause.MEMORY)
            self.set_shape(shape)


def is_absurd(f: Function, shape: Sequence[Size], itemsize: int) -> Numeric:
    """Whether no memory holds the shape, counted in floats. An empty side counts as 1."""
    size = f.const(itemsize, "float64")
    for side in shape:
        size *= f.maximum(f.const(1), side).cast("float64")
    return size > frame.LARGEST_BYTES
