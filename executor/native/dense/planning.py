"""Which ops the dense kernels take."""

import math
from collections.abc import Callable, Sequence

from dy2stat.executor.native.dense.convolution import Conv, ConvInput, ConvWeight
from dy2stat.executor.native.dense.kernel import Kernel
from dy2stat.executor.native.dense.matmul import Matmul, MatmulTerm
from dy2stat.executor.native.llvm import current_target
from dy2stat.executor.native.rounding import planned_size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op
from dy2stat.program.primitive import Primitive
from dy2stat.program.primitives.convolution import ConvGeometry
from dy2stat.program.sizes import has_outgrown

_LEAST_WORK = 64**3  # multiply-adds; below this, copying B into panels does not pay
_LEAST_SIDE = 8

# Where the image, the weight and the output are among (result, *operands).
CONVOLUTION_ROLES = {prim.conv: (1, 2, 0), prim.conv_input: (0, 2, 1), prim.conv_weight: (1, 0, 2)}
_CONVOLUTIONS: dict[Primitive, Callable[..., Kernel]] = {
    prim.conv: Conv,
    prim.conv_input: ConvInput,
    prim.conv_weight: ConvWeight,
}


def plan(op: Op, threads: int) -> Kernel | None:
    """The kernel for a convolution or a large matmul, and None for any other op."""
    if is_large_matmul(op):
        return plan_sum([op], threads)
    if op.primitive not in _CONVOLUTIONS or not _has_known_floats(op):
        return None
    kernel, order = _CONVOLUTIONS[op.primitive], CONVOLUTION_ROLES[op.primitive]
    shapes = [value.static_shape for value in (op.result, *op.operands)]
    image, weight, output = (shapes[i] for i in order)
    # The batch alone may be free. `simplify/image_tiles.py` has fixed the height and the width.
    image, output = ((shape[0], *map(int, shape[1:])) for shape in (image, output))
    geometry = ConvGeometry(*(op.attrs[name] for name in ConvGeometry._fields))
    return kernel(
        op.result.dtype, current_target(), threads, geometry, image, (*map(int, weight),), output
    )


def plan_sum(matmuls: Sequence[Op], threads: int) -> Kernel:
    """The kernel for the sum of large matmuls of one type. It takes the operands of each."""
    result = matmuls[0].result
    terms = [_term(matmul) for matmul in matmuls]
    return Matmul(result.dtype, current_target(), threads, result.static_shape, terms, passes=1)


def plan_shared(matmuls: Sequence[Op], threads: int) -> Kernel:
    """The kernel for like matmuls with one B. It takes the A of each, and then that B."""
    result = matmuls[0].result
    terms = [_term(matmuls[0])]
    return Matmul(result.dtype, current_target(), threads, result.static_shape, terms, len(matmuls))


def is_large_matmul(op: Op) -> bool:
    if op.primitive is not prim.matmul or not _has_known_floats(op):
        return False
    sides = op.result.static_shape[-2:]
    is_wide = min(map(planned_size, sides)) >= _LEAST_SIDE
    return is_wide and has_outgrown(math.prod(sides) * _term(op).depth, _LEAST_WORK)


def _term(matmul: Op) -> MatmulTerm:
    shape = matmul.operands[0].static_shape
    return MatmulTerm(shape[-2 if matmul.attrs["transpose_a"] else -1], **matmul.attrs)


def _has_known_floats(op: Op) -> bool:
    is_sized = all(value.type.size for value in (op.result, *op.operands))
    return is_sized and op.result.dtype in ("float32", "float64")
