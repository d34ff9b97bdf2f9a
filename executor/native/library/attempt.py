"""The function that runs one plan on the inputs in a context, as Python's entry does on arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from dy2stat.executor.native.library import context
from dy2stat.executor.native.library.context import ContextLayout, Status
from dy2stat.executor.native.library.faults import NO_MEMORY, place_of
from dy2stat.executor.native.library.inputs import fail_if
from dy2stat.executor.native.llvm import Callee, Function, Numeric, Pointer, pointer
from dy2stat.executor.native.program_code import Translation, largest_result
from dy2stat.executor.native.runtime import frame, sizes
from dy2stat.executor.native.runtime.services import RESERVE
from dy2stat.executor.native.runtime.shared_code import Boundary
from dy2stat.executor.native.site import is_absurd

DECLINED = -1  # in place of a `Status`, where the sizes fail one of the plan's guards


class SharedWords(NamedTuple):
    """Where a context has what all its plans use. The ranges are of arrays, the rest buffers."""

    inputs: range
    outputs: range
    results: Sequence[int]
    arena: int


def define_attempt(code: Translation, layout: ContextLayout, shared: SharedWords) -> Callee:
    """Defines `attempt(context, constants, is_lenient)`, which returns a `Status`."""
    memory = code.unit.memory
    f = code.unit.module.function("attempt", [pointer("int64"), pointer(), "int64"])
    owner, constants, lenient = f.params
    words = owner + layout.frame(memory.frame_words, memory.growing_slots)
    words[frame.CONSTANTS], words[frame.SELF], words[frame.HOST] = constants, words, owner
    words[frame.LENIENT], words[frame.FAULT] = lenient, 0
    inputs, outputs = code.ports[: len(shared.inputs)], code.ports[len(shared.inputs) :]
    for port, array in zip(inputs, shared.inputs):
        _bind_input(port, owner + array, words)

    def require_memory(is_there: Numeric) -> None:
        place = place_of(largest_result(code.program)[1])
        fail_if(f, owner, ~is_there, Status.MEMORY, NO_MEMORY + place)

    def reserve(buffer: int, size: Numeric | int) -> Numeric:
        require_memory(f.call(RESERVE, owner + buffer, size + frame.ALIGNMENT))
        return (owner[buffer] + (frame.ALIGNMENT - 1)) & -frame.ALIGNMENT

    if code.tables is not None:
        words[frame.TABLES] = f.data(code.tables)
        with f.when(~f.call(sizes.EVALUATE, words, sizes.GUARDS)):
            f.return_early(f.const(DECLINED, "int32"))
        require_memory(f.call(sizes.EVALUATE, words, sizes.ENTRY))
    words[frame.ARENA] = reserve(shared.arena, min(memory.arena_bytes, 2**62))
    for port, buffer in zip(outputs, shared.results):
        if port.shape is not None:
            shape = _shape(f, port, words)
            require_memory(~is_absurd(f, shape, port.type.dtype.itemsize))
            words[port.slot] = reserve(buffer, _byte_size(f, port, shape))

    owner[context.PRINTS_MET] = 0
    with f.when(~f.call(code.main, f.data(code.record), words), rare=True):
        f.return_early(owner[context.STATUS].cast("int32"))
    for port, array in zip(outputs, shared.outputs):
        _describe_output(f, port, owner + array, words)
    return f.finish(f.const(Status.OK, "int32"))


def _bind_input(port: Boundary, array: Pointer, words: Pointer) -> None:
    words[port.slot] = array[context.DATA]
    for axis, word in enumerate(_size_words(port)):
        if word < 0:
            words[~word] = array[context.SHAPE + axis]


def _describe_output(f: Function, port: Boundary, array: Pointer, words: Pointer) -> None:
    shape = _shape(f, port, words)
    array[context.DATA], array[context.RANK] = words[port.slot], len(shape)
    array[context.BYTES] = _byte_size(f, port, shape)
    for axis, size in enumerate(shape):
        array[context.SHAPE + axis] = size


def _size_words(port: Boundary) -> Sequence[int]:
    """For each axis, its size, or the complement of that size's position in the frame."""
    if port.shape is not None:
        return port.shape
    return [~(port.slot + frame.SHAPE + axis) for axis in range(port.type.ndim)]


def _shape(f: Function, port: Boundary, words: Pointer) -> list[Numeric]:
    return [words[~word] if word < 0 else f.const(word) for word in _size_words(port)]


def _byte_size(f: Function, port: Boundary, shape: Sequence[Numeric]) -> Numeric:
    return math.prod(shape, start=f.const(port.type.dtype.itemsize))
