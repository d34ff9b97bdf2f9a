"""Loops and index arithmetic on sizes that may be known only at run time."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.llvm.basic_blocks import LoopBlock
from dy2stat.executor.native.rounding import ceil_div, power_of_two_in
from dy2stat.executor.native.site import Site, Size
from dy2stat.program.ir import Value
from dy2stat.program.sizes import least, typical

_WORK_PER_THREAD = 100_000  # light operations on elements; with fewer, a thread is not worth it


def row_major_strides(shape: Sequence[Size]) -> list[Size]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride = _times(stride, size)
    return strides[::-1]


def offset_of(index: Sequence[Size], strides: Sequence[Size]) -> Size:
    """The offset of an index, which may lack its last entries."""
    terms = [_times(position, stride) for position, stride in zip(index, strides)]
    terms = [term for term in terms if isinstance(term, Numeric) or term]
    return sum(terms[1:], terms[0]) if terms else 0


def _times(a: Size, b: Size) -> Size:
    for known, other in ((a, b), (b, a)):
        if isinstance(known, int) and known in (0, 1):
            return other if known else 0
    return a * b


def around_axis(shape: Sequence[Size], axis: int) -> tuple[Size, Size, Size]:
    """A shape as three sizes: before `axis`, along it and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


@contextmanager
def each_index(f: Function, shape: Sequence[Size]) -> Iterator[list[Numeric]]:
    with ExitStack() as loops:
        yield [loops.enter_context(f.loop(size)).index for size in shape]


def each_vector(f: Function, count: Size, lanes: int) -> Iterator[tuple[Size, int]]:
    """Cover `count` elements exactly once. Yields an offset and a width for each piece of code."""
    whole = count & -lanes
    if isinstance(whole, Numeric) or whole:
        with f.loop(whole, step=lanes) as vectors:
            yield vectors.index, lanes
    if isinstance(count, Numeric):
        with f.loop(count, start=whole) as rest:
            yield rest.index, 1
        return
    while whole < count:
        width = power_of_two_in(count - whole)
        yield whole, width
        whole += width


def count_parts(work: int, threads: int) -> int:
    """One part for each thread, or just one. Where `work` is a free size, each call decides."""
    return 1 + (threads - 1) * least(work // (2 * _WORK_PER_THREAD), 1)


def share_of(f: Function, extent: Size, step: int, part: Size, parts: Size) -> tuple[Size, Size]:
    """Where one part of `range(0, extent, step)` starts and stops."""
    if isinstance(parts, int) and parts == 1:
        return 0, extent

    def bounds() -> tuple[Numeric, Numeric]:
        trips = ceil_div(extent, step)
        start, stop = (trips * edge // parts * step for edge in (part, part + 1))
        return start, f.minimum(stop, extent)

    if isinstance(parts, int):
        return bounds()
    with f.when(parts > 1, default=[f.const(0), f.const(0) + extent], rare=True) as divided:
        divided.give(*bounds())  # two divisions, which a short loop would feel
    return divided.results[0], divided.results[1]


class Share(NamedTuple):
    """One thread's part of a step."""

    f: Function
    part: Size = 0
    parts: Size = 1

    def bounds(self, extent: Size, step: int = 1) -> tuple[Size, Size]:
        return share_of(self.f, extent, step, self.part, self.parts)

    def loop(self, extent: Size, step: int = 1) -> AbstractContextManager[LoopBlock]:
        start, stop = self.bounds(extent, step)
        return self.f.loop(stop, start, step)


@contextmanager
def in_shares(site: Site, work: int) -> Iterator[Share]:
    """Threads share the body if `work` is worth it. It must fetch its addresses and sizes anew."""
    parts = count_parts(work, site.unit.threads)
    with site.in_parallel(parts) as part:
        yield Share(site.f, part, site.count(parts))


def has_blocks(x: Value, axis: int) -> bool:
    """Whether the axes before this one leave something for threads to share."""
    return x.type.is_static and typical(math.prod(x.static_shape[:axis])) > 1


def work_by_blocks(x: Value, axis: int, per_element: int = 1) -> int:
    """The work on `x` that threads can share, if each takes whole lines along `axis`."""
    return per_element * x.static_size if has_blocks(x, axis) else 0


@contextmanager
def each_block(f: Function, extent: Size, step: int, part: Size, parts: Size) -> Iterator[Size]:
    """Yields the start of each block of one part. A last one that would stick out is moved back.

    If the extent is less than a block, that block starts at 0, and the caller must cut it short.
    """
    start, stop = share_of(f, extent, step, part, parts)
    last = f.maximum(extent - step, 0) if isinstance(extent, Numeric) else extent - step
    with f.loop(stop, start, step) as loop:
        is_even = step == 1 or (isinstance(extent, int) and extent % step == 0)
        yield loop.index if is_even else f.minimum(loop.index, last)
