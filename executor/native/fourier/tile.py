"""Transforms a tile: as many lines as a vector has lanes, copied into a buffer of their own.

A real line of even length counts as a complex one of half the length, with its even points for
real parts and its odd points for imaginary ones. Sizes are arguments, so many ops share the code.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dy2stat.executor.native.fourier import stockham
from dy2stat.executor.native.fourier.bluestein import ChirpConvolution
from dy2stat.executor.native.fourier.lines import Complex, Points
from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import Matrix, copy_transposed


class Variant(NamedTuple):
    """The facts about a transform that its emitted code depends on."""

    lanes: int
    is_last_axis: bool
    radices: tuple[int, ...]
    may_convolve: bool

    @property
    def transposes(self) -> bool:
        return self.is_last_axis and self.lanes > 1


class LineTile(NamedTuple):
    """Lines side by side, whose points are `inner` apart; or on the last axis, rows."""

    variant: Variant
    lines: Numeric
    inner: Numeric

    def load(
        self, f: Function, buffer: Pointer, pitch: Numeric, array: Pointer, length: Numeric
    ) -> None:
        if self.variant.transposes:
            return copy_transposed(
                f,
                Matrix(buffer, pitch),
                Matrix(array, length),
                self.lines,
                length,
                self.variant.lanes,
            )
        mask = self._mask(f)
        with f.loop(length) as point:
            vector = (array + point.index * self.inner).load(self.variant.lanes, mask)
            (buffer + point.index * pitch).store(vector)

    def store(
        self, f: Function, buffer: Pointer, pitch: Numeric, array: Pointer, length: Numeric
    ) -> None:
        if self.variant.transposes:
            return copy_transposed(
                f,
                Matrix(array, length),
                Matrix(buffer, pitch),
                length,
                self.lines,
                self.variant.lanes,
            )
        mask = self._mask(f)
        with f.loop(length) as point:
            vector = (buffer + point.index * pitch).load(self.variant.lanes)
            (array + point.index * self.inner).store(vector, mask)

    def _mask(self, f: Function) -> Numeric | None:
        return f.first_lanes(self.lines, self.variant.lanes) if self.variant.lanes > 1 else None


def transform_tile(
    f: Function,
    tile: LineTile,
    results: Sequence[Pointer],
    operands: Sequence[Pointer],
    lengths: tuple[Numeric, Numeric],
    is_halved: Numeric,
    plan: ChirpConvolution,
    buffers: tuple[Points, Points],
) -> None:
    """`lengths` are those of the operands and the results. A real side has just one array."""
    (data, spare), (given, wanted), lanes, n = buffers, lengths, tile.variant.lanes, plan.n

    def pitch(parts: Sequence[Pointer]) -> Numeric:
        whole = f.const(2 * lanes)
        return whole if len(parts) == 2 else f.select(is_halved, lanes, whole)

    has_gaps = (tile.lines < lanes) | (~is_halved & (len(operands) == 1))
    filled = f.select(has_gaps, 0, given * pitch(operands))
    f.zero(data.data + filled, (n + 1) * (2 * lanes) - filled)
    for part, array in enumerate(operands):
        tile.load(f, data.data + part * lanes, pitch(operands), array, given)
    if len(results) == 1:
        with f.when(is_halved):
            for edge in (0, n):  # these two modes have no mirror image
                z = data[edge]
                data[edge] = Complex(z.re * 2, z.im.like(0))
            _mix_mirror_modes(f, data, plan, sign=-1)
    data = _transform(f, tile.variant, data, spare, plan)
    if len(operands) == 1:
        with f.when(is_halved):
            data[n] = data[0]
            _mix_mirror_modes(f, data, plan, sign=1)
    for part, array in enumerate(results):
        tile.store(f, data.data + part * lanes, pitch(results), array, wanted)


def _transform(
    f: Function, variant: Variant, data: Points, spare: Points, plan: ChirpConvolution
) -> Points:
    def directly() -> Points:
        return stockham.transform(f, data, spare, plan.roots, plan.n, variant.radices)[0]

    if not variant.may_convolve:
        return directly()
    is_smooth = f.branch(plan.padded == 0)
    with is_smooth.then():
        is_smooth.give(directly().data)
    with is_smooth.otherwise():
        is_smooth.give(plan.transform(f, data, spare)[0].data)
    return Points(is_smooth.results[0], variant.lanes)


def _mix_mirror_modes(f: Function, data: Points, plan: ChirpConvolution, sign: int) -> None:
    """From the spectrum of the halved line to that of the real one; or with -1, the transpose."""
    with f.loop((plan.n >> 1) + 1) as mode:
        k, mirror = mode.index, plan.n - mode.index
        a, b = data[k], data[mirror].conj()
        even = (a + b).scaled(0.5)
        odd = ((a - b) * plan.roots[k].scaled(0.5 * sign)).times_minus_i()
        data[k], data[mirror] = even + odd, (even - odd).conj()
