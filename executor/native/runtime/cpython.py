"""Calls from emitted code into the C interfaces of Python, numpy and libc."""

import ctypes
from typing import Any

import numpy as np

from dy2stat.executor.native.llvm import Callee, Function, Numeric, Pointer
from dy2stat.executor.native.runtime.frame import ALIGNMENT
from dy2stat.program.numpy_rules import multiarray

# In words: `ob_type` ends an object's header, and the fields of a PyArrayObject follow it.
_HEADER = object.__basicsize__ // 8
OBJECT_TYPE = _HEADER - 1
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE = _HEADER, _HEADER + 1, _HEADER + 2
ARRAY_DTYPE, ARRAY_FLAGS = _HEADER + 5, _HEADER + 6
CONTIGUOUS_AND_ALIGNED = 0x0001 | 0x0100
METH_FASTCALL = 0x0080

_WRITEABLE = 0x0400
_NUMPY_TABLE = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}  # positions in its C API
_LEAST_ALIGNED = 16 * 1024  # bytes; a smaller array does not earn back a second object
_BYTE = np.dtype("uint8")


def python_function(name: str, returns: Any, *params: Any) -> Any:
    """A function of Python's C interface, to call from Python."""
    return ctypes.PYFUNCTYPE(returns, *params)((name, ctypes.pythonapi))


def call_c(f: Function, name: str, *arguments: Numeric | Pointer, returns: Any = "int64") -> Any:
    """Call a function of Python or libc. Addresses may be passed, and come back, as int64."""
    address = None
    if "Py" in name:
        address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
    words = [x.address() if isinstance(x, Pointer) else x for x in arguments]
    return f.call(f.module.external(name, [x.type for x in words], returns, address), *words)


def call_object(f: Function, callable: Numeric, argument: Numeric) -> Numeric:
    """A new reference to `callable(argument)`, or 0 with the exception set."""
    arguments = f.stack("int64")
    arguments.store(argument)
    result: Numeric = call_c(f, "PyObject_Vectorcall", callable, arguments, f.const(1), f.const(0))
    return result


def new_array(f: Function, dtype: Numeric, ndim: Numeric, shape: Pointer, size: Numeric) -> Numeric:
    """A new reference to an uninitialised array of `size` bytes, or 0 with the exception set.

    numpy aligns to 16 bytes, where most vector stores would span two cache lines. So a large
    array is a view that starts on one.
    """
    is_large = f.branch(size >= _LEAST_ALIGNED)
    with is_large.then():
        length = f.stack("int64")
        length.store(size + ALIGNMENT)
        owner = _from_descr(f, f.const(id(_BYTE)), f.const(1), length)
        with f.when(owner == 0, rare=True):
            f.return_early(owner)
        start = (field(owner, ARRAY_DATA) + (ALIGNMENT - 1)) & -ALIGNMENT
        view = _from_descr(f, dtype, ndim, shape, start, _WRITEABLE)
        with f.when(view == 0, rare=True):
            call_c(f, "Py_DecRef", owner, returns=None)
            f.return_early(view)
        f.call(_numpy_function(f, "PyArray_SetBaseObject", ["int64"] * 2, "int32"), view, owner)
        is_large.give(view)
    with is_large.otherwise():
        is_large.give(_from_descr(f, dtype, ndim, shape))
    array: Numeric = is_large.results[0]
    return array


def _from_descr(
    f: Function,
    dtype: Numeric,
    ndim: Numeric,
    shape: Pointer,
    data: Numeric | int = 0,
    flags: int = 0,
) -> Numeric:
    params = ["int64", "int64", "int32", "int64", "int64", "int64", "int32", "int64"]
    create = _numpy_function(f, "PyArray_NewFromDescr", params, "int64")
    call_c(f, "Py_IncRef", dtype, returns=None)  # numpy takes this reference over
    rank, sizes = ndim.cast("int32"), shape.address()
    array: Numeric = f.call(create, id(np.ndarray), dtype, rank, sizes, 0, data, flags, 0)
    return array


def _numpy_function(f: Function, name: str, params: list[str], returns: str) -> Callee:
    unwrap = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    address = unwrap(multiarray._ARRAY_API, None)[_NUMPY_TABLE[name]]
    return f.module.external(name, params, returns, address)


def field(instance: Numeric, word: int, dtype: str = "int64") -> Numeric:
    return (instance.to_pointer("int64") + word).cast(dtype).load().cast("int64")
