"""The only calls of LAPACK and BLAS, made through scipy's pointers with no Python between.

Their matrices are stored by columns, so to them one of ours is its transpose.
"""

import ctypes
import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dy2stat.executor.native.llvm import Function, Numeric, Pointer, pointer
from dy2stat.executor.native.matrix import Matrix, copy_transposed
from dy2stat.executor.native.runtime.cpython import call_c, python_function
from dy2stat.executor.native.site import Size

MOST_ELEMENTS = 2**28  # of a matrix, so that every size and workspace fits LAPACK's int32

Argument = Pointer | Numeric | int | float | str  # Fortran takes each by reference

_BLOCK = 32
_capsule_name = python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_capsule_pointer = python_function(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)


@functools.cache
def _address(name: str) -> int:
    library = "blas" if name.endswith("trsm") else "lapack"
    capsule = importlib.import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name]
    address: int = _capsule_pointer(capsule, _capsule_name(capsule))
    return address


def _transpose_in_place(f: Function, x: Matrix, side: Size) -> None:
    """Swap each block with its mirror image, by way of the stack."""
    spare = Matrix(f.stack(x.data.dtype, _BLOCK * _BLOCK), _BLOCK)
    with f.loop(side, step=_BLOCK) as i, f.loop(side, i.index, _BLOCK) as j:
        height, width = (f.minimum(side - loop.index, _BLOCK) for loop in (i, j))
        upper, lower = x.starting_at(i.index, j.index), x.starting_at(j.index, i.index)
        copy_transposed(f, spare, upper, height, width)
        with f.when(i.index != j.index):
            copy_transposed(f, upper, lower, width, height)
        with f.loop(width) as row:
            f.copy(lower.at(row.index), spare.at(row.index), height)


class Lapack:
    """Emits calls for matrices like `like`. `fail_if` hears of no memory and of no convergence."""

    def __init__(self, f: Function, like: Pointer, fail_if: Callable[[Numeric], None]) -> None:
        self.f, self.dtype, self.fail_if = f, like.dtype, fail_if

    def solve_triangular(
        self,
        a: Pointer,
        x: Pointer,
        side: Size,
        columns: Size,
        lower: bool,
        transpose: bool,
        unit: bool,
    ) -> None:
        options = "R", "LU"[lower], "NT"[transpose], "NU"[unit]
        self._call("trsm", *options, columns, side, 1.0, a, side, x, columns)

    def cholesky(self, a: Matrix, factor: Matrix, status: Pointer, side: Size) -> None:
        f = self.f
        with f.loop(side) as row:
            goal, count = factor.at(row.index), row.index + 1
            f.copy(goal, a.at(row.index), count)
            f.zero(goal + count, side - count)
        stop = self._status("potrf", "U", side, factor.data, side)
        status[0] = stop
        with f.loop(-1, f.select(stop > 0, stop - 1, side) - 1, -1) as row:
            pivot = factor.at(row.index)[row.index]
            status[0] = f.select(pivot > 0, status[0], row.index + 1)  # some let a NaN through

    def lu(self, a: Matrix, factors: Matrix, pivots: Pointer, rows: Size, columns: Size) -> None:
        """A square matrix stays in its result, since fresh pages would take a third longer."""
        f, is_square = self.f, (rows == columns) is True
        with self._memory(columns + (0 if is_square else rows * columns)) as spare:
            x = Matrix(factors.data if is_square else spare + columns, rows)
            copy_transposed(f, x, a, rows, columns)
            swaps = spare.cast("int32")
            self._status("getrf", rows, columns, x.data, rows, swaps)
            if is_square:
                _transpose_in_place(f, x, rows)
            else:
                copy_transposed(f, factors, x, columns, rows)
            with f.loop(columns) as k:
                pivots[k.index] = swaps[k.index].cast("int64") - 1

    def qr(self, a: Matrix, q: Matrix, r: Matrix, rows: Size, columns: Size) -> None:
        f = self.f
        with self._by_columns(a, rows, columns, columns) as (x, factors):
            self._with_workspace("geqrf", rows, columns, x.data, rows, factors)
            copy_transposed(f, r, x, columns, columns)
            with f.loop(columns) as row:
                f.zero(r.at(row.index), row.index)
            self._with_workspace("orgqr", rows, columns, columns, x.data, rows, factors)
            copy_transposed(f, q, x, columns, rows)

    def eigh(self, a: Matrix, values: Pointer, vectors: Matrix | None, side: Size) -> None:
        count = 5 * side + 3
        with self._by_columns(a, side, side, count) as (x, integers):
            job = "N" if vectors is None else "V"
            arguments = job, "L", side, x.data, side, values
            self._with_workspace("syevd", *arguments, after=(integers, count))
            if vectors is not None:
                copy_transposed(self.f, vectors, x, side, side)

    def svd(
        self, a: Matrix, u: Matrix, values: Pointer, v: Matrix | None, rows: Size, columns: Size
    ) -> None:
        with self._by_columns(a, rows, columns, (rows + 8) * columns) as (x, left):
            job, right = ("N", left) if v is None else ("S", v.data)
            arguments = job, rows, columns, x.data, rows, values, left, rows, right, columns
            self._with_workspace("gesdd", *arguments, after=(left + rows * columns,))
            if v is not None:
                copy_transposed(self.f, u, Matrix(left, rows), columns, rows)

    @contextmanager
    def _by_columns(
        self, a: Matrix, rows: Size, columns: Size, more: Size
    ) -> Iterator[tuple[Matrix, Pointer]]:
        """A copy of `a` as LAPACK stores it, and room for `more` numbers."""
        with self._memory(rows * columns + more) as data:
            copy_transposed(self.f, Matrix(data, rows), a, rows, columns)
            yield Matrix(data, rows), data + rows * columns

    @contextmanager
    def _memory(self, count: Size) -> Iterator[Pointer]:
        f = self.f
        address = call_c(f, "malloc", f.const(self.dtype.itemsize) * count + 64)
        self.fail_if(address == 0)
        with f.when(address != 0):
            yield ((address + 63) & -64).to_pointer(self.dtype)
            call_c(f, "free", address, returns=None)

    def _with_workspace(
        self, name: str, *arguments: Argument, after: tuple[Argument, ...] = ()
    ) -> None:
        """Ask the routine how much it wants, which a float32 rounds, and call it with that."""
        wanted = self.f.stack(self.dtype)
        self._status(name, *arguments, wanted, -1, *after)
        count = (wanted[0] * 1.001).cast("int64") + 1
        with self._memory(count) as workspace:
            self.fail_if(self._status(name, *arguments, workspace, count, *after) != 0)

    def _status(self, name: str, *arguments: Argument) -> Numeric:
        status = self.f.stack("int32")
        self._call(name, *arguments, status)
        return status[0].cast("int64")

    def _call(self, name: str, *arguments: Argument) -> None:
        name = ("s" if self.dtype == "float32" else "d") + name
        params = [pointer()] * len(arguments)
        callee = self.f.module.external(f"scipy_{name}", params, address=_address(name))
        self.f.call(callee, *map(self._reference, arguments))

    def _reference(self, argument: Argument) -> Pointer:
        if isinstance(argument, Pointer):
            return argument
        dtype = {str: "uint8", float: self.dtype.name}.get(type(argument), "int32")
        cell = self.f.stack(dtype)
        if isinstance(argument, Numeric):
            cell[0] = argument.cast(dtype)
        else:
            cell[0] = self.f.const(ord(argument) if isinstance(argument, str) else argument, dtype)
        return cell
