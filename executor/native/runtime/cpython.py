"""Calls from emitted code into the C interfaces of Python, numpy and libc."""

import ctypes
from typing import Any

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.program.numpy_rules import multiarray

# In words: `ob_type` ends an object's header, and the fields of a PyArrayObject follow it.
_HEADER = object.__basicsize__ // 8
OBJECT_TYPE = _HEADER - 1
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE = _HEADER, _HEADER + 1, _HEADER + 2
ARRAY_DTYPE, ARRAY_FLAGS = _HEADER + 5, _HEADER + 6
CONTIGUOUS_AND_ALIGNED = 0x0001 | 0x0100
METH_FASTCALL = 0x0080

_NEW_FROM_DESCR = 94  # its position in numpy's table of C functions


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


def new_array(f: Function, dtype: Numeric, ndim: Numeric, shape: Pointer) -> Numeric:
    """A new reference to an uninitialised array, or 0 with the exception set."""
    unwrap = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    params = ["int64", "int64", "int32", "int64", "int64", "int64", "int32", "int64"]
    address = unwrap(multiarray._ARRAY_API, None)[_NEW_FROM_DESCR]
    create = f.module.external("PyArray_NewFromDescr", params, "int64", address)
    call_c(f, "Py_IncRef", dtype, returns=None)  # numpy takes this reference over
    rank, sizes = ndim.cast("int32"), shape.address()
    array: Numeric = f.call(create, id(np.ndarray), dtype, rank, sizes, 0, 0, 0, 0)
    return array


def field(instance: Numeric, word: int, dtype: str = "int64") -> Numeric:
    return (instance.to_pointer("int64") + word).cast(dtype).load().cast("int64")
