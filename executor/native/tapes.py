"""The stacked outputs of a loop, in buffers that grow as it runs."""

import math

from dy2stat.executor.native.llvm import Numeric
from dy2stat.executor.native.memory import Located
from dy2stat.executor.native.ops.iteration import each_index, offset_of, row_major_strides
from dy2stat.executor.native.site import Buffer, Handler, Site
from dy2stat.program import ir
from dy2stat.program.types import INT64, TensorType

_FIRST_BYTES = 1000  # so that a short tape of small items is allocated just once


class Tape:
    """Items of one known shape, each written straight to its position.

    Until the end, the stack's length is the number of items that it has room for.
    """

    def __init__(self, site: Site, stack: ir.Value, no_memory: Handler) -> None:
        self.site = site
        self.stack = site.located(stack)
        self.no_memory = no_memory
        site.call_shared(_clear, no_memory, [self.stack])

    def write(self, position: Numeric, item: Located) -> None:
        self.site.call_shared(_write_item, self.no_memory, [self.stack, item], position)

    def finish(self, count: Numeric) -> None:
        self.site.call_shared(_set_length, self.no_memory, [self.stack], count)


def _clear(site: Site, array: Buffer) -> None:
    array.set_shape([site.count(size or 0) for size in array.type.shape])


def _write_item(site: Site, stack: Buffer, item: Buffer, position: Numeric) -> None:
    room, size = stack.shape()[0], item.byte_size()
    with site.f.when(position >= room, rare=True):
        more = _FIRST_BYTES // (size + 1)
        _set_length(site, stack, site.f.maximum(position + 1, 2 * room + more))
    site.f.copy(stack.bytes() + position * size, item.bytes(), size)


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
        site.call_shared(_clear, no_memory, [self.log])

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
