"""Compiles the shared code on first use, and binds programs to it."""

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import numpy as np

from dy2stat.executor.native.llvm import Callee, MachineCode, Module, compile_module
from dy2stat.executor.native.llvm.jit import compiler_lock
from dy2stat.executor.native.llvm.target import host_target
from dy2stat.executor.native.runtime.cpython import METH_FASTCALL, python_function
from dy2stat.executor.native.runtime.entry import Plan, Port, define_entry
from dy2stat.executor.native.runtime.services import RESERVE, define_services
from dy2stat.program.types import DTYPES, Array, TensorType, type_of

_spare_workspace = ctypes.c_int64(0)
_METHOD_NAME = ctypes.create_string_buffer(b"run_program")
_new_builtin = python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


@cache
def _library() -> MachineCode:
    module = Module(host_target())
    define_services(module)
    define_entry(module, ctypes.addressof(_spare_workspace))
    return compile_module(module)


def _address(name: str) -> int:
    with compiler_lock:
        return _library().address(name)


def link(module: Module, service: Callee) -> Callee:
    """Make a service callable from `module`."""
    return module.external(service.name, service.params, service.returns, _address(service.name))


@cache
def reserve_function() -> Callable[[int, int], int]:
    """The `RESERVE` service, for Python. Only the lowest bit of its result counts."""
    return ctypes.PYFUNCTYPE(ctypes.c_uint8, ctypes.c_void_p, ctypes.c_int64)(
        _address(RESERVE.name)
    )


class Binding:
    """`call` runs a program on arrays. It is valid as long as this object lives.

    A port is the slot and the type of an input or an output. In `settings`, an array stands for
    its address. `keep` is whatever else the program's code and record point at.
    """

    def __init__(
        self, settings: Mapping[Plan, object], ports: Sequence[tuple[int, TensorType]], keep: object
    ) -> None:
        self._kept = [keep]
        header = {
            Plan.METHOD_NAME: ctypes.addressof(_METHOD_NAME),
            Plan.METHOD_CODE: _address("call"),
            Plan.METHOD_FLAGS: METH_FASTCALL,
            Plan.METHOD_DOC: 0,
            **settings,
        }
        entries = [header[word] for word in Plan]
        for slot, type in ports:
            port = _port(slot, type)
            entries += [port[word] for word in Port]
        plan = np.array([self._word(entry) for entry in entries], np.int64)
        self.call: Callable[..., list[Array]] = _new_builtin(plan.ctypes.data, plan, None)
        # The spare workspace may be as large as it is for the sake of this program alone.
        weakref.finalize(self, ctypes.PYFUNCTYPE(None)(_address("trim"))).atexit = False

    def _word(self, entry: object) -> int:
        if isinstance(entry, int):
            return entry
        self._kept.append(entry)
        return entry.ctypes.data if isinstance(entry, np.ndarray) else id(entry)


def _port(slot: int, type: TensorType) -> dict[Port, object]:
    return {
        Port.SLOT: slot,
        Port.DTYPE: DTYPES[type.dtype.name],
        Port.NDIM: type.ndim,
        Port.SHAPE: np.array(type.shape, np.int64) if type.is_static else 0,
        Port.CONFORM: partial(_conform, type),
        Port.ITEM_BYTES: type.dtype.itemsize,
    }


def _conform(type: TensorType, argument: object) -> Array:
    array = np.asarray(argument)
    if array.dtype != type.dtype or array.shape != type.shape:
        raise ValueError(f"this code was compiled for an input of {type}, not {type_of(array)}")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
