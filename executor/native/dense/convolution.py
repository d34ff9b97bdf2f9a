"""Convolution and its two transposes: the three matmuls of weights, patches and outputs."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2stat.executor.native.dense.gemm import Gemm, add_dot_products
from dy2stat.executor.native.dense.kernel import CACHE_BYTES, Kernel, Sized, unravel
from dy2stat.executor.native.dense.patches import Patches, runs
from dy2stat.executor.native.llvm import Function, Numeric, Pointer, Target, pointer
from dy2stat.executor.native.matrix import Matrix, call_shared, copy_transposed
from dy2stat.executor.native.rounding import ceil_div, planned_size, round_up
from dy2stat.program.primitives.convolution import ConvGeometry
from dy2stat.program.sizes import Dim

Shape = tuple[int, ...]


class _Piece(NamedTuple):
    """Where the images, the band of output lines and the block of channels of one matmul start."""

    image: Numeric
    line: Numeric
    group: Numeric
    channel: Numeric


class _Convolution(Kernel):
    """`channels` and `filters` count the input and output channels of one group.

    A thread's scratch holds the patches, the outputs of images that lie side by side, and panels.
    """

    def __init__(
        self,
        dtype: np.dtype,
        target: Target,
        threads: int,
        geometry: ConvGeometry,
        image: Shape,
        weight: Shape,
        output: Shape,
    ) -> None:
        super().__init__(dtype, target, threads, math.prod(output) * math.prod(weight[1:]))
        # A stride that is never taken may be any size, and must not set that of the scratch memory.
        stride = tuple(step if size > 1 else 1 for step, size in zip(geometry.stride, output[2:]))
        self.geometry, self.groups = geometry._replace(stride=stride), geometry.groups
        self.batch, self.channels, self.filters = image[0], weight[1], weight[0] // self.groups
        self.image, self.kernel = image[2:], weight[2:]
        self.lines, self.width = output[2:]
        self.taps, pixels = math.prod(self.kernel), self.lines * self.width
        most_images = 4 * self.lanes // pixels if pixels < 2 * self.lanes else 1
        self.images = 1
        if not isinstance(self.batch, Dim):
            most_images = min(most_images, ceil_div(self.batch, self.threads))
            self.images = _best_divisor(self.batch, 1, lambda count: count <= most_images)
        self.is_glue = self.images == 1
        self.band, self.block = self._choose_band_and_block()
        self.grid = self._grid(self.band, self.block)
        self.parts, self.patches = math.prod(self.grid), self._patches(self.band, self.block)
        self.gemm = Gemm(dtype, target, *self._gemm_size(self.patches))
        gathered = self.filters * self.patches.columns if self.images > 1 else 0
        self.panels_start = self.patches.scratch + round_up(gathered, 64)
        self.thread_scratch = self.panels_start + self.gemm.scratch

    @abstractmethod
    def _choose_band_and_block(self) -> tuple[int, int]:
        """How many output lines and input channels one matmul covers."""

    @abstractmethod
    def _gemm_size(self, patches: Patches) -> tuple[int, int, int]:
        """The matmul's rows, columns and depth."""

    def _grid(self, band: int, block: int) -> Shape:
        return self.batch // self.images, self.lines // band, self.groups, self.channels // block

    def _piece(self, index: Numeric) -> _Piece:
        images, band, group, block = unravel(index, *map(self.size, self.grid))
        return _Piece(images * self.images, band * self.band, group, block * self.block)

    def _patches(self, band: int, block: int) -> Patches:
        plane = band, self.width
        return Patches(self.geometry, self.image, self.kernel, plane, block, self.images)

    def _fits_cache(self, band: int, block: int) -> bool:
        return self._patches(band, block).scratch * self.dtype.itemsize <= CACHE_BYTES

    def _occupies_threads(self, parts: int) -> bool:
        parts = planned_size(parts)
        return parts % self.threads == 0 or parts >= 4 * self.threads

    def _suits(self, band: int, block: int) -> bool:
        parts = math.prod(self._grid(band, block))
        return self._fits_cache(band, block) and self._occupies_threads(parts)

    def _best_band(self, suits: Callable[[int], bool]) -> int:
        return _best_divisor(self.lines, ceil_div(3 * self.lanes, self.width), suits)

    def _weights(self, weights: Pointer, group: Numeric, channel: Numeric | int) -> Matrix:
        """Filters by channels and taps."""
        first = group * (self.filters * self.channels) + channel
        return Matrix(weights + first * self.taps, self.channels * self.taps)

    def _each_image(
        self, f: Function, images: Pointer, piece: _Piece
    ) -> Iterator[tuple[Pointer, Numeric]]:
        """Emits a loop over the piece's images: the first pixel of each, and its slot."""
        with f.loop(self.images) as slot:
            group = (piece.image + slot.index) * self.groups + piece.group
            first = (group * self.channels + piece.channel) * math.prod(self.image)
            yield images + first, slot.index

    def _unfold(self, f: Function, own: Pointer, images: Pointer, piece: _Piece) -> Matrix:
        for image, slot in self._each_image(f, images, piece):
            self.patches.unfold(f, own, image, slot, piece.line)
        return self.patches.matrix(f, own)

    def _outputs(self, own: Pointer, outputs: Pointer, piece: _Piece) -> Matrix:
        """Filters by pixels: in place for one image, and in scratch memory for several."""
        if self.images > 1:
            return Matrix(own + self.patches.scratch, self.patches.columns)
        return Matrix(self._output_line(outputs, piece), self.lines * self.width)

    def _output_line(self, outputs: Pointer, piece: _Piece) -> Pointer:
        first = (piece.image * self.groups + piece.group) * self.filters
        return outputs + (first * self.lines + piece.line) * self.width

    def _exchange_outputs(
        self, f: Function, own: Pointer, outputs: Pointer, piece: _Piece, gather: bool
    ) -> None:
        """Copy the outputs of several images into the matrix that `_outputs` gives, or back."""
        if self.images == 1:
            return
        matrix, first = self._outputs(own, outputs, piece), self._output_line(outputs, piece)
        with f.loop(self.images) as slot, f.loop(self.filters) as row, f.loop(self.band) as line:
            plane = slot.index * (self.groups * self.filters) + row.index
            stored = first + (plane * self.lines + line.index) * self.width
            gathered = matrix.at(row.index) + (line.index * self.images + slot.index) * self.width
            goal, source = (gathered, stored) if gather else (stored, gathered)
            for start, count in runs(f, self.width, self.lanes):
                (goal + start).store((source + start).load(count))


