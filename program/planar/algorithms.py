"""Chooses how each Fourier transform is computed. `fft` itself is fast on many lines.

A table is written in primitives, so it is a constant at fixed sizes and is computed at free ones.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.blocks import blocks_of, replace_ops
from dy2stat.program.ir import Block, Op, Value, literal
from dy2stat.program.primitive import Operand
from dy2stat.program.sizes import Dim, is_concrete, typical
from dy2stat.program.types import FLOAT64, DType, complex_dtype, real_dtype, replace_axis

_ENOUGH_LINES = 6  # to be worth a vector
_TERMS_PER_LEVEL = 1.6  # of a matmul, in the time that a point takes in one level of an FFT
_LARGEST_MATRIX = 2**20  # elements
_LINES_PER_MATRIX = 64  # that pay for computing a matrix of free size


def choose_algorithms(root: Block) -> None:
    """Rewrites each `fourier` in its cheapest form, in which it has no norm or mirror images."""
    for block in blocks_of(root):
        replace_ops(block, _scaled_transform)


def _scaled_transform(op: Op, operands: list[Value]) -> Operand | None:
    if op.primitive is not prim.fourier:
        return None
    x, (n, count), attrs = operands[0], op.sizes, op.attrs
    if op.is_static and 0 in (*x.shape, count):
        return regions.zeros_like(op.result)
    transform = _Transform(attrs["axis"], attrs["inverse"], attrs["real"], n, count)

    def scaled(z: Value) -> Value:
        if not attrs["norm"] and not attrs["mirrored"]:
            return z
        factor = prim.pow_(_as_float(n), np.float64(-attrs["norm"]))
        if attrs["mirrored"]:
            factor = prim.mul(factor, _as_float(prim.mirror_counts(z, transform.axis, _number(n))))
        return z * prim.cast(factor, dtype=z.dtype)

    return transform.best(scaled(x)) if transform.real else scaled(transform.best(x))


class _Transform(NamedTuple):
    """A `fourier` without scaling. Each method computes it in another way."""

    axis: int
    inverse: bool
    real: bool
    n: Operand
    wanted: Operand  # the length of the result

    def best(self, x: Value) -> Value:
        if not x.type.is_static or Value in map(type, (self.n, self.wanted)):
            return self.direct(x)
        shape = x.static_shape
        lines = typical(math.prod(replace_axis(shape, self.axis)))
        inner = typical(math.prod(shape[self.axis + 1 :]))
        if 1 < inner < _ENOUGH_LINES <= lines:
            return self.along_last_axis(x)
        if self.axis == x.ndim - 1 and self._suits_matmul(x, lines):
            return self.by_matmul(x)
        if lines < _ENOUGH_LINES and not isinstance(self.n, Dim):
            rows = max(d for d in range(1, math.isqrt(self.n) + 1) if self.n % d == 0)
            if rows >= _ENOUGH_LINES:
                return self.in_four_steps(x, rows)
        return self.direct(x)

    def direct(self, x: Operand) -> Operand:
        kind = {"inverse": self.inverse, "real": self.real, "mirrored": False, "norm": 0.0}
        return prim.fourier(x, axis=self.axis, sizes=(self.n, self.wanted), **kind)

    def along_last_axis(self, x: Value) -> Value:
        perm = (*replace_axis(range(x.ndim), self.axis), self.axis)
        y = self._replace(axis=x.ndim - 1).best(prim.transpose(x, perm=perm))
        return prim.transpose(y, perm=tuple(map(perm.index, range(x.ndim))))

    def _suits_matmul(self, x: Value, lines: int) -> bool:
        sizes = (self.n, x.static_shape[-1], self.wanted)
        if all(isinstance(size, Dim) for size in sizes[1:]):
            return False  # it would grow with the square of the length
        n, length, count = map(typical, sizes)
        has_real_side = self.real or not x.is_complex
        levels = _levels(n) * (2 if has_real_side and n % 2 else 1)  # an even one is halved
        is_cheaper = length * count <= _TERMS_PER_LEVEL * n * levels
        is_shared = lines >= (_ENOUGH_LINES if is_concrete(sizes) else _LINES_PER_MATRIX)
        return is_cheaper and is_shared and length * count <= _LARGEST_MATRIX

    def by_matmul(self, x: Value) -> Value:
        """For few modes. With a real side, one real matmul takes or gives both parts."""
        *batch, length = x.static_shape
        turns = prim.mul(_positions(length, 1), _positions(self.wanted, 0))
        matrix = self._phasors(turns, self.n, x.dtype)
        rows = prim.reshape(x, sizes=(math.prod(batch), length))
        times = partial(prim.matmul, transpose_a=False, transpose_b=False)
        if self.real:
            both = prim.concat(prim.real(matrix), -prim.imag(matrix), axis=0)
            y = times(prim.concat(prim.real(rows), prim.imag(rows), axis=1), both)
        elif x.is_complex:
            y = times(rows, matrix)
        else:
            both = times(rows, prim.concat(prim.real(matrix), prim.imag(matrix), axis=1))
            windows = (0, self.wanted), (self.wanted, self.wanted)
            y = prim.complex_(*[prim.slice_(both, axis=1, step=1, sizes=each) for each in windows])
        return prim.reshape(y, sizes=(*batch, self.wanted))

    def in_four_steps(self, x: Value, rows: int) -> Value:
        """One long line as a grid of short ones: columns, twiddles, a transpose, columns again."""
        axis, n, shape, whole = self.axis, self.n, x.static_shape, self._replace(real=False)
        columns, trailing = n // rows, x.ndim - 1 - axis
        grid = prim.cast(x, dtype=complex_dtype(x.dtype))
        grid = prim.unslice(grid, axis=axis, step=1, sizes=(0, n))
        grid = prim.reshape(grid, sizes=replace_axis(shape, axis, rows, columns))
        grid = whole._replace(n=rows, wanted=rows).direct(grid)
        turns = _positions(rows, trailing + 1) * _positions(columns, trailing)
        perm = (*range(axis), axis + 1, axis, *range(axis + 2, x.ndim + 1))
        grid = prim.transpose(grid * self._phasors(turns, n, x.dtype), perm=perm)
        grid = whole._replace(n=columns, wanted=columns).direct(grid)
        line = prim.reshape(grid, sizes=replace_axis(shape, axis, n))
        line = prim.slice_(line, axis=axis, step=1, sizes=(0, self.wanted))
        return prim.real(line) if self.real else line

    def _phasors(self, turns: Operand, n: Operand, dtype: DType) -> Operand:
        """The nth root of unity to these powers, which are whole numbers in float64."""
        period = _as_float(n)
        rest = prim.sub(turns, prim.mul(prim.floor(prim.div(turns, period)), period))
        angle = prim.mul(rest, (math.tau if self.inverse else -math.tau) / period)
        parts = prim.cos(angle), prim.sin(angle)
        return prim.complex_(*[prim.cast(part, dtype=real_dtype(dtype)) for part in parts])


def _levels(n: int) -> float:
    """What a point of an FFT costs, in levels of radix 2. A large prime takes two longer FFTs."""
    left, cost = n, 0.0
    for factor in range(2, 32):
        while left > 1 and left % factor == 0:
            left, cost = left // factor, cost + max(math.log2(factor), factor / 2)
    return cost if left <= 1 else 5 * math.log2(n)


def _number(size: Operand) -> Operand:
    return np.int64(size) if type(size) is int else literal(size) if type(size) is Dim else size


def _as_float(x: Operand) -> Operand:
    return prim.cast(_number(x), dtype=FLOAT64)


def _positions(count: Operand, trailing: int) -> Operand:
    return prim.reshape(_as_float(prim.iota(sizes=(count,))), sizes=(count, *[1] * trailing))
