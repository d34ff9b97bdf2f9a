"""Checks the arrays that a C program passes, and copies those that a plan cannot read in place."""

import math
from collections.abc import Sequence

from dy2stat.executor.native.library import context
from dy2stat.executor.native.library.context import ContextLayout, Status
from dy2stat.executor.native.library.faults import NO_MEMORY
from dy2stat.executor.native.library.interface import Port
from dy2stat.executor.native.library.text import Writer
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.runtime.services import RESERVE
from dy2stat.executor.native.site import is_absurd


def fail_if(
    f: Function, words: Pointer, wrong: Numeric, status: Status, *message: str | Numeric
) -> None:
    """Return `status` from `f`, with this message in the context at `words`."""
    with f.when(wrong, rare=True):
        Writer(f, words).write(*message)
        f.return_early(f.const(status, "int32"))


def check_inputs(f: Function, words: Pointer, ports: Sequence[Port], arrays: range) -> None:
    named: dict[str, tuple[Numeric, str]] = {}
    for port, start in zip(ports, arrays):
        array, label = words + start, f"input `{port.name}`"
        shape = _check_type(f, words, port, array, label)
        array[context.BYTES] = size = f.const(port.type.dtype.itemsize) * math.prod(shape)
        is_null = (array[context.DATA] == 0) & (size > 0)
        fail_if(f, words, is_null, Status.INPUT, f"the data of {label} is NULL")
        for axis, (name, size) in enumerate(zip(port.size_names, shape)):
            here = f" on axis {axis} of {label}"
            if name in named:
                first, there = named[name]
                message = f"the size `{name}` is ", first, f"{there}, but ", size, here
                fail_if(f, words, size != first, Status.INPUT, *message)
            elif name:
                named[name] = size, here


def _check_type(
    f: Function, words: Pointer, port: Port, array: Pointer, label: str
) -> list[Numeric]:
    rank, (dtype, wanted) = array[context.RANK], port.type
    expected = f"{label} must be {port}"
    fail_if(f, words, rank != len(wanted), Status.INPUT, f"{expected}, but its rank is ", rank)
    shape = [array[context.SHAPE + axis] for axis in range(len(wanted))]
    shown = [piece for size in shape for piece in (", ", size)][1:]
    misfits = f.const(False, "bool")
    for size, known in zip(shape, wanted):
        misfits |= size < 0 if known is None else size != known
    fail_if(f, words, misfits, Status.INPUT, f"{expected}, but its shape is [", *shown, "]")
    if None in wanted:
        message = f"{NO_MEMORY} for {label} of shape [", *shown, "]"
        fail_if(f, words, is_absurd(f, shape, dtype.itemsize), Status.MEMORY, *message)
    return shape


def stage_inputs(
    f: Function,
    words: Pointer,
    layout: ContextLayout,
    inputs: dict[int, Port],
    outputs: Sequence[Port],
    output_arrays: range,
) -> None:
    """Copy the inputs that are unaligned, or lie in the last outputs, which this run overwrites.

    `inputs` go by where the context has their arrays.
    """
    for start, port in inputs.items():
        array, buffer, dtype = words + start, words + layout.buffer(), port.type.dtype
        data, size = array[context.DATA], array[context.BYTES]
        is_unaligned = (data & dtype.alignment - 1) != 0
        first, stop, step = output_arrays.start, output_arrays.stop, output_arrays.step
        with f.loop(stop, first, step, carry=[is_unaligned]) as each:
            low, length = words[each.index + context.DATA], words[each.index + context.BYTES]
            each.next(each.carried[0] | (data < low + length) & (low < data + size))
        # Room is made in advance, so that the first run on an output allocates no more than others.
        may_be_output = any((x.type.dtype, x.type.ndim) == (dtype, port.type.ndim) for x in outputs)
        with f.when(each.results[0] | may_be_output):
            is_refused = ~f.call(RESERVE, buffer, size)
            fail_if(f, words, is_refused, Status.MEMORY, f"{NO_MEMORY} for input `{port.name}`")
        with f.when(each.results[0]):
            f.copy(buffer.load_pointer(), data.to_pointer(), size)
            array[context.DATA] = buffer[0]
