"""The ops that only a lowered program holds. They are in no traced or saved one."""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.primitive import PRIMITIVES, Operand, Primitive
from dy2stat.program.primitives.checks import common_dtype
from dy2stat.program.types import Array, Shape, TensorType, may_equal, replace_axis


def _common_type(*parts: TensorType) -> TensorType:
    if not may_equal(parts[0].shape, parts[-1].shape):
        raise ValueError(f"the parts {parts[0]} and {parts[-1]} differ in shape")
    return TensorType(common_dtype(*parts), parts[0].shape)


def _interleave_type(re: TensorType, im: TensorType) -> TensorType:
    dtype, shape = _common_type(re, im)
    return TensorType(dtype, (*shape, 2))


def _interleave(re: Operand, im: Operand) -> Operand:
    columns = [prim.reshape(part, sizes=(*prim.shape_of(part), 1)) for part in (re, im)]
    return prim.concat(*columns, axis=len(re.shape))


# The two parts side by side, along a new last axis.
interleave = Primitive("interleave", _interleave_type, _interleave, decomposition=_interleave)


def _deinterleave_type(pairs: TensorType) -> list[TensorType]:
    return [TensorType(pairs.dtype, pairs.shape[:-1])] * 2


def _deinterleave(pairs: Operand) -> tuple[Operand, ...]:
    shape = prim.shape_of(pairs)[:-1]
    columns = [prim.slice_(pairs, axis=len(shape), step=1, sizes=(i, 1)) for i in range(2)]
    return tuple(prim.reshape(column, sizes=shape) for column in columns)


deinterleave = Primitive(
    "deinterleave", _deinterleave_type, _deinterleave, decomposition=_deinterleave
)


def _fft_type(*parts: TensorType, axis: int, real: bool, sizes: Shape) -> list[TensorType]:
    dtype, shape = _common_type(*parts)
    return [TensorType(dtype, replace_axis(shape, axis, sizes[1]))] * (1 if real else 2)


def _fft(*parts: Array, axis: int, real: bool, sizes: tuple[int, int]) -> tuple[Array, ...]:
    x = prim.complex_(*parts) if len(parts) == 2 else parts[0]
    y = prim.fourier(x, axis=axis, inverse=False, real=real, mirrored=False, norm=0.0, sizes=sizes)
    return (y,) if real else (np.real(y), np.imag(y))


# operands: a real signal, or the two parts of a complex one
# results:  the two parts of the transform, or with `real` just the first
# It is the forward `fourier`, with no norm and no mirror images.
fft = Primitive("fft", _fft_type, _fft)

del PRIMITIVES[interleave.name], PRIMITIVES[deinterleave.name], PRIMITIVES[fft.name]
