"""Decides, before a program runs, where each of its values will be."""

import bisect
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.rounding import round_up
from dy2stat.executor.native.runtime import frame
from dy2stat.program.types import Array, TensorType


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
    return math.prod(size or 1 for size in type.shape) * type.dtype.itemsize


def aligned(size: int, alignment: int = frame.ALIGNMENT) -> int:
    return round_up(size, alignment)


class Memory:
    """The layout of the frame, of the arena and of the constants.

    A value of known shape gets a piece of the arena. Any other gets a buffer that grows.
    """

    def __init__(self, held_objects: int) -> None:
        self.frame_words = frame.HEADER_WORDS + held_objects
        self.arena_bytes = 0
        self.growing_slots: list[int] = []
        self._holes: list[tuple[int, int]] = []  # start and end, in order
        self._idle_slots: dict[int, list[Address]] = defaultdict(list)
        self._constants: dict[int, tuple[int, Array]] = {}
        self._constant_bytes = 0

    def slot(self, type: TensorType) -> Located:
        """Words of the frame that can point at a value of `type`, and own no memory."""
        place = Address(self.frame_words)
        self.frame_words += 1 if type.is_static else frame.SHAPE + type.ndim
        return Located(place, type)

    def allocate(self, type: TensorType) -> Located:
        if type.is_static:
            return Located(self._allocate_bytes(byte_size(type)), type)
        if idle := self._idle_slots[type.ndim]:
            return Located(idle.pop(), type)
        growing = self.slot(type)
        self.growing_slots.append(growing.place.slot)
        return growing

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

    def release(self, allocated: Located) -> None:
        place, type = allocated
        if not type.is_static:
            self._idle_slots[type.ndim].append(place)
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

    def constant(self, array: Array) -> Address:
        if id(array) not in self._constants:
            is_large = array.nbytes >= frame.ALIGNMENT
            start = aligned(self._constant_bytes, frame.ALIGNMENT if is_large else 8)
            self._constants[id(array)] = start, array
            self._constant_bytes = start + array.nbytes
        return Address(frame.CONSTANTS, self._constants[id(array)][0])

    def constants(self) -> Array:
        """All the constants, each at its place."""
        padded = np.zeros(self._constant_bytes + frame.ALIGNMENT, np.uint8)
        pool = padded[-padded.ctypes.data % frame.ALIGNMENT :]
        for start, array in self._constants.values():
            pool[start : start + array.nbytes].view(array.dtype)[:] = array.reshape(-1)
        return pool
