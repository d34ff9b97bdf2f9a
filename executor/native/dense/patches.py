"""An image laid out so that a convolution is a matmul.

The matrix of patches has a row for each channel and tap of the kernel, and a column for each
output pixel. Taps that lie above one another, a whole number of strides apart, see the same
pixels shifted by whole lines. So one plane serves them all, and their rows are overlapping
slices of it: a 3 by 3 kernel copies the image three times, not nine.
"""

from collections.abc import Iterator

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.matrix import Index, Matrix
from dy2stat.executor.native.rounding import round_up
from dy2stat.program.primitives.convolution import ConvGeometry

Plane = tuple[int, ...]  # height and width


class Patches:
    """The patches of `channels` channels, for a `band` of the output: some of its whole lines.

    Several small images can lie side by side, so that their lines together fill the vectors.
    """

    def __init__(
        self,
        geometry: ConvGeometry,
        image: Plane,
        kernel: Plane,
        band: Plane,
        channels: int,
        images: int,
    ) -> None:
        self.geometry, self.image, self.kernel, self.channels = geometry, image, kernel, channels
        self.rows, self.columns = channels * kernel[0] * kernel[1], band[0] * images * band[1]
        stride, dilation = geometry.stride, geometry.dilation
        self._taps = [divmod(tap * dilation[0], stride[0]) for tap in range(kernel[0])]
        self._phases = sorted({phase for _, phase in self._taps})
        self._lines, self._width = band[0] + self._taps[-1][0], band[1]
        self._line_size = images * self._width
        self._channel_size = len(self._phases) * kernel[1] * self._lines * self._line_size
        # One channel at a time is staged with its padding, so that no read needs a bounds check.
        self._staged_lines = self._lines * stride[0]
        reach = (kernel[1] - 1) * dilation[1] + self._width * stride[1]
        self._staged_width = max(reach, geometry.padding[2] + image[1])
        self._staged_size = round_up(self._staged_lines * self._staged_width, 64)

    @property
    def scratch(self) -> int:
        """The number of elements that it takes, with room to read a vector past the last row."""
        return self._staged_size + round_up(self.channels * self._channel_size, 64) + 64

    def matrix(self, f: Function, memory: Pointer) -> Matrix:
        channel, tap, column = np.ogrid[: self.channels, : self.kernel[0], : self.kernel[1]]
        shift, phase = np.array(self._taps).T[:, tap]
        plane = np.searchsorted(self._phases, phase) * self.kernel[1] + column
        offsets = channel * self._channel_size + (plane * self._lines + shift) * self._line_size
        return Matrix(memory + self._staged_size, f.data(offsets.astype("int64")))

    def unfold(
        self, f: Function, memory: Pointer, image: Pointer, slot: Numeric, first_line: Index
    ) -> None:
        """Fill the `slot`th image of `memory`, for the band from output line `first_line`."""
        g = f.module.function("unfold", [memory.type, image.type, "int64", "int64"])
        staged, source, place, line = g.params
        g.zero(staged, self._staged_size)
        with g.loop(self.channels) as channel:
            for padded, pixels, count in self._image_runs(g, staged, source, channel.index, line):
                padded.store(pixels.load(count))
            for padded, plane, count in self._plane_runs(g, staged, channel.index, place):
                step = self.geometry.stride[1]
                plane.store(padded.load(count * step).shuffle(range(0, count * step, step)))
        f.call(g.finish(), memory, image, slot, first_line)

    def fold(self, f: Function, memory: Pointer, image: Pointer, slot: Numeric) -> None:
        """The transpose of `unfold`, for a band that is the whole output."""
        g = f.module.function("fold", [memory.type, image.type, "int64"])
        staged, goal, place = g.params
        if self._staged_lines < self.geometry.padding[0] + self.image[0]:
            g.zero(goal, self.channels * self.image[0] * self.image[1])  # lines that no tap meets
        with g.loop(self.channels) as channel:
            g.zero(staged, self._staged_size)
            for padded, plane, count in self._plane_runs(g, staged, channel.index, place):
                step, values = self.geometry.stride[1], plane.load(count)
                if step > 1:
                    picks = [count if lane % step else lane // step for lane in range(count * step)]
                    values = values.shuffle(picks, values.like(0)) if count > 1 else values
                padded.store(padded.load(values.lanes) + values)
            for padded, pixels, count in self._image_runs(g, staged, goal, channel.index, 0):
                pixels.store(padded.load(count))
        f.call(g.finish(), memory, image, slot)

    def _image_runs(
        self, f: Function, staged: Pointer, image: Pointer, channel: Numeric, first_line: Index
    ) -> Iterator[tuple[Pointer, Pointer, int]]:
        """Emits loops over the runs of one channel's pixels: where each is staged, and stored."""
        (height, width), (top, _, left, _) = self.image, self.geometry.padding
        first = first_line * self.geometry.stride[0] - f.const(top)
        stop = f.minimum(first + self._staged_lines, height)
        with f.loop(stop, start=f.maximum(first, 0)) as line:
            padded = staged + ((line.index - first) * self._staged_width + left)
            pixels = image + (channel * height + line.index) * width
            for start, count in runs(f, width, f.target.lanes(staged.dtype)):
                yield padded + start, pixels + start, count

    def _plane_runs(
        self, f: Function, staged: Pointer, channel: Numeric, slot: Numeric
    ) -> Iterator[tuple[Pointer, Pointer, int]]:
        """Emits loops over the runs of one channel's planes: where each is staged, and stored."""
        (down, across), lanes = self.geometry.stride, f.target.lanes(staged.dtype)
        columns = np.arange(self.kernel[1]) * self.geometry.dilation[1]
        corners = np.add.outer(np.array(self._phases) * self._staged_width, columns)
        planes = staged + (self._staged_size + channel * self._channel_size + slot * self._width)
        with f.loop(corners.size) as plane:
            corner = staged + f.data(corners.astype("int64"))[plane.index]
            with f.loop(self._lines) as line:
                padded = corner + line.index * (down * self._staged_width)
                stored = planes + (plane.index * self._lines + line.index) * self._line_size
                for start, count in runs(f, self._width, lanes if across <= 4 else 1):
                    yield padded + start * across, stored + start, count


def runs(f: Function, total: int, longest: int) -> Iterator[tuple[Index, int]]:
    """Emits the `for` body for runs that cover `total`, each a power of two long."""
    start = total // longest * longest
    if start:
        with f.loop(start, step=longest) as loop:
            yield loop.index, longest
    while start < total:
        count = 1 << (total - start).bit_length() - 1
        yield start, count
        start += count
