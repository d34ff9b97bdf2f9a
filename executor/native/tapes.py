"""The stacked outputs of a loop."""

import math

from dy2stat.executor.native.codegen import deliver
from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.memory import Located
from dy2stat.executor.native.ops.iteration import each_index, offset_of, row_major_strides
from dy2stat.executor.native.site import Buffer, Handler, Site
from dy2stat.program import ir
from dy2stat.program import primitives as prim
from dy2stat.program.types import INT64, TensorType

_FIRST_BYTES = 1000  # so that a short tape of small items is allocated just once


def tape_for(site: Site, stack: ir.Value, no_memory: Handler) -> "Tape":
    has_known_items = prim.item_type(stack.type).is_static
    kind = Tape if stack.type.is_static else GrowingTape if has_known_items else RaggedTape
    return kind(site, stack, no_memory)


class Tape:
    """A stack of known shape. Each item is computed straight into its row where that can be."""

    def __init__(self, site: Site, stack: ir.Value, no_memory: Handler) -> None:
        self.site = site
        self.stack = site.located(stack)
        self.no_memory = no_memory
        self._row = site.unit.memory.slot(prim.item_type(stack.type))

    def row(self, position: Numeric) -> Located | None:
        """Call before each trip. Gives the place of its item, if that is known yet."""
        self.site.call_shared(_point_at_row, self.no_memory, [self._row, self.stack], position)
        return self._row

    def write(self, position: Numeric, item: Located) -> None:
        deliver(self.site, self._row, item, self.no_memory)

    def finish(self, count: Numeric) -> None:
        """Call after the last trip."""


def _point_at_row(_: Site, row: Buffer, stack: Buffer, position: Numeric) -> None:
    row.point_at(stack.bytes() + position * row.byte_size(), ())


class GrowingTape(Tape):
    """Any number of items. Until the end, the stack's length is how many it has room for."""

    def __init__(self, site: Site, stack: ir.Value, no_memory: Handler) -> None:
        super().__init__(site, stack, no_memory)
        site.call_shared(_clear, no_memory, [self.stack])

    def row(self, position: Numeric) -> Located | None:
        self.site.call_shared(_make_room, self.no_memory, [self.stack], position)
        return super().row(position)

    def finish(self, count: Numeric) -> None:
        self.site.call_shared(_set_length, self.no_memory, [self.stack], count)


def _clear(site: Site, array: Buffer) -> None:
    array.set_shape([site.count(size or 0) for size in array.type.shape])


def _make_room(site: Site, stack: Buffer, position: Numeric) -> None:
    room, *shape = stack.shape()
    with site.f.when(position >= room, rare=True):
        more = _FIRST_BYTES // (math.prod(shape) * stack.type.dtype.itemsize + 1)
        _set_length(site, stack, site.f.maximum(position + 1, 2 * room + more))


def _set_length(_: Site, stack: Buffer, count: Numeric) -> None:
    stack.allocate([count, *stack.shape()[1:]])


class RaggedTape(Tape):
    """Items whose shapes may differ. They wait in a log, and are padded once all are known.

    An entry of the log is the item's position, its shape, and its bytes in whole words. Until the
    end, the stack holds nothing but the largest shape so far.
    """

    def __init__(self, site: Site, stack: ir.Value, no_memory: Handler) -> None:
        super().__init__(site, stack, no_memory)
        self.log = site.unit.memory.allocate(TensorType(INT64, (None,)))
        for array in (self.stack, self.log):
            site.call_shared(_clear, no_memory, [array])

    def row(self, position: Numeric) -> None:
        return None

    def write(self, position: Numeric, item: Located) -> None:
        self.site.call_shared(_log_item, self.no_memory, [self.stack, self.log, item], position)

    def finish(self, count: Numeric) -> None:
        self.site.call_shared(_pad_items, self.no_memory, [self.stack, self.log], count)
        self.site.unit.memory.release(self.log)


def _log_item(site: Site, stack: Buffer, log: Buffer, item: Buffer, position: Numeric) -> None:
    f, shape, size = site.f, item.shape(), item.byte_size()
    stack.set_shape([0, *(f.maximum(f.const(0) + a, b) for a, b in zip(stack.shape()[1:], shape))])
    (used,), header = log.shape(), [position, *shape]
    entry = log.allocate([used + len(header) + (size + 7) // 8]) + used
    for index, word in enumerate(header):
        entry[index] = word
    f.copy((entry + len(header)).cast("uint8"), item.bytes(), size)


def _pad_items(site: Site, stack: Buffer, log: Buffer, count: Numeric) -> None:
    _set_length(site, stack, count)
    f, itemsize = site.f, stack.type.dtype.itemsize
    padded, strides = stack.bytes(), row_major_strides(stack.shape())
    f.zero(padded, stack.byte_size())
    with f.loop(count, carry=[log.data()]) as entries:
        (entry,) = entries.carried
        position, *shape = (entry[index] for index in range(len(strides)))
        data = entry + len(strides)
        with each_index(f, shape[:-1]) as row:
            source = data.cast("uint8") + offset_of(row, row_major_strides(shape)) * itemsize
            goal = padded + offset_of([position, *row], strides) * itemsize
            f.copy(goal, source, shape[-1] * itemsize)
        entries.next(data + (math.prod(shape) * itemsize + 7) // 8)
