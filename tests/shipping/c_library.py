"""Calls a compiled model's shared library on numpy arrays, through ctypes."""

import ctypes
import itertools
import math
import tempfile
from pathlib import Path

import numpy as np

from dy2stat.executor.native.library import write_library
from dy2stat.program.file import Method, Model

_numbers = itertools.count()


class CArray(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int64), ("shape", ctypes.c_int64 * 8))

    @classmethod
    def of(cls, array):
        return cls(array.ctypes.data, array.ndim, array.shape)

    def copy(self, dtype):
        shape = self.shape[: self.rank]
        data = ctypes.string_at(self.data, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.frombuffer(data, dtype).reshape(shape).copy()


class RunError(ValueError):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Library:
    """One context of `model`, compiled with `options`. A call gives copies of the outputs."""

    def __init__(self, model, **options):
        self.name = f"model{next(_numbers)}"
        self.dtypes = [value.dtype for value in model.eval.flattened().outputs]
        with tempfile.TemporaryDirectory() as folder:
            header, _, shared = write_library(model, Path(folder, self.name), **options)
            self.header, self._library = header.read_text(), ctypes.CDLL(str(shared))
        self.context = ctypes.c_void_p(self.function("create", ctypes.c_void_p)(0))

    @classmethod
    def of_program(cls, program, **options):
        results = {"list": [{"tensor": position} for position in range(len(program.outputs))]}
        method = Method(program, [], [], results)
        return cls(Model({"dict": []}, [], method, method), **options)

    def function(self, name, returns=None):
        function = self._library[f"{self.name}_{name}"]
        function.restype = returns
        return function

    def run(self, *inputs):
        """From `CArray` to `CArray`."""
        outputs = (CArray * len(self.dtypes))()
        given = (CArray * len(inputs))(*inputs)
        if status := self.function("run", ctypes.c_int)(self.context, given, outputs):
            raise RunError(status, self.function("error", ctypes.c_char_p)(self.context).decode())
        return outputs

    def __call__(self, *arrays):
        arrays = [np.asarray(array, order="C") for array in arrays]
        outputs = self.run(*map(CArray.of, arrays))
        return [output.copy(dtype) for output, dtype in zip(outputs, self.dtypes)]

    def __del__(self):
        if hasattr(self, "context"):
            self.function("destroy")(self.context)
