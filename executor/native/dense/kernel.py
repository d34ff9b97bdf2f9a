"""What the dense kernels have in common: work in parts, and scratch memory for each thread."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer, Target
from dy2stat.executor.native.rounding import round_up
from dy2stat.executor.native.threads import parallel
from dy2stat.program.sizes import Dim, greatest, least

CACHE_BYTES = 256 * 1024  # how much to keep hot: a safe share of any second-level cache
_WORK_PER_THREAD = 200_000  # multiply-adds; with fewer, a thread costs more than it saves
Sized = Callable[[int], Any]  # makes of a size an int, or if it is free, its value in emitted code


class Kernel(ABC):
    """One op on contiguous arrays whose sizes are fixed or free, and none of them 0."""

    parts: int
    thread_scratch: int  # in elements
    shared_scratch = 0
    is_glue = True  # a part has no hot loop of its own

    def __init__(self, dtype: np.dtype, target: Target, threads: int, work: int) -> None:
        self.dtype = dtype
        self.target = target
        self.lanes = target.lanes(dtype)
        self.busy_threads = greatest(1, least(threads, work // _WORK_PER_THREAD))
        self.threads = threads if isinstance(self.busy_threads, Dim) else self.busy_threads

    @property
    def scratch_bytes(self) -> int:
        return self._scratch_offset(self.threads) * self.dtype.itemsize

    def emit(
        self, f: Function, arrays: Sequence[Pointer], scratch: Pointer, sized: Sized = int
    ) -> None:
        """`arrays` are the results, which overlap nothing, and then the operands."""
        arrays = [array.cast(self.dtype) for array in (scratch, *arrays)]
        task = f.module.function(type(self).__name__, ["int64", "int64"])
        task.is_glue = self.is_glue
        part, thread = task.params
        shared, *data = (task.param(array.type) for array in arrays)
        self._free: dict[int, Numeric] = {}
        self._task = task
        own = shared + (self.size(self._scratch_offset(0)) + thread * self.size(self._own_scratch))
        self.emit_part(task, part, shared, own, *data)
        arguments = [*arrays, *map(sized, self._free)]
        parallel(f, task.finish(), arguments, sized(self.parts), sized(self.busy_threads))

    def size(self, size: int) -> Any:
        """A size for `emit_part` to compute with: an int, or if it is free, an argument."""
        if isinstance(size, Dim) and size not in self._free:
            self._free[size] = self._task.param("int64")
        return self._free.get(size, size)

    @abstractmethod
    def emit_part(
        self, f: Function, part: Numeric, shared: Pointer, own: Pointer, *arrays: Pointer
    ) -> None:
        """Do one part. `own` is this thread's scratch memory, and `shared` is everyone's."""

    @property
    def _own_scratch(self) -> int:
        return round_up(self.thread_scratch, 64)

    def _scratch_offset(self, thread: int) -> int:
        return round_up(self.shared_scratch, 64) + thread * self._own_scratch


def unravel(index: Numeric, *sizes: Numeric | int) -> list[Numeric]:
    """The position of element `index` in an array of shape `sizes`."""
    position = []
    for size in reversed(sizes):
        position.append(index % size)
        index //= size
    return position[::-1]
