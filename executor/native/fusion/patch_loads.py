"""The code that loads a vector from patches, at a place where their edges may cross it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from dy2stat.executor.native.fusion.patchwork import Blend, Box, interior
from dy2stat.executor.native.llvm import Numeric, Pointer
from dy2stat.executor.native.ops.iteration import offset_of
from dy2stat.executor.native.site import Site, Size
from dy2stat.program.sizes import at_most, typical

_LONGEST_INT32_AXIS = 2**30
_LONG_ROW = 8  # vectors, where a mask is cheap


class Edges:
    """Says which lanes of the vector at `index` lie in a box. No other lane touches memory.

    boxes: for the box of each patch that may cover only some lanes, what remains to be tested.
    absent: the boxes of the patches that are known to cover none.
    """

    def __init__(
        self,
        site: Site,
        shape: tuple[int, ...],
        index: Sequence[Size],
        lanes: int,
        boxes: Mapping[Box, Box],
        absent: Container[Box] = (),
    ) -> None:
        self.site, self.f, self.shape, self.index, self.lanes = site, site.f, shape, index, lanes
        self.boxes, self.absent = boxes, absent
        self._counter = "int32" if at_most(shape[-1], _LONGEST_INT32_AXIS) else "int64"
        self._tests: dict[tuple[int, int, int], Numeric] = {}
        self._columns: dict[int, Numeric] = {}
        self._masks: dict[Box, Numeric] = {}

    def interior(self) -> tuple[Numeric, Edges] | None:
        """Whether the vector is in the interior, and the edges that can cross it there.

        In long rows that is none. Short rows have few such vectors, so the interior is whole rows.
        """
        shortest = _LONG_ROW if self.f.target.name == "avx512" else _LONG_ROW // 2
        is_long = typical(self.shape[-1]) >= shortest * self.lanes
        for rank in range(len(self.shape) - (not is_long), 0, -1):
            shape = self.shape[:rank]
            leading = {key: Box(*(x[:rank] for x in box)) for key, box in self.boxes.items()}
            inner = interior(shape, tuple(leading.values()))
            if inner.volume and inner != Box.of(shape):
                break
        else:
            return None
        absent = {key for key, box in leading.items() if not box.fills_most_of(shape)}
        remaining = {
            key: Box((0,) * rank + box.starts[rank:], shape + box.stops[rank:])
            for key, box in self.boxes.items()
        }
        boxes = {key: box for key, box in remaining.items() if box != Box.of(self.shape)}
        is_inside = self.f.const(True, "bool")
        for axis, (start, stop) in enumerate(zip(*inner)):
            if (start, stop) != (0, shape[axis]):
                width = self.lanes if axis == len(self.shape) - 1 else 1
                is_inside &= self._is_between(axis, start, stop - (width - 1))
        return is_inside, Edges(self.site, self.shape, self.index, self.lanes, boxes, absent)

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
