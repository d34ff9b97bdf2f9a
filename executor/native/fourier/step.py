"""The step of one `fft`: its tables, and its tiles on the threads."""

import math

import numpy as np

from dy2stat.executor.native.fourier import bluestein, stockham
from dy2stat.executor.native.fourier.lines import Complex, Points
from dy2stat.executor.native.fourier.tile import LineTile, Variant, transform_tile
from dy2stat.executor.native.llvm import Function, Numeric, Pointer, current_target
from dy2stat.executor.native.math.trigonometric import cos, sin
from dy2stat.executor.native.matrix import call_shared
from dy2stat.executor.native.memory import Located
from dy2stat.executor.native.ops.iteration import around_axis, count_parts, each_vector, share_of
from dy2stat.executor.native.rounding import ceil_div, round_up
from dy2stat.executor.native.site import Site, Size
from dy2stat.executor.native.step import OpStep
from dy2stat.program.ir import Op
from dy2stat.program.primitives import as_real
from dy2stat.program.sizes import Dim, has_outgrown, least, typical
from dy2stat.program.types import type_of

_ALIGNED = 16  # elements, which fill a cache line or two
_WORK_PER_POINT = 10  # in light operations, at a typical length
_SKEW = 5  # points between the two buffers, so that they use other sets of the cache


class Fft(OpStep):
    """An `fft` step. Scratch memory has its tables, unless constant, and two buffers a thread."""

    takes_empty = True

    def __init__(self, op: Op, threads: int) -> None:
        super().__init__(op)
        self.key = self.signature()
        x, self.n = op.operands[0], op.attrs["sizes"][0]
        self.dtype, self.has_real_side = x.dtype, len(op.operands) + len(op.results) < 4
        outer, _, inner = around_axis(x.static_shape, op.attrs["axis"])
        lines, lanes = outer if inner == 1 else inner, current_target().lanes(x.dtype)
        if not has_outgrown(lines, lanes):
            lanes = 1 << max(typical(lines) - 1, 0).bit_length()
        is_free = isinstance(self.n, Dim)
        # The length of the complex transform, or a bound on it.
        points = self.n // 2 if self.has_real_side and not is_free and self.n % 2 == 0 else self.n
        may_convolve = is_free or bluestein.is_needed(points)
        radices = stockham.RADICES if may_convolve else stockham.radices_of(points)
        self.variant = Variant(lanes, inner == 1, radices, may_convolve)
        self.roots = None if may_convolve else _roots(2 * points).astype(self.dtype)
        longest = points * bluestein.MOST_PADDING if may_convolve else points
        self.table_size = tables_size(points, longest) * may_convolve
        self.own_size = buffers_size(longest, lanes)
        tiles = ceil_div(lines, lanes) * (1 if inner == 1 else outer)
        work = outer * inner * longest * _WORK_PER_POINT
        self.parts = least(count_parts(work, threads), tiles + 1 - least(tiles, 1))
        self.scratch_bytes = (self.table_size + threads * self.own_size) * x.dtype.itemsize

    def describe(self) -> str:
        return f"{super().describe()} at length {self.n}, {self.variant.lanes} lines at a time"

    def emit(self, site: Site) -> None:
        f, axis = site.f, self.op.attrs["axis"]
        lengths = [x.static_shape[axis] for x in (self.op.operands[0], self.op.results[0])]
        n, given, wanted = (site.number(size) for size in (self.n, *lengths))
        half = (n >> 1) + 1
        limits = half if len(self.op.results) == 1 else n, half if len(self.op.operands) == 1 else n
        site.fault_if((n < 1) | (given > limits[0]) | (wanted > limits[1]))
        if self.variant.may_convolve:
            tables = site.scratch().cast(self.dtype)
            buffers = tables + site.number(self.table_size)
            fixed = {"lanes": self.variant.lanes, "may_halve": self.has_real_side}
            call_shared(f, fill_tables, tables, buffers, n, **fixed)
        with site.in_parallel(self.parts) as part:
            tables = scratch = site.scratch().cast(self.dtype)
            if self.roots is not None:
                place = site.unit.memory.constants.place(self.roots)
                tables = site.buffer_at(Located(place, type_of(self.roots))).data()
            own = scratch + (site.number(self.table_size) + site.number(self.own_size) * part)
            outer, _, inner = around_axis(self.op.operands[0].static_shape, axis)
            sizes = [site.number(size) for size in (self.n, *lengths, outer, inner, self.parts)]
            arrays = [[*map(site.address, side)] for side in (self.op.results, self.op.operands)]
            call_shared(site.f, each_tile, *arrays, tables, own, *sizes, part, variant=self.variant)


