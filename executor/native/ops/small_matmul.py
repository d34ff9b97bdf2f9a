"""Matmuls that are small or narrow, in register blocks of exactly the size they need."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from dy2stat.executor.native.llvm import Numeric, Pointer, current_target
from dy2stat.executor.native.matrix import Matrix, copy_transposed
from dy2stat.executor.native.memory import aligned, byte_size
from dy2stat.executor.native.ops.iteration import count_parts, each_block
from dy2stat.executor.native.register_block import Factors, RegisterBlock, matmul_work, most_rows
from dy2stat.executor.native.rounding import ceil_div, planned_size, power_of_two_in, round_up
from dy2stat.executor.native.site import Site, Size
from dy2stat.executor.native.step import OpStep
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.sizes import Dim, at_most

LARGEST_TRANSPOSED = 1 << 16  # elements; a larger matrix is not worth a transposed copy
_NARROW = 8
LONGEST_SUM = 1024  # terms; a longer sum is done in pieces, to lose fewer digits


class Orientation(NamedTuple):
    """A matmul whose vectors run along `columns`. If `swapped`, it is B'A' in place of AB."""

    rows: int
    columns: int
    depth: int
    transpose_a: bool
    transpose_b: bool
    swapped: bool

    @staticmethod
    def of(op: Op) -> "Orientation":
        first, second = op.attrs["transpose_a"], op.attrs["transpose_b"]
        rows, columns = op.result.static_shape[-2:]
        depth = prim.summed_size(op.operands[0].static_shape, op.attrs)
        if columns == 1:
            return Orientation(1, rows, depth, False, not first, True)
        m, n, k = map(planned_size, (rows, columns, depth))
        fills_more_lanes = first and n < _NARROW and m >= 8 * n and k >= 16
        spares_transposing_b = second and 1 < m < _NARROW and n * k > LARGEST_TRANSPOSED
        if fills_more_lanes or (spares_transposing_b and n > m):
            return Orientation(columns, rows, depth, not second, not first, True)
        return Orientation(rows, columns, depth, first, second, False)


def is_matvec(op: Op) -> bool:
    """Whether the op multiplies a vector with rows that lie in memory along the summed axis."""
    form = Orientation.of(op)
    return form.rows == 1 and (form.transpose_b or form.columns == 1)


def count_matmul_parts(batch: int, rows: int, size_of_b: int, threads: int) -> int:
    return count_parts(batch * matmul_work(rows, size_of_b) // 4, threads)


def transpose_each(site: Site, goal: Pointer, source: Pointer, batch: int, *shape: int) -> None:
    rows, columns = map(site.count, shape)
    with site.f.loop(site.count(batch)) as item:
        start = item.index * (rows * columns)
        matrices = Matrix(goal + start, rows), Matrix(source + start, columns)
        copy_transposed(site.f, *matrices, rows, columns)


class SmallMatmul(OpStep):
    def __init__(self, op: Op, threads: int) -> None:
        super().__init__(op)
        self.key = self.signature()
        self.form = form = Orientation.of(op)
        self.batch = math.prod(op.result.static_shape[:-2])
        self.parts = count_matmul_parts(self.batch, form.rows, form.columns * form.depth, threads)
        self.a, self.b = op.operands[:: -1 if form.swapped else 1]
        self.transposes_result = form.swapped and form.rows != 1
        self.transposed_b_bytes = aligned(byte_size(self.b.type)) * form.transpose_b
        self.scratch_bytes = (
            self.transposed_b_bytes + byte_size(op.result.type) * self.transposes_result
        )

    def emit(self, site: Site) -> None:
        form = self.form
        if form.transpose_b:
            given = site.address(self.b)
            transpose_each(site, self._right(site), given, self.batch, form.columns, form.depth)
        with site.in_parallel(self.parts) as part:
            self._multiply(site, part)
        if self.transposes_result:
            result = site.address(self.op.result)
            transpose_each(site, result, self._goal(site), self.batch, form.rows, form.columns)

    def _right(self, site: Site) -> Pointer:
        return site.scratch().cast(self.b.dtype) if self.form.transpose_b else site.address(self.b)

    def _goal(self, site: Site) -> Pointer:
        if not self.transposes_result:
            return site.address(self.op.result)
        return (site.scratch() + site.number(self.transposed_b_bytes)).cast(self.b.dtype)

    def _multiply(self, site: Site, part: Size) -> None:
        form, a, b, c = self.form, site.address(self.a), self._right(site), self._goal(site)
        height, vectors = _choose_block(form, current_target().lanes(c.dtype))
        rows, columns, depth = map(site.count, form[:3])
        axes = [(self.batch, 1), (form.columns, sum(vectors[-1])), (form.rows, height)]
        f, down = site.f, list[Size](range(height))
        masks: list[Numeric | None] = [None] * len(vectors)
        # A free side may be shorter than a block. Its last row then repeats, and masks cut it off.
        if isinstance(form.rows, Dim):
            down = [f.minimum(rows - 1, row) for row in down]
        if isinstance(form.columns, Dim):
            masks = [f.first_lanes(columns - offset, lanes) for offset, lanes in vectors]
        with self._each_block(site, part, axes) as (item, column, row):
            left = Matrix(a + item * (rows * depth), rows if form.transpose_a else depth)
            left = left.transposed(form.transpose_a).starting_at(row, 0)
            right = Matrix(b + (item * (depth * columns) + column), columns)
            goal = Matrix(c + ((item * rows + row) * columns + column), columns)

            def factors(k: Numeric) -> tuple[Iterator[Numeric], list[Numeric]]:
                of_a, of_b = left.starting_at(0, k), right.at(k)
                loaded = [(of_b + at).load(n, mask) for (at, n), mask in zip(vectors, masks)]
                return (of_a.at(i).load() for i in down), loaded

            block = RegisterBlock(f, c.dtype, height, [lanes for _, lanes in vectors])
            if at_most(form.depth, LONGEST_SUM):
                totals = block.interleaved_sum(factors, depth)
            else:
                totals = _long_sum(block, factors, depth)
            places = (goal.at(i) + offset for i in down for offset, _ in vectors)
            for place, total, mask in zip(places, totals, masks * height):
                place.store(total, mask)

    @contextmanager
    def _each_block(
        self, site: Site, part: Size, axes: Sequence[tuple[int, int]], shared: int | None = None
    ) -> Iterator[list[Size]]:
        """Step along each (extent, step). The parts share out the axis with the most steps."""
        if not axes:
            yield []
            return
        if shared is None:
            steps = [ceil_div(planned_size(extent), step) for extent, step in axes]
            shared = steps.index(max(steps))
        (extent, step), parts = axes[0], site.count(self.parts) if shared == 0 else 1
        with (
            each_block(site.f, site.count(extent), step, part, parts) as first,
            self._each_block(site, part, axes[1:], shared - 1) as rest,
        ):
            yield [first, *rest]


def _choose_block(form: Orientation, lanes: int) -> tuple[int, list[tuple[int, int]]]:
    """The rows of a block, and the offset and the lanes of each of its vectors."""
    if isinstance(form.columns, Dim):
        form = form._replace(columns=round_up(planned_size(form.columns), lanes))
    form = form._replace(rows=planned_size(form.rows))
    lanes = min(lanes, power_of_two_in(form.columns))
    across, registers = ceil_div(form.columns, lanes), current_target().registers

    def cost(block: tuple[int, int]) -> tuple[float, int]:
        height, count = block
        blocks = ceil_div(form.rows, height) * ceil_div(across, count)
        return blocks * (height * count + 0.25 * (height + count)), height * count

    blocks = itertools.product(range(1, min(form.rows, 8) + 1), range(1, min(across, 8) + 1))
    height, count = min((b for b in blocks if b[0] <= most_rows(registers, b[1])), key=cost)
    width = min(count * lanes, form.columns)
    rest = width - (count - 1) * lanes
    last = 1 << (rest - 1).bit_length()  # it overlaps the vector before, rather than stick out
    return height, [*((i * lanes, lanes) for i in range(count - 1)), (width - last, last)]


def _long_sum(block: RegisterBlock, factors: Factors, depth: Size) -> list[Numeric]:
    f = block.f
    with f.loop(depth, step=LONGEST_SUM, carry=block.zeros()) as piece:
        count = f.minimum(depth - piece.index, LONGEST_SUM)
        sums = block.interleaved_sum(lambda k: factors(k + piece.index), count)
        piece.next(*(total + more for total, more in zip(piece.carried, sums)))
    return piece.results
