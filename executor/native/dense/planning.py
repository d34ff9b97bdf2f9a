"""Which ops the dense kernels take."""

from typing import Any

from dy2stat.executor.native.dense.convolution import Conv, ConvInput, ConvWeight
from dy2stat.executor.native.dense.kernel import Kernel
from dy2stat.executor.native.dense.matmul import Matmul, Term
from dy2stat.executor.native.llvm import current_target
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.primitives.convolution import ConvGeometry

_LEAST_WORK = 64**3  # multiply-adds; below this, copying B into panels does not pay
_LEAST_SIDE = 8

# The kernel, and where the image, the weight and the output are among (result, *operands).
_CONVOLUTIONS: dict[Any, Any] = {
    prim.conv: (Conv, (1, 2, 0)),
    prim.conv_input: (ConvInput, (0, 2, 1)),
    prim.conv_weight: (ConvWeight, (1, 0, 2)),
}


def plan(op: Op, threads: int) -> Kernel | None:
    """The kernel for a convolution or a large matrix product, and None for any other op."""
    if op.primitive is not prim.matmul and op.primitive not in _CONVOLUTIONS:
        return None
    values, dtype = [op.result, *op.operands], op.result.dtype
    if dtype not in ("float32", "float64") or not all(value.type.size for value in values):
        return None
    shapes: list[Any] = [value.shape for value in values]
    if op.primitive is prim.matmul:
        term = Term(shapes[1][-2 if op.attrs["transpose_a"] else -1], **op.attrs)
        rows, columns = shapes[0][-2:]
        if min(rows, columns) < _LEAST_SIDE or rows * columns * term.depth < _LEAST_WORK:
            return None
        return Matmul(dtype, current_target(), threads, shapes[0], [term])
    kernel, order = _CONVOLUTIONS[op.primitive]
    geometry = ConvGeometry(*(op.attrs[name] for name in ConvGeometry._fields))
    return kernel(dtype, current_target(), threads, geometry, *(shapes[i] for i in order))