def tables_size(points: Size, longest: Size) -> Size:
    """The elements of the tables, for a transform that may be padded to `longest`."""
    return round_up(2 * (2 * points + 3 * longest + _ALIGNED), _ALIGNED)


def buffers_size(longest: Size, lanes: int) -> Size:
    return round_up(4 * lanes * (longest + _SKEW), _ALIGNED)


def _roots(order: int) -> np.ndarray:
    """exp(-2 pi i k / order), as pairs of floats."""
    pairs: np.ndarray = as_real(np.exp(-1j * math.tau / order * np.arange(order)))
    return pairs


def _plan(
    f: Function, tables: Pointer, n: Numeric, may_convolve: bool
) -> bluestein.ChirpConvolution:
    padded = bluestein.padded_length(f, n) if may_convolve else f.const(0)
    roots = Points(tables)
    padded_roots = roots + 2 * n
    return bluestein.ChirpConvolution(n, roots, padded, padded_roots, padded_roots + 2 * padded)


def _halved(f: Function, n: Numeric, may_halve: bool) -> tuple[Numeric, Numeric]:
    is_halved = (n & 1 == 0) & may_halve
    return is_halved, f.select(is_halved, n >> 1, n)


def _buffers(
    f: Function, own: Pointer, plan: bluestein.ChirpConvolution, lanes: int
) -> tuple[Points, Points]:
    first = Points(own, lanes)
    return first, first + (f.maximum(plan.n, plan.padded) + _SKEW)


def fill_tables(
    f: Function, tables: Pointer, own: Pointer, n: Numeric, lanes: int, may_halve: bool
) -> None:
    plan = _plan(f, tables, _halved(f, n, may_halve)[1], may_convolve=True)
    call_shared(f, _fill_roots, plan.roots.data, plan.n)
    with f.when(plan.padded > 0):
        call_shared(f, _fill_roots, plan.padded_roots.data, plan.padded)
        plan.fill_response(f, *_buffers(f, own, plan, lanes))


def _fill_roots(f: Function, table: Pointer, half: Numeric) -> None:
    """`_roots` of order 2 `half`. The second half is the first, negated."""
    lanes, roots = f.target.lanes("float64"), Points(table)
    step = -math.pi / half.cast("float64")
    with f.loop(half, step=lanes) as first:
        angle = (f.const_vector(range(lanes), "float64") + first.index.cast("float64")) * step
        roots[first.index] = Complex(*[part(f, angle).cast(table.dtype) for part in (cos, sin)])
    for start, width in each_vector(f, 2 * half, f.target.lanes(table.dtype)):
        (roots.at(half) + start).store(-(table + start).load(width))


def each_tile(
    f: Function,
    results: list[Pointer],
    operands: list[Pointer],
    tables: Pointer,
    own: Pointer,
    n: Numeric,
    given: Numeric,
    wanted: Numeric,
    outer: Numeric,
    inner: Numeric,
    parts: Numeric,
    part: Numeric,
    variant: Variant,
) -> None:
    is_halved, points = _halved(f, n, len(results) + len(operands) < 4)
    plan, lanes = _plan(f, tables, points, variant.may_convolve), variant.lanes
    buffers = _buffers(f, own, plan, lanes)
    lines = outer if variant.is_last_axis else inner
    across = ceil_div(lines, lanes)
    start, stop = share_of(f, across if variant.is_last_axis else outer * across, 1, part, parts)
    with f.loop(stop, start) as each:
        if variant.is_last_axis:
            row = first = each.index * lanes
            column = f.const(0)
        else:
            row = each.index // across
            column = first = (each.index - row * across) * lanes
        tile = LineTile(variant, f.minimum(lines - first, lanes), inner)
        goals = [array + (row * wanted * inner + column) for array in results]
        sources = [array + (row * given * inner + column) for array in operands]
        transform_tile(f, tile, goals, sources, (given, wanted), is_halved, plan, buffers)
