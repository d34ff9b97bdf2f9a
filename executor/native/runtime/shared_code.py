"""Compiles the shared code on first use, and binds programs to it."""

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dy2stat.executor.forking import compiler_lock
from dy2stat.executor.native.llvm import Callee, MachineCode, Module
from dy2stat.executor.native.llvm.jit import BackgroundCompilation
from dy2stat.executor.native.llvm.target import host_target
from dy2stat.executor.native.runtime.cpython import METH_FASTCALL, python_function
from dy2stat.executor.native.runtime.entry import PlanWord, PortWord, define_entry
from dy2stat.executor.native.runtime.services import RESERVE, define_services
from dy2stat.program.types import DTYPES, Array, TensorType, type_of

_spare_workspace = ctypes.c_int64(0)
_METHOD_NAME = ctypes.create_string_buffer(b"run_program")
_new_builtin = python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


@cache
def start_compiling() -> BackgroundCompilation:
    """Call this early: it takes about as long as importing the planner and planning do."""
    module = Module(host_target())
    define_services(module)
    define_entry(module, ctypes.addressof(_spare_workspace))
    return BackgroundCompilation(module)


@cache
def _library() -> MachineCode:
    return start_compiling().load()


def _address(name: str) -> int:
    with compiler_lock:
        return _library().address(name)


def link(module: Module, service: Callee) -> Callee:
    """Make a service callable from `module`. A standalone one defines its own."""
    if module.is_standalone:
        return service
    return module.external(service.name, service.params, service.returns, _address(service.name))


@cache
def reserve_function() -> Callable[[int, int], int]:
    """The `RESERVE` service, for Python. Only the lowest bit of its result counts."""
    return ctypes.PYFUNCTYPE(ctypes.c_uint8, ctypes.c_void_p, ctypes.c_int64)(
        _address(RESERVE.name)
    )


class Boundary(NamedTuple):
    """An input or an output: its slot, its type, and its `PortWord.SHAPE` unless that is 0."""

    name: str
    slot: int
    type: TensorType
    shape: Sequence[int] | None


class Binding:
    """`call` runs a program on arrays. It is valid as long as this object lives.

    In `settings`, an array or another object stands for its address. `keep` is the machine code.
    """

    def __init__(
        self, settings: Mapping[PlanWord, object], ports: Sequence[Boundary], keep: object
    ) -> None:
        self._kept = [keep]
        header = {
            PlanWord.METHOD_NAME: ctypes.addressof(_METHOD_NAME),
            PlanWord.METHOD_CODE: _address("call"),
            PlanWord.METHOD_FLAGS: METH_FASTCALL,
            PlanWord.METHOD_DOC: 0,
            **settings,
        }
        entries = [header[word] for word in PlanWord]
        for port in map(_port, ports):
            entries += [port[word] for word in PortWord]
        plan = np.array([self._word(entry) for entry in entries], np.int64)
        self.call: Callable[..., list[Array] | None] = _new_builtin(plan.ctypes.data, plan, None)
        # The spare workspace may be as large as it is for the sake of this program alone.
        weakref.finalize(self, ctypes.PYFUNCTYPE(None)(_address("trim"))).atexit = False

    def _word(self, entry: object) -> int:
        if isinstance(entry, int):
            return entry
        self._kept.append(entry)
        return entry.ctypes.data if isinstance(entry, np.ndarray) else id(entry)


def _port(boundary: Boundary) -> dict[PortWord, object]:
    name, slot, type, shape = boundary
    return {
        PortWord.SLOT: slot,
        PortWord.DTYPE: DTYPES[type.dtype.name],
        PortWord.NDIM: type.ndim,
        PortWord.SHAPE: 0 if shape is None else np.array(shape, np.int64),
        PortWord.CONFORM: partial(_conform, name, type),
        PortWord.ITEM_BYTES: type.dtype.itemsize,
    }


def _conform(name: str, type: TensorType, argument: object) -> Array:
    array = np.asarray(argument)
    if not type.admits(type_of(array)):
        raise ValueError(f"input {name} must be {type}, not {type_of(array)}")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
