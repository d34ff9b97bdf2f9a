"""Primitives that take complex numbers apart and put them together. All are real-linear."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2stat.program.primitive import JOINTLY, Primitive, Rule, sample
from dy2stat.program.primitives.checks import common_dtype
from dy2stat.program.types import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    TensorType,
    broadcast_shapes,
    complex_dtype,
    may_equal,
    real_dtype,
)

COMPLEX_SAMPLE = np.array([[1 + 2j, -0.5 + 1j, 0.3 - 2j], [-1 - 1j, 2 + 0.1j, 0.7j]])


def parts_dtype(z: TensorType) -> DType:
    if z.dtype.kind != "c":
        raise TypeError(f"needs a complex dtype, not {z.dtype.name}")
    return real_dtype(z.dtype)


def dtype_of_parts(*parts: TensorType) -> DType:
    """The complex dtype that these are the parts of."""
    dtype = common_dtype(*parts)
    if dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"needs float32 or float64, not {dtype.name}")
    return complex_dtype(dtype)


def _complex_type(x: TensorType, y: TensorType) -> TensorType:
    return TensorType(dtype_of_parts(x, y), broadcast_shapes(x.shape, y.shape))


def _complex(x: Array, y: Array) -> Array:
    z = np.empty(np.broadcast_shapes(x.shape, y.shape), complex_dtype(x.dtype))
    z.real, z.imag = x, y
    return z


complex_: Primitive = Primitive(
    "complex",
    _complex_type,
    _complex,
    vjp=[lambda grad, *_: real(grad), lambda grad, *_: imag(grad)],
    elementwise=True,
    linear=JOINTLY,
    samples=[sample((2, 3), (3,))],
)


def _of_complex(
    name: str,
    infer: Callable[[TensorType], TensorType],
    numpy: Callable[[Array], Array],
    vjp: Rule,
    **options: Any,
) -> Primitive:
    samples = [sample(COMPLEX_SAMPLE)]
    return Primitive(
        name, infer, numpy, [vjp], linear=[0], takes_complex=True, samples=samples, **options
    )


def _part_type(z: TensorType) -> TensorType:
    return TensorType(parts_dtype(z), z.shape)


real: Primitive = _of_complex(
    "real",
    _part_type,
    np.real,
    lambda grad, *_: complex_(grad, grad.dtype.type(0)),
    elementwise=True,
)
imag: Primitive = _of_complex(
    "imag",
    _part_type,
    np.imag,
    lambda grad, *_: complex_(grad.dtype.type(0), grad),
    elementwise=True,
)


def _conj_type(z: TensorType) -> TensorType:
    parts_dtype(z)
    return z


conj: Primitive = _of_complex(
    "conj", _conj_type, np.conjugate, lambda grad, *_: conj(grad), elementwise=True
)


def _as_real_type(z: TensorType) -> TensorType:
    return TensorType(parts_dtype(z), (*z.shape, 2))


# The same memory as floats: a new last axis holds the real and the imaginary part.
as_real: Primitive = _of_complex(
    "as_real",
    _as_real_type,
    lambda z: np.asarray(z, order="C")[..., None].view(real_dtype(z.dtype)),
    lambda grad, *_: as_complex(grad),
)


def _as_complex_type(x: TensorType) -> TensorType:
    if not may_equal(x.shape[-1:], (2,)):
        raise ValueError(f"needs a last axis of size 2, for the two parts, not {x}")
    return TensorType(dtype_of_parts(x), x.shape[:-1])


as_complex: Primitive = Primitive(
    "as_complex",
    _as_complex_type,
    lambda x: np.ascontiguousarray(x).view(complex_dtype(x.dtype)).reshape(x.shape[:-1]),
    vjp=[lambda grad, *_: as_real(grad)],
    linear=[0],
    samples=[sample((3, 2))],
)
