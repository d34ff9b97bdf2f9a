"""The stacked outputs of a loop, in buffers that grow as it runs."""

import math

from dy2stat.executor.native.llvm import Value
from dy2stat.executor.native.ops.iteration import each_index, offset_of, row_major_strides
from dy2stat.executor.native.site import Buffer, Handler, Site
from dy2stat.program import ir
from dy2stat.program.types import INT64, TensorType

_WORDS = TensorType(INT64, (None,))


class Tape:
    """Items of one known shape, each written straight to its position."""

    def __init__(self, site: Site, stack: ir.Value, no_memory: Handler) -> None:
        self.site = site
        self.stack = site.buffer(stack)
        self.no_memory = no_memory

    def write(self, position: Value, item: Buffer) -> None:
        self.stack.allocate([position + 1, *item.shape()], self.no_memory)
        size = item.byte_size()
        self.site.f.copy(self.stack.bytes() + position * size, item.bytes(), size)

    def finish(self, count: Value) -> None:
        self.stack.allocate([count, *self.stack.shape()[1:]], self.no_memory)


class RaggedTape(Tape):
    """Items whose shapes may differ. They wait in a log, and are padded once all are known.

    An entry of the log is the item's position, its shape, and its bytes in whole words.
    """

    def __init__(self, site: Site, stack: ir.Value, no_memory: Handler) -> None:
        super().__init__(site, stack, no_memory)
        self.place = site.unit.memory.allocate(_WORDS)
        self.log = site.buffer_at(self.place, _WORDS)
        self.log.set_shape([0])
        # Until the end, the stack's shape is the largest of the items' so far.
        self.stack.set_shape([site.count(size or 0) for size in stack.shape])

    def write(self, position: Value, item: Buffer) -> None:
        f, shape, size = self.site.f, item.shape(), item.byte_size()
        largest = [f.maximum(f.const(0) + a, b) for a, b in zip(self.stack.shape()[1:], shape)]
        self.stack.set_shape([0, *largest])
        (used,), header = self.log.shape(), [position, *shape]
        entry = self.log.allocate([used + len(header) + (size + 7) // 8], self.no_memory) + used
        for index, word in enumerate(header):
            entry[index] = word
        f.copy((entry + len(header)).cast("uint8"), item.bytes(), size)

    def finish(self, count: Value) -> None:
        super().finish(count)
        f, itemsize = self.site.f, self.stack.type.dtype.itemsize
        padded, strides = self.stack.bytes(), row_major_strides(self.stack.shape())
        f.zero(padded, self.stack.byte_size())
        with f.loop(count, carry=[self.log.data()]) as entries:
            (entry,) = entries.carried
            position, *shape = (entry[index] for index in range(len(strides)))
            data = entry + len(strides)
            with each_index(f, shape[:-1]) as row:
                source = data.cast("uint8") + offset_of(row, row_major_strides(shape)) * itemsize
                goal = padded + offset_of([position, *row], strides) * itemsize
                f.copy(goal, source, shape[-1] * itemsize)
            entries.next(data + (math.prod(shape) * itemsize + 7) // 8)
        self.site.unit.memory.release(self.place)
