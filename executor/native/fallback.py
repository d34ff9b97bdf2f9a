"""The Python that native code calls: for ops that it cannot run, and to raise its errors."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dy2stat.executor.interpreter import run_kernel
from dy2stat.executor.native.memory import Address, Located, byte_size, nominal_bytes
from dy2stat.executor.native.runtime import frame
from dy2stat.executor.native.runtime.cpython import python_function
from dy2stat.executor.native.runtime.shared_code import reserve_function
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.size_table import SizeTables
from dy2stat.executor.native.step import OpStep, Step
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.location import Location, locate
from dy2stat.program.sizes import Dim, SizeSymbol, value_of
from dy2stat.program.types import Array, TensorType, type_of

_WRITABLE = 0x200
_memory = python_function(
    "PyMemoryView_FromMemory", ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int
)


class Interpreted(OpStep):
    """An op that is left to the interpreter."""

    takes_empty = True

    def __init__(self, op: Op, reason: str) -> None:
        super().__init__(op)
        self.reason = reason

    def emit(self, site: Site) -> None:
        site.fault()

    def describe(self) -> str:
        return f"interpreted {super().describe()}: {self.reason}"


class Assertion(OpStep):
    """A `raise`. Its condition is tested natively, and only a failure reaches Python."""

    takes_empty = True

    def emit(self, site: Site) -> None:
        site.fault_if(site.address(self.op.operands[0])[0])

    def describe(self) -> str:
        return f"check at line {self.op.location.line}"


class Rerun:
    """Runs a step in the interpreter, given where its inputs and then its outputs are."""

    def __init__(self, step: Step, arrays: Sequence[Located], sizes: SizeTables) -> None:
        self.step = step
        self.located = arrays
        self.sizes = sizes

    @cached_property
    def ops(self) -> list[Op]:
        return self.step.equivalent_ops()

    def __call__(self, address: int) -> None:
        def filled(item: Any) -> Any:
            return _filled(item, lambda x: _words(address, self.sizes.word(x.size), 1)[0])

        located = iter([Located(place, filled(type)) for place, type in self.located])
        # Copies, since a traceback or an effect may keep them after the workspace has gone.
        arrays = {value: _view(address, *next(located)).copy() for value in self.step.inputs}
        packed = self.step.packed
        arrays |= {value: packed[value].unpack(arrays[value]) for value in packed.keys() & arrays}
        try:
            for op in self.ops:
                attrs = dict(filled(tuple(op.attrs.items()))) if op.free_sizes else None
                arrays.update(
                    zip(op.results, run_kernel(op, [arrays[v] for v in op.operands], attrs))
                )
            for value in self.step.outputs:
                array = packed[value].pack(arrays[value]) if value in packed else arrays[value]
                _write(address, *next(located), array)
        except Exception as error:
            locate(error, op.location)
            raise


def _filled(item: Any, symbols: Callable[[SizeSymbol], int]) -> Any:
    """A type or an attr with this call's numbers in place of its free sizes."""
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [_filled(each, symbols) for each in item])
    return value_of(item, symbols) if isinstance(item, Dim) else item


@dataclass
class OutOfMemory:
    location: Location

    def __call__(self, _: int) -> None:
        raise locate(MemoryError("there is not enough memory for this result"), self.location)


@dataclass
class MissingItem:
    """The details are the position of the item and the length of the sequence."""

    location: Location

    def __call__(self, address: int) -> None:
        raise locate(prim.index_error(*_words(address, frame.DETAILS, 2)), self.location)


def _words(address: int, first: int, count: int) -> memoryview:
    words: memoryview = _memory(address + 8 * first, 8 * count, _WRITABLE).cast("q")
    return words


def _view(address: int, place: Address, type: TensorType) -> Array:
    if not type.is_static:
        shape = _words(address, place.slot + frame.SHAPE, type.ndim)
        type = TensorType(type.dtype, tuple(shape))
    start = ctypes.c_int64.from_address(address + 8 * place.slot).value + place.offset
    return np.ndarray(type.shape, type.dtype, _memory(start, byte_size(type), _WRITABLE))  # type: ignore[arg-type]


def _write(address: int, place: Address, type: TensorType, array: Array) -> None:
    if not type.admits(type_of(array)):
        raise ValueError(f"this result should be {type}, but is {type_of(array)}")
    if not type.is_static:
        bound = nominal_bytes(type_of(array))
        slot = address + 8 * place.slot
        if bound > frame.LARGEST_BYTES or not reserve_function()(slot, array.nbytes) & 1:
            raise MemoryError(f"there is not enough memory for {type_of(array)}")
        shape = _words(address, place.slot + frame.SHAPE, type.ndim)
        for axis, size in enumerate(array.shape):
            shape[axis] = size
    _view(address, place, type)[...] = array
