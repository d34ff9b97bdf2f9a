"""The inner loop of every matmul: a block of sums that stays in registers.

Each step of the loop adds one outer product. The kernels differ only in where they find its two
factors, and in where they put the sums.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric, Pointer
from dy2stat.executor.native.rounding import ceil_div, power_of_two_in
from dy2stat.program.sizes import greatest

_LEAST_ROWS = 8
_BUSY_ACCUMULATORS = 8  # with fewer, each multiply-add waits for the one before it

Index = Numeric | int
# For a position along the sum: a scalar or a vector for each row, and a vector for each column.
# A generator for the rows loads each just before its use, which leaves more registers to the sums.
Factors = Callable[[Numeric], tuple[Iterable[Numeric], Sequence[Numeric]]]


def most_rows(registers: int, vectors: int, spare: int = 2) -> int:
    """How many rows of sums fit beside one row of factors and some `spare` registers."""
    return (registers - spare) // vectors - 1


def matmul_work(rows: int, size_of_b: int) -> int:
    """In multiply-adds. Reading B takes as long as multiplying several rows by it."""
    return greatest(rows, _LEAST_ROWS) * size_of_b


class RegisterBlock(NamedTuple):
    """`rows` rows of sums, each row with a vector of every width in `lanes`. Lists go by rows."""

    f: Function
    dtype: np.dtype
    rows: int
    lanes: Sequence[int]

    def zeros(self) -> list[Numeric]:
        return [self.f.const(0, self.dtype, lanes) for lanes in self.lanes] * self.rows

    def add(
        self, sums: Sequence[Numeric], left: Iterable[Numeric], right: Sequence[Numeric]
    ) -> list[Numeric]:
        """`sums` plus one outer product."""
        old, new = iter(sums), []
        for factor in left:
            splats = {lanes: factor.splat(lanes) for lanes in dict.fromkeys(self.lanes)}
            new += [self._multiply_add(splats[x.lanes], x, next(old)) for x in right]
        return new

    def _multiply_add(self, a: Numeric, b: Numeric, c: Numeric) -> Numeric:
        return self.f.fma(a, b, c) if self.dtype.kind == "f" else a * b + c

    def sum(
        self,
        factors: Factors,
        stop: Index,
        start: Index = 0,
        step: int = 1,
        onto: Sequence[Numeric] | None = None,
    ) -> list[Numeric]:
        """The sum of the outer products at `range(start, stop, step)`."""
        with self.f.loop(stop, start, step, carry=onto or self.zeros()) as loop:
            loop.next(*self.add(loop.carried, *factors(loop.index)))
        return loop.results

    def interleaved_sum(self, factors: Factors, count: Index) -> list[Numeric]:
        """The sum at `range(count)`. A small block deals the terms out to several copies of it."""
        zeros = self.zeros()
        size, copies = len(zeros), power_of_two_in(ceil_div(_BUSY_ACCUMULATORS, len(zeros)))
        if copies == 1:
            return self.sum(factors, count)
        whole, totals = count & -copies, zeros
        if isinstance(whole, Numeric) or whole:
            with self.f.loop(whole, step=copies, carry=zeros * copies) as loop:
                sums = []
                for copy in range(copies):
                    sums += self.add(loop.carried[copy * size :], *factors(loop.index + copy))
                loop.next(*sums)
            totals = [_tree_sum(loop.results[i::size]) for i in range(size)]
        if isinstance(count, int) and whole == count:
            return totals
        return self.sum(factors, count, start=whole, onto=totals)


def dot_products(
    f: Function,
    lefts: Sequence[Pointer],
    rights: Sequence[Pointer],
    depth: Index,
    lanes: int,
    is_ragged: bool,
) -> list[list[Numeric]]:
    """For each left and each right, a vector whose lanes add up to their dot product."""

    def factors(at: Index, mask: Numeric | None = None) -> tuple[Iterable[Numeric], list[Numeric]]:
        loaded = [(right + at).load(lanes, mask) for right in rights]
        return ((left + at).load(lanes, mask) for left in lefts), loaded

    width, whole = len(rights), depth & -lanes
    block = RegisterBlock(f, lefts[0].dtype, len(lefts), [lanes] * width)
    sums = block.sum(factors, whole, step=lanes)
    if is_ragged:
        sums = block.add(sums, *factors(whole, f.first_lanes(depth - whole, lanes)))
    return [sums[start : start + width] for start in range(0, len(sums), width)]


def sum_each(vectors: Sequence[Numeric]) -> Numeric:
    """The sum of each of 2^n vectors, in one vector. Near lanes go first: they move cheaply."""
    count, distance = len(vectors), 1
    assert count <= vectors[0].lanes
    while len(vectors) > 1:
        vectors = [_add_pairs(a, b, distance) for a, b in zip(vectors[::2], vectors[1::2])]
        distance *= 2
    (sums,) = vectors
    while sums.lanes > count:
        half = sums.lanes // 2
        sums = sums.shuffle(range(half)) + sums.shuffle(range(half, sums.lanes))
    return sums


def _add_pairs(a: Numeric, b: Numeric, distance: int) -> Numeric:
    """Add the lanes that are `distance` apart: a's into the lower of each pair, b's the upper."""
    own = [lane + a.lanes * bool(lane & distance) for lane in range(a.lanes)]
    return a.shuffle(own, b) + a.shuffle([lane ^ distance for lane in own], b)


def _tree_sum(values: Sequence[Numeric]) -> Numeric:
    half = len(values) // 2
    return _tree_sum(values[:half]) + _tree_sum(values[half:]) if half else values[0]
