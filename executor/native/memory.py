"""Decides, before a program runs, where each of its values will be."""

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.rounding import round_up
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.sizes import Opcode
from dy2stat.executor.native.size_table import SizeTables
from dy2stat.program.sizes import Dim, greatest, typical
from dy2stat.program.types import INT64, Array, TensorType


class Address(NamedTuple):
    """`offset` bytes past the address that word `slot` of the frame holds."""

    slot: int
    offset: int = 0


class Located(NamedTuple):
    place: Address
    type: TensorType


def byte_size(type: TensorType) -> int:
    """The bytes that a value takes, if each unknown dimension is 1."""
    return math.prod(size for size in type.shape if size is not None) * type.dtype.itemsize


def nominal_bytes(type: TensorType) -> int:
    """The bytes if each empty side were 1 too. No stride of the value is larger."""
    return math.prod(typical(size or 1) for size in type.shape) * type.dtype.itemsize


def aligned(size: int, alignment: int = frame.ALIGNMENT) -> int:
    return round_up(size, alignment)


@dataclass(eq=False)
class _Room:
    """Memory for values of free sizes, one at a time. Each call makes it as large as they are."""

    slot: int
    table: int
    byte_sizes: dict[int, None]


class Constants:
    """Read-only arrays in one block, which several plans may share."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[int, Array]] = {}
        self._bytes = 0

    def place(self, array: Array) -> Address:
        if id(array) not in self._arrays:
            is_large = array.nbytes >= frame.ALIGNMENT
            start = aligned(self._bytes, frame.ALIGNMENT if is_large else 8)
            self._arrays[id(array)] = start, array
            self._bytes = start + array.nbytes
        return Address(frame.CONSTANTS, self._arrays[id(array)][0])

    def block(self) -> Array:
        """All the arrays, each at its place."""
        padded = np.zeros(self._bytes + 2 * frame.ALIGNMENT, np.uint8)
        block = padded[-padded.ctypes.data % frame.ALIGNMENT :][: self._bytes + frame.ALIGNMENT]
        for start, array in self._arrays.values():
            block[start : start + array.nbytes].view(array.dtype)[:] = array.reshape(-1)
        return block


class Memory:
    """The layout of the frame and of the arena.

    A value of fixed shape gets a piece of the arena, and one of free sizes a room, which is laid
    out when those become known. Any other gets a buffer that grows.
    """

    def __init__(self, held_objects: int, constants: Constants | None = None) -> None:
        self.frame_words = frame.HEADER_WORDS + held_objects
        self.arena_bytes = 0
        self.growing_slots: list[int] = []
        self._holes: list[tuple[int, int]] = []  # start and end, in order
        self._idle_slots: dict[int, list[Address]] = defaultdict(list)
        self.constants = constants or Constants()
        self.sizes = SizeTables(self._new_word)
        self._rooms: dict[int, _Room] = {}
        self._idle_rooms: list[_Room] = []

    def _new_word(self) -> int:
        self.frame_words += 1
        return self.frame_words - 1

    def slot(self, type: TensorType) -> Located:
        """Words of the frame that can point at a value of `type`, and own no memory."""
        place = Address(self.frame_words)
        self.frame_words += 1 if type.is_static else frame.SHAPE + type.ndim
        return Located(place, type)

    def allocate(self, type: TensorType) -> Located:
        if type.is_static:
            size = byte_size(type)
            is_free = isinstance(size, Dim)
            return Located(
                self._allocate_room(size) if is_free else self._allocate_bytes(size), type
            )
        if idle := self._idle_slots[type.ndim]:
            return Located(idle.pop(), type)
        growing = self.slot(type)
        self.growing_slots.append(growing.place.slot)
        return growing

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What is allocated inside shares no memory, and no cache line, with anything else."""
        idle = self._holes, self._idle_slots, self._idle_rooms
        self._holes, self._idle_slots, self._idle_rooms = [], defaultdict(list), []
        self.frame_words += frame.ALIGNMENT // 4
        yield
        self._holes, self._idle_slots, self._idle_rooms = idle

    def _allocate_bytes(self, size: int) -> Address:
        """The first hole that fits, so that the memory in use stays together in cache."""
        size, holes = aligned(max(size, 1)), self._holes
        index = next((i for i, (start, end) in enumerate(holes) if end - start >= size), None)
        if index is not None:
            start, end = holes[index]
            holes[index : index + 1] = [(start + size, end)] if start + size < end else []
        else:
            at_top = holes and holes[-1][1] == self.arena_bytes
            start = holes.pop()[0] if at_top else self.arena_bytes
            self.arena_bytes = start + size
        return Address(frame.ARENA, start)

    def _allocate_room(self, size: int) -> Address:
        """The latest idle room that has held this size, or else one within a factor of two."""
        table, wanted = self.sizes.table_of(size), typical(size)
        idle = [room for room in reversed(self._idle_rooms) if room.table == table]
        same = (room for room in idle if size in room.byte_sizes)
        near = (r for r in idle if wanted <= 2 * max(map(typical, r.byte_sizes)) <= 4 * wanted)
        if room := next(same, None) or next(near, None):
            self._idle_rooms.remove(room)
        else:
            room = _Room(self._new_word(), table, {})
            self._rooms[room.slot] = room
        room.byte_sizes[size] = None
        return Address(room.slot)

    def typical_room_bytes(self) -> int:
        return sum(max(map(typical, room.byte_sizes)) for room in self._rooms.values())

    def size_tables(self, guards: Mapping[int, bool]) -> Array | None:
        """Finish the tables. The rooms of each lie end to end, in one block."""
        by_table: dict[int, list[_Room]] = defaultdict(list)
        for room in self._rooms.values():
            by_table[room.table].append(room)
        kept = iter(frame.KEPT_SLOTS)
        for table, rooms in sorted(by_table.items()):
            if (block := next(kept, None)) is None:
                block = self.slot(TensorType(INT64, (None,))).place.slot
                self.growing_slots.append(block)
            self._lay_out(table, rooms, block)
        return self.sizes.finish(guards)

    def _lay_out(self, table: int, rooms: list[_Room], block: int) -> None:
        emit, word = self.sizes.emit, self.sizes.word
        total, lengths = word(frame.ALIGNMENT), []
        for room in rooms:
            largest = functools.reduce(greatest, room.byte_sizes)
            lengths.append(emit(table, Opcode.ALIGN, word(largest)))
            total = emit(table, Opcode.ADD, total, lengths[-1])
        emit(table, Opcode.RESERVE, total, goal=block)
        emit(table, Opcode.ALIGN, block, goal=rooms[0].slot)
        for before, length, room in zip(rooms, lengths, rooms[1:]):
            emit(table, Opcode.ADD, before.slot, length, goal=room.slot)

    def size(self, size: int) -> Address:
        """Where a free size is, as an int64 scalar."""
        return Address(frame.SELF, 8 * self.sizes.word(size))

    def release(self, allocated: Located) -> None:
        place, type = allocated
        if not type.is_static:
            self._idle_slots[type.ndim].append(place)
            return
        if place.slot in self._rooms:
            self._idle_rooms.append(self._rooms[place.slot])
            return
        start, holes = place.offset, self._holes
        end = start + aligned(max(byte_size(type), 1))
        index = bisect.bisect(holes, (start, end))
        if index < len(holes) and holes[index][0] == end:
            end = holes.pop(index)[1]
        if index and holes[index - 1][1] == start:
            index -= 1
            start = holes.pop(index)[0]
        holes.insert(index, (start, end))
