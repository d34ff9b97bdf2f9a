"""The one builtin function through which Python calls every compiled program.

Its `self` is a plan: an int64 array that describes the program. It checks the arguments, makes
the results and lends the program a workspace, which holds the frame and the arena. All programs
share one spare workspace, and a call that finds it taken allocates its own.

The call returns None, having run nothing, if the free sizes of its arguments fail a guard.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from dy2stat.executor.native.llvm import Callee, Function, Module, Numeric, Pointer, pointer, vector
from dy2stat.executor.native.runtime import cpython, frame, sizes
from dy2stat.executor.native.runtime.cpython import call_c, field

MAIN = Callee("main", (pointer("int64"), pointer("int64")), vector("bool"))
_MOST_AXES = 64  # numpy refuses more


class PlanWord(IntEnum):
    """The words of a plan. The ports of the inputs and of the outputs follow."""

    METHOD_NAME, METHOD_CODE, METHOD_FLAGS, METHOD_DOC = range(4)  # a PyMethodDef
    MAIN, RECORD, CONSTANTS, FRAME_BYTES, ARENA_BYTES, KEEPS_GIL = range(4, 10)
    INPUTS, OUTPUTS, GROWING_SLOTS, GROWING_COUNT, TABLES, HANDLERS = range(10, 16)


class PortWord(IntEnum):
    """The words about one input or output. SHAPE is 0 for a shape known only in the slot.

    A free size in SHAPE is the complement of its position in the frame.
    """

    SLOT, DTYPE, NDIM, SHAPE, CONFORM, ITEM_BYTES = range(6)


def define_entry(module: Module, spare: int) -> None:
    """Export `call`, and `trim`, which frees the workspace that the word at `spare` points to."""
    f = module.function("call", ["int64", pointer("int64"), "int64"], export=True)
    owner, arguments, count = f.params
    plan = field(owner, cpython.ARRAY_DATA).to_pointer("int64")
    with f.when(count != plan[PlanWord.INPUTS], rare=True):
        call_c(f, "PyErr_BadArgument", returns="int32")
        f.return_early(f.const(0))
    workspace = _take_workspace(f, spare, plan)
    words = workspace.to_pointer("int64") + frame.LEADING_WORDS
    f.zero(words.cast("uint8"), plan[PlanWord.FRAME_BYTES])
    words[frame.ARENA] = words.address() + plan[PlanWord.FRAME_BYTES]
    words[frame.CONSTANTS] = plan[PlanWord.CONSTANTS]
    words[frame.FUEL] = frame.FULL_TANK
    words[frame.TABLES] = plan[PlanWord.TABLES]
    words[frame.SELF] = words.address()
    words[frame.HOST] = plan[PlanWord.HANDLERS]
    results = f.call(_define_run(module), plan, words, arguments)
    _clear_frame(f, plan, words)
    _free_workspace(f, _exchange(f, spare, workspace))
    f.finish(results)

    trim = module.function("trim", [], export=True)
    _free_workspace(trim, _exchange(trim, spare, trim.const(0)))
    trim.finish()


def _exchange(f: Function, address: int, new: Numeric) -> Numeric:
    return new.derive(f"atomicrmw xchg {f.const(address).to_pointer()}, {new} acq_rel", new.type)


def _free_workspace(f: Function, workspace: Numeric) -> None:
    with f.when(workspace != 0, rare=True):
        words, slots = workspace.to_pointer("int64") + frame.LEADING_WORDS, frame.KEPT_SLOTS
        with f.loop(slots.stop, slots.start, slots.step) as slot:
            call_c(f, "free", words[slot.index], returns=None)
        call_c(f, "free", workspace, returns=None)


def _take_workspace(f: Function, spare: int, plan: Pointer) -> Numeric:
    """A workspace starts with its size in bytes. The frame follows its leading words."""
    size = 8 * frame.LEADING_WORDS + plan[PlanWord.FRAME_BYTES] + plan[PlanWord.ARENA_BYTES]
    taken = _exchange(f, spare, f.const(0))
    with f.when(taken != 0, default=[f.const(0)]) as measured:
        measured.give(field(taken, 0))
    with f.when(measured.results[0] < size, default=[taken], rare=True) as replaced:
        _free_workspace(f, taken)
        fresh = call_c(f, "aligned_alloc", f.const(frame.ALIGNMENT), size)
        with f.when(fresh == 0):
            f.return_early(call_c(f, "PyErr_NoMemory"))
        f.zero(fresh.to_pointer("int64"), frame.LEADING_WORDS)
        fresh.to_pointer("int64").store(size)
        replaced.give(fresh)
    workspace: Numeric = replaced.results[0]
    return workspace


def _clear_frame(f: Function, plan: Pointer, words: Pointer) -> None:
    with f.loop(plan[PlanWord.INPUTS] + plan[PlanWord.OUTPUTS]) as each:
        held = words[frame.HEADER_WORDS + each.index]
        with f.when(held != 0):
            call_c(f, "Py_DecRef", held, returns=None)
    slots = plan[PlanWord.GROWING_SLOTS].to_pointer("int64")
    with f.loop(plan[PlanWord.GROWING_COUNT]) as each:
        call_c(f, "free", words[slots[each.index]], returns=None)


def _define_run(module: Module) -> Callee:
    """Returns the list of results, or 0 with the exception set."""
    f = module.function("run", [pointer("int64")] * 3)
    plan, words, arguments = f.params
    inputs, outputs = plan[PlanWord.INPUTS], plan[PlanWord.OUTPUTS]
    with _each_port(f, plan, words, f.const(0), inputs) as (position, port, held):
        array = _conformed(f, port, arguments[position], held)
        words[port[PortWord.SLOT]] = field(array, cpython.ARRAY_DATA)
        _note_free_sizes(f, port, array, words)
    with f.when(plan[PlanWord.TABLES] != 0):
        with f.when(~f.call(sizes.EVALUATE, words, sizes.GUARDS)):
            call_c(f, "Py_IncRef", f.const(id(None)), returns=None)
            f.return_early(f.const(id(None)))
        with f.when(~f.call(sizes.EVALUATE, words, sizes.ENTRY), rare=True):
            f.return_early(call_c(f, "PyErr_NoMemory"))
    with _each_port(f, plan, words, inputs, outputs) as (_, port, held):
        is_sized = port[PortWord.SHAPE] != 0
        with f.when(is_sized):
            words[port[PortWord.SLOT]] = _new_result(f, port, _result_shape(f, port, words), held)
    _run_main(f, plan, words)
    with _each_port(f, plan, words, inputs, outputs) as (_, port, held):
        is_pending = held[0] == 0
        with f.when(is_pending, rare=True):
            _copy_result(f, port, words + port[PortWord.SLOT], held)
    results = call_c(f, "PyList_New", outputs)
    _return_if(f, results == 0)
    with _each_port(f, plan, words, inputs, outputs) as (position, _, held):
        call_c(f, "PyList_SetItem", results, position, held[0], returns="int32")
        held[0] = 0
    return f.finish(results)


@contextmanager
def _each_port(
    f: Function, plan: Pointer, words: Pointer, first: Numeric, count: Numeric
) -> Iterator[tuple[Numeric, Pointer, Pointer]]:
    """Yields the position, the port, and the word of the frame that may hold an array for it."""
    with f.loop(count) as each:
        index = first + each.index
        port = plan + (len(PlanWord) + index * len(PortWord))
        yield each.index, port, words + (frame.HEADER_WORDS + index)


def _conformed(f: Function, port: Pointer, argument: Numeric, held: Pointer) -> Numeric:
    """The argument if the program can read it as it is, and else what Python makes of it."""
    no = f.const(False, "bool")
    with f.when(field(argument, cpython.OBJECT_TYPE) == id(np.ndarray), default=[no]) as checked:
        flags = field(argument, cpython.ARRAY_FLAGS, "int32") & cpython.CONTIGUOUS_AND_ALIGNED
        fits = flags == cpython.CONTIGUOUS_AND_ALIGNED
        fits &= field(argument, cpython.ARRAY_DTYPE) == port[PortWord.DTYPE]
        fits &= field(argument, cpython.ARRAY_NDIM, "int32") == port[PortWord.NDIM]
        shape = field(argument, cpython.ARRAY_SHAPE)
        with f.loop(f.select(fits, port[PortWord.NDIM], 0), carry=[fits]) as axis:
            given, wanted = (
                x.to_pointer("int64")[axis.index] for x in (shape, port[PortWord.SHAPE])
            )
            axis.next(axis.carried[0] & ((given == wanted) | (wanted < 0)))
        checked.give(axis.results[0])
    with f.when(~checked.results[0], default=[argument], rare=True) as conformed:
        held[0] = array = cpython.call_object(f, port[PortWord.CONFORM], argument)
        _return_if(f, array == 0)
        conformed.give(array)
    result: Numeric = conformed.results[0]
    return result


def _note_free_sizes(f: Function, port: Pointer, array: Numeric, words: Pointer) -> None:
    given, wanted = (
        shape.to_pointer("int64")
        for shape in (field(array, cpython.ARRAY_SHAPE), port[PortWord.SHAPE])
    )
    with f.loop(port[PortWord.NDIM]) as axis, f.when(wanted[axis.index] < 0):
        words[~wanted[axis.index]] = given[axis.index]


def _result_shape(f: Function, port: Pointer, words: Pointer) -> Pointer:
    shape = f.stack("int64", _MOST_AXES)
    with f.loop(f.minimum(port[PortWord.NDIM], _MOST_AXES)) as axis:
        size = port[PortWord.SHAPE].to_pointer("int64")[axis.index]
        shape[axis.index] = f.select(size < 0, words[f.maximum(~size, 0)], size)
    return shape


def _new_result(f: Function, port: Pointer, shape: Pointer, held: Pointer) -> Numeric:
    dtype, ndim = port[PortWord.DTYPE], port[PortWord.NDIM]
    held[0] = array = cpython.new_array(f, dtype, ndim, shape, _byte_size(f, port, shape))
    _return_if(f, array == 0)
    return field(array, cpython.ARRAY_DATA)


def _copy_result(f: Function, port: Pointer, slot: Pointer, held: Pointer) -> None:
    data = _new_result(f, port, slot + frame.SHAPE, held)
    f.copy(data.to_pointer(), slot.load_pointer(), _byte_size(f, port, slot + frame.SHAPE))


def _byte_size(f: Function, port: Pointer, shape: Pointer) -> Numeric:
    """If it overflows, numpy refuses the shape."""
    with f.loop(
        f.minimum(port[PortWord.NDIM], _MOST_AXES), carry=[port[PortWord.ITEM_BYTES]]
    ) as axis:
        axis.next(axis.carried[0] * shape[axis.index])
    size: Numeric = axis.results[0]
    return size


def _run_main(f: Function, plan: Pointer, words: Pointer) -> None:
    releases = plan[PlanWord.KEEPS_GIL] == 0
    with f.when(releases, default=[f.const(0)]) as saved:
        saved.give(call_c(f, "PyEval_SaveThread"))
    record, main = (plan[word].to_pointer("int64") for word in (PlanWord.RECORD, PlanWord.MAIN))
    succeeded = f.call(MAIN, record, words, through=main)
    with f.when(releases):
        call_c(f, "PyEval_RestoreThread", saved.results[0], returns=None)
    _return_if(f, ~succeeded)


def _return_if(f: Function, failed: Numeric) -> None:
    with f.when(failed, rare=True):
        f.return_early(f.const(0))