class Conv(_Convolution):
    """outputs = weights patches"""

    def _choose_band_and_block(self) -> tuple[int, int]:
        return self._best_band(lambda band: self._suits(band, self.channels)), self.channels

    def _gemm_size(self, patches: Patches) -> tuple[int, int, int]:
        return self.filters, patches.columns, patches.rows

    def emit_part(
        self, f: Function, part: Numeric, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        (outputs, images, weights), piece = arrays, self._piece(part)
        self.gemm.emit(
            f,
            [self._outputs(own, outputs, piece)],
            [self._weights(weights, piece.group, 0)],
            self._unfold(f, own, images, piece),
            panels=None,
        )
        self._exchange_outputs(f, own, outputs, piece, gather=False)


class ConvInput(_Convolution):
    """patches = weights' outputs, folded back into images."""

    def _choose_band_and_block(self) -> tuple[int, int]:
        # Bands would overlap in the image, and two threads would write the same pixels.
        block = _best_divisor(self.channels, 1, lambda block: self._suits(self.lines, block))
        return self.lines, block

    def _gemm_size(self, patches: Patches) -> tuple[int, int, int]:
        return patches.rows, patches.columns, self.filters

    def emit_part(
        self, f: Function, part: Numeric, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        (images, outputs, weights), piece = arrays, self._piece(part)
        f.zero(own, self.patches.scratch)
        self._exchange_outputs(f, own, outputs, piece, gather=True)
        self.gemm.emit(
            f,
            [self.patches.matrix(f, own)],
            [self._weights(weights, piece.group, piece.channel).transposed()],
            self._outputs(own, outputs, piece),
            panels=own + self.panels_start,
            accumulate=True,  # the rows overlap
        )
        for image, slot in self._each_image(f, images, piece):
            self.patches.fold(f, own, image, slot)


class ConvWeight(_Convolution):
    """weights' = patches outputs', summed over each share of the batch and then over the shares."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.steps, self.blocks = math.prod(self.grid[:2]), math.prod(self.grid[2:])
        self.shares = (
            1
            if self._occupies_threads(self.blocks)
            else min(self.threads, planned_size(self.steps))
        )
        self.parts = self.shares * self.blocks
        self.shared_scratch = self.parts * self.patches.rows * self.filters

    def _choose_band_and_block(self) -> tuple[int, int]:
        band = self._best_band(lambda band: self._fits_cache(band, min(self.channels, 16)))
        return band, _best_divisor(self.channels, 1, lambda block: self._fits_cache(band, block))

    def _gemm_size(self, patches: Patches) -> tuple[int, int, int]:
        return patches.rows, self.filters, patches.columns

    def emit_part(
        self, f: Function, part: Numeric, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        (_, images, outputs), (share, block) = arrays, unravel(part, self.shares, self.blocks)
        count = self.patches.rows * self.filters
        total = Matrix(shared + part * count, self.filters)
        f.zero(total.data, count)
        first, last = (edge * self.size(self.steps) // self.shares for edge in (share, share + 1))
        with f.loop(last, start=first) as step:
            piece = self._piece(step.index * self.blocks + block)
            self._exchange_outputs(f, own, outputs, piece, gather=True)
            a, b = self._unfold(f, own, images, piece), self._outputs(own, outputs, piece)
            if 4 * self.filters <= self.lanes:
                size, depth = self.gemm.size, self.gemm.depth
                call_shared(f, add_dot_products, total, a, b, size=size, depth=depth)
            else:
                panels = own + self.panels_start
                self.gemm.emit(f, [total], [a], b.transposed(), panels, accumulate=True)

    def emit(
        self, f: Function, arrays: Sequence[Pointer], scratch: Pointer, sized: Sized = int
    ) -> None:
        super().emit(f, arrays, scratch, sized)
        g = f.module.function("gather_weights", [pointer(self.dtype)] * 2)
        totals, weights = g.params
        size, rows = self.shared_scratch // self.shares, self.channels * self.taps
        with g.loop(self.shares, start=1) as share:
            for start, count in runs(g, size, self.lanes):
                total = totals + start
                total.store(total.load(count) + (total + share.index * size).load(count))
        with g.loop(self.groups) as group:
            source = Matrix(totals + group.index * (rows * self.filters), self.filters)
            copy_transposed(g, self._weights(weights, group.index, 0), source, rows, self.filters)
        f.call(g.finish(), scratch, arrays[0])


def _best_divisor(total: int, least: int, suits: Callable[[int], bool]) -> int:
    """The largest divisor of `total` that suits, or else the first that is at least `least`."""
    divisors = [size for size in range(min(least, total), total + 1) if total % size == 0]
    return next(filter(suits, reversed(divisors)), divisors[0])
