"""Matmuls with vectors along the summed axis, for a result that is thin beside that axis.

A few rows would not earn back a transposed copy of B, and a few columns would not fill a vector.
"""

import math

from dy2stat.executor.native.llvm import current_target
from dy2stat.executor.native.memory import byte_size
from dy2stat.executor.native.ops.iteration import each_block
from dy2stat.executor.native.ops.small_matmul import LONGEST_SUM, count_matmul_parts, transpose_each
from dy2stat.executor.native.register_block import dot_products, most_rows, sum_each
from dy2stat.executor.native.rounding import ceil_div, even_block, power_of_two_in
from dy2stat.executor.native.site import Site, Size
from dy2stat.executor.native.step import OpStep
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.sizes import Dim, has_outgrown, is_concrete, typical

_WIDEST_BLOCK, _TALLEST_BLOCK = 4, 8
_FEW_ROWS = 16
# With a shorter sum, adding across the lanes costs more than it saves.
_DEPTH_PER_ROW, _VECTORS_PER_COLUMN = 8, 2


class DotProducts(OpStep):
    def __init__(self, op: Op, threads: int) -> None:
        super().__init__(op)
        self.key = self.signature()
        *batch, self.rows, self.depth = op.operands[0].static_shape
        self.batch, self.columns = math.prod(batch), op.result.static_shape[-1]
        self.parts = count_matmul_parts(self.batch, self.rows, self.columns * self.depth, threads)
        self.copies_b = not op.attrs["transpose_b"]
        self.scratch_bytes = byte_size(op.operands[1].type) * self.copies_b

    @staticmethod
    def suits(op: Op) -> bool:
        if op.primitive is not prim.matmul or op.attrs["transpose_a"] or not op.result.is_float:
            return False
        if not all(value.type.size for value in op.operands):
            return False
        (rows, columns), depth = op.result.static_shape[-2:], op.operands[0].static_shape[-1]
        is_late = isinstance(depth, Dim) and not depth.is_known_at_entry
        if is_late or not is_concrete([rows, columns]):
            return False
        lanes = current_target().lanes(op.result.dtype)
        if rows <= _FEW_ROWS:
            is_thin = op.attrs["transpose_b"] and _DEPTH_PER_ROW * rows <= typical(depth)
        else:
            least_depth = _VECTORS_PER_COLUMN * lanes * columns
            is_thin = 2 * columns <= lanes and least_depth <= typical(depth)
        return is_thin and not has_outgrown(depth, LONGEST_SUM * lanes + 1)

    def describe(self) -> str:
        return f"dot products for {super().describe()}"

    def emit(self, site: Site) -> None:
        if self.copies_b:
            b = site.address(self.op.operands[1])
            goal = site.scratch().cast(b.dtype)
            transpose_each(site, goal, b, self.batch, self.depth, self.columns)
        with site.in_parallel(self.parts) as part:
            self._multiply(site, part)

    def _multiply(self, site: Site, part: Size) -> None:
        f, rows, columns, depth = site.f, self.rows, self.columns, site.fixed_or_free(self.depth)
        c, a, b = map(site.address, (self.op.result, *self.op.operands))
        b = site.scratch().cast(b.dtype) if self.copies_b else b
        lanes = f.target.lanes(c.dtype)
        width = min(_WIDEST_BLOCK, lanes, power_of_two_in(columns))
        height = even_block(rows, min(most_rows(f.target.registers, width), _TALLEST_BLOCK))
        # The operand of the longer side is read once. Threads share that side, or a larger batch.
        long, short = ((columns, width), (rows, height))[:: 1 if rows <= columns else -1]
        shares: list[tuple[Size, Size]] = [(part, site.count(self.parts)), (0, 1)]
        of_batch, of_side = shares[:: 1 if typical(self.batch) > ceil_div(*long) else -1]
        with (
            each_block(f, site.count(self.batch), 1, *of_batch) as item,
            each_block(f, *long, *of_side) as outer,
            each_block(f, *short, 0, 1) as inner,
        ):
            column, row = (outer, inner) if rows <= columns else (inner, outer)
            row += item * rows
            left, right = a + row * depth, b + (item * columns + column) * depth
            lefts = [left + i * depth for i in range(height)]
            rights = [right + i * depth for i in range(width)]
            products = dot_products(f, lefts, rights, depth, lanes, self.depth % lanes != 0)
            for i, sums in enumerate(products):
                (c + ((row + i) * columns + column)).store(sum_each(sums))
