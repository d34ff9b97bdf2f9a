"""The code that loads a vector from patches, at a place where their edges may cross it."""

from collections.abc import Sequence

from dy2stat.executor.native.fusion.patchwork import Blend, Box
from dy2stat.executor.native.llvm import Numeric, Pointer
from dy2stat.executor.native.ops.iteration import offset_of
from dy2stat.executor.native.site import Site, Size
from dy2stat.program.sizes import at_most

_LONGEST_INT32_AXIS = 2**30


class Edges:
    """Says which lanes of the vector at `index` lie in a box. No other lane touches memory."""

    def __init__(
        self, site: Site, shape: tuple[int, ...], index: Sequence[Size], lanes: int
    ) -> None:
        self.site, self.f, self.shape, self.index, self.lanes = site, site.f, shape, index, lanes
        self._counter = "int32" if at_most(shape[-1], _LONGEST_INT32_AXIS) else "int64"
        self._tests: dict[tuple[int, int, int], Numeric] = {}
        self._columns: dict[int, Numeric] = {}
        self._masks: dict[Box, Numeric] = {}

    def is_inside(self, box: Box) -> Numeric:
        """Whether the whole vector is."""
        last = box.stops[-1] - (self.lanes - 1)
        return self._has_row(box) & self._is_between(len(self.shape) - 1, box.starts[-1], last)

    def mask(self, box: Box) -> Numeric:
        """One comparison: a lane's distance from the box's first column, against its width."""
        if box not in self._masks:
            f, start, stop = self.f, box.starts[-1], box.stops[-1]
            width = f.select(self._has_row(box), self.site.number(stop - start), 0)
            unsigned = f"u{self._counter}"
            self._masks[box] = self._distances(start).bitcast(unsigned) < width.cast(unsigned)
        return self._masks[box]

    def load(self, origin: Pointer, strides: Sequence[int], box: Box) -> Numeric:
        """The lanes of the vector that lie in `box`. The others hold anything.

        `origin` is where index 0 would be, which need not be inside the array.
        """
        f, lanes, stride = self.f, self.lanes, strides[-1]
        steps = [self.site.count(stride) for stride in strides]
        if stride == 0 or box.stops[-1] - box.starts[-1] == 1:
            # One element for all lanes. A row outside the box reads the box's corner instead.
            corner = [self.site.number(start) for start in box.starts]
            own, spare = (
                origin + offset_of(x, steps) for x in ([*self.index[:-1], corner[-1]], corner)
            )
            element: Pointer = f.select(self._has_row(box), own, spare)
            return element.load().splat(lanes)
        first = origin + offset_of(self.index, steps)
        if stride == 1:
            return first.load(lanes, self.mask(box))
        if stride == -1:
            back = range(lanes - 1, -1, -1)
            return (first + (1 - lanes)).load(lanes, self.mask(box).shuffle(back)).shuffle(back)
        return first.gather(f.const_vector(range(lanes)) * steps[-1], self.mask(box))

    def _has_row(self, box: Box) -> Numeric:
        result = self.f.const(True, "bool")
        for axis, size in enumerate(self.shape[:-1]):
            if (box.starts[axis], box.stops[axis]) != (0, size):
                result &= self._is_between(axis, box.starts[axis], box.stops[axis])
        return result

    def _is_between(self, axis: int, start: int, stop: int) -> Numeric:
        key = axis, start, stop
        if key not in self._tests:
            position, number = self.index[axis], self.site.number
            self._tests[key] = (number(start) <= position) & (number(stop) > position)
        return self._tests[key]

    def _distances(self, start: int) -> Numeric:
        if start not in self._columns:
            lanes = self.f.const_vector(range(self.lanes), self._counter)
            position = (self.f.const(0) + self.index[-1]).cast(self._counter)
            self._columns[start] = (lanes + position) - self.site.number(start).cast(self._counter)
        return self._columns[start]


def blended(total: Numeric, item: Numeric, blend: Blend) -> Numeric:
    if blend is Blend.SET:
        return item
    return total + item if blend is Blend.ADD else total - item
