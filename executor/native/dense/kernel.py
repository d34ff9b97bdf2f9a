"""What the dense kernels have in common: work in parts, and scratch memory for each thread."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer, Target
from dy2stat.executor.native.threads import parallel

CACHE_BYTES = 256 * 1024  # how much to keep hot: a safe share of any second-level cache
_WORK_PER_THREAD = 200_000  # multiply-adds; with fewer, a thread costs more than it saves
_Count = TypeVar("_Count", int, Numeric)


class Kernel(ABC):
    """One op on contiguous arrays of known shapes."""

    parts: int
    thread_scratch: int  # in elements
    shared_scratch = 0
    is_glue = True  # a part has no hot loop of its own

    def __init__(self, dtype: np.dtype, target: Target, threads: int, work: int) -> None:
        self.dtype = dtype
        self.target = target
        self.lanes = target.lanes(dtype)
        self.threads = max(1, min(threads, work // _WORK_PER_THREAD))

    @property
    def scratch_bytes(self) -> int:
        return self._scratch_offset(self.threads) * self.dtype.itemsize

    def emit(self, f: Function, arrays: Sequence[Pointer], scratch: Pointer) -> None:
        """`arrays` are the results, which overlap nothing, and then the operands."""
        arrays = [array.cast(self.dtype) for array in (scratch, *arrays)]
        task = f.module.function(type(self).__name__, ["int64", "int64"])
        task.is_glue = self.is_glue
        part, thread = task.params
        shared, *data = (task.param(array.type) for array in arrays)
        self.emit_part(task, part, shared, shared + self._scratch_offset(thread), *data)
        parallel(f, task.finish(), arrays, self.parts, self.threads)

    @abstractmethod
    def emit_part(
        self, f: Function, part: Numeric, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        """Do one part. `own` is this thread's scratch memory, and `shared` is everyone's."""

    def _scratch_offset(self, thread: _Count) -> _Count:
        return round_up(self.shared_scratch, 64) + thread * round_up(self.thread_scratch, 64)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def even_block(total: int, largest: int, multiple: int = 1) -> int:
    """The size that cuts `total` into as few blocks as `largest` does, but more evenly."""
    return round_up(ceil_div(total, ceil_div(total, max(largest, 1))), multiple)


def unravel(index: Numeric, *sizes: int) -> list[Numeric]:
    """The position of element `index` in an array of shape `sizes`."""
    position = []
    for size in reversed(sizes):
        position.append(index % size)
        index //= size
    return position[::-1]
