"""Dtypes are numpy's own; a name or a numpy type is accepted wherever one is."""

from typing import Any

import numpy as np

from dy2stat.program.types import DTYPES, FLOAT32, Array, DType

DTypeLike = DType | str | type

_SUPPORTED = {dtype: dtype for dtype in DTYPES.values()}
_default_float = FLOAT32


def as_dtype(dtype: Any) -> DType:
    try:
        if dtype is not None:
            return _SUPPORTED[np.dtype(dtype)]
    except (KeyError, TypeError):
        pass
    raise TypeError(f"dtype {dtype!r} is not supported: use one of {', '.join(DTYPES)}")


def dtype_of(array: Array) -> DType:
    """The dtype of a tensor with this array's elements."""
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "u" and dtype not in _SUPPORTED:
        wider = "int32" if dtype.itemsize < 4 else "int64"
        raise TypeError(
            f"no tensor holds {dtype.name}: give a dtype to convert to, as in "
            f"to_tensor(array, dtype={wider!r})"
        )
    return as_dtype(dtype)


def default_float() -> DType:
    return _default_float


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters get."""
    return _default_float.name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the dtype that Python floats and new parameters get."""
    global _default_float
    dtype = as_dtype(d)
    if dtype.kind != "f":
        raise TypeError(f"the default dtype must be a float type, not {dtype.name}")
    _default_float = dtype
