"""Which ops the dense kernels take."""

import math
from collections.abc import Sequence
from typing import Any

from dy2stat.executor.native.dense.convolution import Conv, ConvInput, ConvWeight
from dy2stat.executor.native.dense.kernel import Kernel
from dy2stat.executor.native.dense.matmul import Matmul, MatmulTerm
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
    if is_large_product(op):
        return plan_sum([op], threads)
    if op.primitive not in _CONVOLUTIONS or not _has_known_floats(op):
        return None
    kernel, order = _CONVOLUTIONS[op.primitive]
    shapes = [value.shape for value in (op.result, *op.operands)]
    geometry = ConvGeometry(*(op.attrs[name] for name in ConvGeometry._fields))
    return kernel(op.result.dtype, current_target(), threads, geometry, *(shapes[i] for i in order))


def plan_sum(products: Sequence[Op], threads: int) -> Kernel:
    """The kernel for the sum of large products of one type. It takes the operands of each."""
    result: Any = products[0].result
    terms = [_term(product) for product in products]
    return Matmul(result.dtype, current_target(), threads, result.shape, terms, passes=1)


def plan_shared(products: Sequence[Op], threads: int) -> Kernel:
    """The kernel for like products with one B. It takes the A of each, and then that B."""
    result: Any = products[0].result
    terms = [_term(products[0])]
    return Matmul(result.dtype, current_target(), threads, result.shape, terms, len(products))


def is_large_product(op: Op) -> bool:
    if op.primitive is not prim.matmul or not _has_known_floats(op):
        return False
    sides: Any = op.result.shape[-2:]
    return min(sides) >= _LEAST_SIDE and math.prod(sides) * _term(op).depth >= _LEAST_WORK


def _term(product: Op) -> MatmulTerm:
    shape: Any = product.operands[0].shape
    return MatmulTerm(shape[-2 if product.attrs["transpose_a"] else -1], **product.attrs)


def _has_known_floats(op: Op) -> bool:
    is_sized = all(value.type.size for value in (op.result, *op.operands))
    return is_sized and op.result.dtype in ("float32", "float64")
