"""An `fft` whose sizes are all read as it runs, on one thread."""

from dy2stat.executor.native.fourier import bluestein, stockham
from dy2stat.executor.native.fourier.step import buffers_size, each_tile, fill_tables, tables_size
from dy2stat.executor.native.fourier.tile import Variant
from dy2stat.executor.native.matrix import call_shared
from dy2stat.executor.native.ops.iteration import around_axis
from dy2stat.executor.native.site import Site
from dy2stat.executor.native.step import OpStep
from dy2stat.program.ir import Op
from dy2stat.program.types import replace_axis

_VARIANT = Variant(lanes=4, is_last_axis=False, radices=stockham.RADICES, may_convolve=True)
_LONGEST = 2**40  # points, so that the size of the workspace cannot overflow


class UnsizedFft(OpStep):
    takes_empty = True
    scratch_bytes = None

    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self.key = self.signature()

    def emit(self, site: Site) -> None:
        f, op, axis = site.f, self.op, self.op.attrs["axis"]
        operands = [site.buffer(x) for x in op.operands[: len(op.operands) - op.size_operands]]
        results, shape = [site.buffer(x) for x in op.results], operands[0].shape()
        site.require_equal(operands[-1].shape(), shape)
        (outer, given, inner), (n, wanted) = around_axis(shape, axis), site.sizes(op)
        limits = [n // 2 + 1 if len(side) == 1 else n for side in (results, operands)]
        site.fault_if((n < 1) | (n > _LONGEST) | (given > limits[0]) | (wanted > limits[1]))
        for result in results:
            result.reserve(replace_axis(shape, axis, wanted))
        site.end_if(outer * wanted * inner == 0)
        longest, dtype = n * bluestein.MOST_PADDING, operands[0].type.dtype
        start = tables_size(n, longest)
        size = (start + buffers_size(longest, _VARIANT.lanes)) * dtype.itemsize
        tables, has_real_side = site.workspace(size).cast(dtype), len(operands + results) < 4
        buffers = tables + start
        call_shared(
            f, fill_tables, tables, buffers, n, lanes=_VARIANT.lanes, may_halve=has_real_side
        )
        arrays = [[x.data() for x in side] for side in (results, operands)]
        sizes = n, given, wanted, outer, inner
        call_shared(f, each_tile, *arrays, tables, buffers, *sizes, 1, 0, variant=_VARIANT)
