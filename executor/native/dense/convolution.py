"""Convolution and its two transposes: the three products of weights, patches and outputs."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2stat.executor.native.dense.kernel import CACHE_BYTES, Kernel, ceil_div, unravel
from dy2stat.executor.native.dense.matrix import Index, Matrix, copy_transposed
from dy2stat.executor.native.dense.patches import Patches
from dy2stat.executor.native.dense.product import Product
from dy2stat.executor.native.llvm import Function, Pointer, Target, Value
from dy2stat.program.primitives.convolution import ConvGeometry

Shape = tuple[int, ...]


class _Convolution(Kernel):
    """`channels` and `filters` count the input and output channels of one group."""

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
        self.geometry, self.groups = geometry, geometry.groups
        self.batch, self.channels, self.filters = image[0], weight[1], weight[0] // self.groups
        self.image, self.kernel = image[2:], weight[2:]
        self.lines, self.width = output[2:]
        self.taps = math.prod(self.kernel)
        self._divide()

    def _divide(self) -> None:
        """Choose the parts and their scratch memory."""
        raise NotImplementedError

    def _patches(self, lines: int, channels: int) -> Patches:
        return Patches(self.geometry, self.image, self.kernel, (lines, self.width), channels)

    def _fits_cache(self, lines: int, channels: int) -> bool:
        return self._patches(lines, channels).scratch * self.dtype.itemsize <= CACHE_BYTES

    def _occupies_threads(self, parts: int) -> bool:
        return parts % self.threads == 0 or parts >= 4 * self.threads

    def _pixels(self, images: Pointer, item: Value, group: Value, channel: Index) -> Pointer:
        plane = (item * self.groups + group) * self.channels + channel
        return images + plane * math.prod(self.image)

    def _outputs(self, outputs: Pointer, item: Value, group: Value, line: Index) -> Matrix:
        """Filters by pixels."""
        first = (item * self.groups + group) * self.filters
        return Matrix(outputs + (first * self.lines + line) * self.width, self.lines * self.width)

    def _weights(self, weights: Pointer, group: Value, channel: Index) -> Matrix:
        """Filters by channels and taps."""
        first = group * (self.filters * self.channels) + channel
        return Matrix(weights + first * self.taps, self.channels * self.taps)


class Conv(_Convolution):
    """outputs = weights patches, for one band of one image at a time."""

    def _divide(self) -> None:
        def suits(lines: int) -> bool:
            parts = self.batch * self.groups * self.lines // lines
            return self._fits_cache(lines, self.channels) and self._occupies_threads(parts)

        self.band = _best_divisor(self.lines, ceil_div(3 * self.lanes, self.width), suits)
        self.patches = self._patches(self.band, self.channels)
        self.grid = self.batch, self.groups, self.lines // self.band
        self.parts, self.thread_scratch = math.prod(self.grid), self.patches.scratch

    def emit_part(
        self, f: Function, part: Value, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        outputs, images, weights = arrays
        item, group, band = unravel(part, *self.grid)
        patches, line = self.patches, band * self.band
        patches.unfold(f, own, self._pixels(images, item, group, 0), line)
        Product(self.dtype, self.target, self.filters, patches.columns, patches.rows).emit(
            f,
            self._outputs(outputs, item, group, line),
            self._weights(weights, group, 0),
            patches.matrix(f, own),
            panels=None,
        )


class ConvInput(_Convolution):
    """patches = weights' outputs, folded back into a few channels of one image at a time."""

    def _divide(self) -> None:
        def suits(channels: int) -> bool:
            parts = self.batch * self.groups * self.channels // channels
            return self._fits_cache(self.lines, channels) and self._occupies_threads(parts)

        block = _best_divisor(self.channels, 1, suits)
        patches = self.patches = self._patches(self.lines, block)
        self.product = Product(self.dtype, self.target, patches.rows, patches.columns, self.filters)
        self.grid = self.batch, self.groups, self.channels // block
        self.parts = math.prod(self.grid)
        self.thread_scratch = patches.scratch + self.product.scratch

    def emit_part(
        self, f: Function, part: Value, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        images, outputs, weights = arrays
        item, group, block = unravel(part, *self.grid)
        patches, channel = self.patches, block * self.patches.channels
        f.zero(own, patches.scratch)
        self.product.emit(
            f,
            patches.matrix(f, own),
            self._weights(weights, group, channel).transposed(),
            self._outputs(outputs, item, group, 0),
            panels=own + patches.scratch,
            accumulate=True,  # the rows overlap
        )
        patches.fold(f, own, self._pixels(images, item, group, channel))


class ConvWeight(_Convolution):
    """weights' = patches outputs', summed over each slice of the batch and then over the slices."""

    def _divide(self) -> None:
        least_lines = ceil_div(64, self.width)
        self.band = _best_divisor(
            self.lines, least_lines, lambda lines: self._fits_cache(lines, min(self.channels, 16))
        )
        block = _best_divisor(self.channels, 1, lambda size: self._fits_cache(self.band, size))
        patches = self.patches = self._patches(self.band, block)
        self.product = Product(self.dtype, self.target, patches.rows, self.filters, patches.columns)
        self.steps = self.batch * self.lines // self.band
        blocks = self.groups * self.channels // block
        self.slices = 1 if self._occupies_threads(blocks) else min(self.threads, self.steps)
        self.grid = self.slices, self.groups, self.channels // block
        self.parts = math.prod(self.grid)
        self.thread_scratch = patches.scratch + self.product.scratch
        self.shared_scratch = self.parts * patches.rows * self.filters

    def emit_part(
        self, f: Function, part: Value, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        _, images, outputs = arrays
        share, group, block = unravel(part, *self.grid)
        patches, channel = self.patches, block * self.patches.channels
        total = Matrix(shared + part * (patches.rows * self.filters), self.filters)
        f.zero(total.data, patches.rows * self.filters)
        first, last = (edge * self.steps // self.slices for edge in (share, share + 1))
        with f.loop(last, start=first) as step:
            item, band = unravel(step.index, self.batch, self.lines // self.band)
            patches.unfold(f, own, self._pixels(images, item, group, channel), band * self.band)
            self.product.emit(
                f,
                total,
                patches.matrix(f, own),
                self._outputs(outputs, item, group, band * self.band).transposed(),
                panels=own + patches.scratch,
                accumulate=True,
            )

    def emit(
        self, f: Function, operands: Sequence[Pointer], result: Pointer, scratch: Pointer
    ) -> None:
        super().emit(f, operands, result, scratch)
        g = f.module.function("gather_weights", [scratch.cast(self.dtype).type] * 2)
        totals, weights = g.params
        size, rows = self.shared_scratch // self.slices, self.channels * self.taps
        with g.loop(self.slices, start=1) as share, g.loop(size, step=self.lanes) as at:
            mask, total = g.first_lanes(size - at.index, self.lanes), totals + at.index
            more = (total + share.index * size).load(self.lanes, mask)
            total.store(total.load(self.lanes, mask) + more, mask)
        with g.loop(self.groups) as group:
            source = Matrix(totals + group.index * (rows * self.filters), self.filters)
            copy_transposed(g, self._weights(weights, group.index, 0), source, rows, self.filters)
        f.call(g.finish(), scratch, result)


def _best_divisor(total: int, least: int, suits: Callable[[int], bool]) -> int:
    """The largest divisor of `total` that suits, or else the first that is at least `least`."""
    divisors = [size for size in range(min(least, total), total + 1) if total % size == 0]
    return next(filter(suits, reversed(divisors)), divisors[0])
