"""A static-graph compiler for models that differentiate inside themselves."""

import typing as _typing
from math import e, inf, nan, pi

import numpy as _np

from dy2stat import _ops, autograd, device, distributed, linalg
from dy2stat._core import lazy as _lazy
from dy2stat._core import operators as _operators  # noqa: F401  (it attaches methods to Tensor)
from dy2stat._core.dtypes import get_default_dtype, set_default_dtype
from dy2stat._core.tensor import Tensor
from dy2stat._ops import *
from dy2stat._ops.probabilities import softmax
from dy2stat.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from dy2stat.device import CPUPlace, get_device, is_compiled_with_cuda, set_device
from dy2stat.executor.native.thread_count import get_num_threads, set_num_threads
from dy2stat.linalg import cdist, cholesky, dist, norm
from dy2stat.linalg import inv as inverse
from dy2stat.program.loops.budget import get_tape_budget, set_tape_budget

if _typing.TYPE_CHECKING:
    from dy2stat import (
        distribution,
        fft,
        func,
        geometric,
        incubate,
        io,
        jit,
        nn,
        onnx,
        optimizer,
        regularizer,
        sparse,
        static,
        utils,
    )
    from dy2stat._checkpoint import load, save
    from dy2stat.distributed._data_parallel import DataParallel
    from dy2stat.jit import to_static
    from dy2stat.nn._parameter import ParamAttr, create_parameter
    from dy2stat.static._program import disable_static, enable_static, in_dynamic_mode

_lazy.defer(
    __name__,
    (
        "distribution",
        "fft",
        "func",
        "geometric",
        "incubate",
        "io",
        "jit",
        "nn",
        "onnx",
        "optimizer",
        "regularizer",
        "sparse",
        "static",
        "utils",
    ),
    load="_checkpoint",
    save="_checkpoint",
    DataParallel="distributed._data_parallel",
    to_static="jit",
    ParamAttr="nn._parameter",
    create_parameter="nn._parameter",
    disable_static="static._program",
    enable_static="static._program",
    in_dynamic_mode="static._program",
)

__version__ = "0.1.0"

dtype = _np.dtype
bool = dtype("bool")
uint8 = dtype("uint8")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
float16 = dtype("float16")
float32 = dtype("float32")
float64 = dtype("float64")
complex64 = dtype("complex64")
complex128 = dtype("complex128")
finfo = _np.finfo
iinfo = _np.iinfo
newaxis = None

__all__ = [
    "CPUPlace",
    "DataParallel",
    "ParamAttr",
    "Tensor",
    "autograd",
    "bool",
    "cdist",
    "cholesky",
    "complex64",
    "complex128",
    "create_parameter",
    "device",
    "disable_static",
    "dist",
    "distributed",
    "distribution",
    "dtype",
    "e",
    "enable_grad",
    "enable_static",
    "fft",
    "finfo",
    "float16",
    "float32",
    "float64",
    "func",
    "geometric",
    "get_default_dtype",
    "get_device",
    "get_num_threads",
    "get_tape_budget",
    "grad",
    "iinfo",
    "in_dynamic_mode",
    "incubate",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "inverse",
    "io",
    "is_compiled_with_cuda",
    "is_grad_enabled",
    "jit",
    "linalg",
    "load",
    "nan",
    "newaxis",
    "nn",
    "no_grad",
    "norm",
    "onnx",
    "optimizer",
    "pi",
    "regularizer",
    "save",
    "set_default_dtype",
    "set_device",
    "set_grad_enabled",
    "set_num_threads",
    "set_tape_budget",
    "softmax",
    "sparse",
    "static",
    "to_static",
    "uint8",
    "utils",
]
__all__ += _ops.EXPORTED
