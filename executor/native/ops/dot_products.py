"""`A B'` for an A of a few rows, which would not earn back a transposed copy of B."""

import math

from dy2stat.executor.native.llvm import current_target
from dy2stat.executor.native.ops.iteration import each_block
from dy2stat.executor.native.ops.small_matmul import LONGEST_SUM, count_matmul_parts
from dy2stat.executor.native.register_block import dot_products, most_rows, sum_each
from dy2stat.executor.native.rounding import ceil_div
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import OpStep
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.sizes import is_concrete

_COLUMNS = 4  # of a block of results
_MOST_ROWS = 16
_DEPTH_PER_ROW = 8  # with less, the sums across lanes cost more than that copy


class DotProducts(OpStep):
    def __init__(self, op: Op, threads: int) -> None:
        super().__init__(op)
        self.key = self.signature()
        *batch, self.rows, self.depth = op.operands[0].static_shape
        self.batch, self.columns = math.prod(batch), op.result.static_shape[-1]
        self.parts = count_matmul_parts(self.batch, self.rows, self.columns * self.depth, threads)

    @staticmethod
    def suits(op: Op) -> bool:
        if (
            op.primitive is not prim.matmul
            or op.attrs["transpose_a"]
            or not op.attrs["transpose_b"]
        ):
            return False
        if not (op.result.is_float and all(value.type.size for value in op.operands)):
            return False
        (rows, depth), (columns, _) = (value.static_shape[-2:] for value in op.operands)
        longest = LONGEST_SUM * current_target().lanes(op.result.dtype)
        return (
            is_concrete([rows, depth, columns])
            and rows <= _MOST_ROWS
            and columns >= _COLUMNS
            and _DEPTH_PER_ROW * rows <= depth <= longest
        )

    def describe(self) -> str:
        return f"dot products for {super().describe()}"

    def emit(self, site: Site) -> None:
        rows, columns, depth = self.rows, self.columns, self.depth
        target = current_target()
        lanes = target.lanes(self.op.result.dtype)
        width = min(_COLUMNS, lanes)
        height = ceil_div(rows, ceil_div(rows, most_rows(target.registers, width)))
        with site.in_parallel(self.parts) as part:
            f, parts = site.f, site.count(self.parts)
            c, a, b = map(site.address, (self.op.result, *self.op.operands))
            with (
                f.loop(site.count(self.batch)) as item,
                each_block(f, columns, width, part, parts) as column,
                each_block(f, rows, height, 0, 1) as row,
            ):
                row += item.index * rows
                left = a + row * depth
                right = b + (item.index * columns + column) * depth
                lefts = [left + i * depth for i in range(height)]
                rights = [right + i * depth for i in range(width)]
                products = dot_products(f, lefts, rights, depth, lanes, depth % lanes != 0)
                for i, sums in enumerate(products):
                    (c + ((row + i) * columns + column)).store(sum_each(sums))
