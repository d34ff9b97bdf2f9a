"""Random numbers as a pure function of a key, so that any draw can be recomputed."""

import math

import numpy as np

from dy2stat.program.primitive import Primitive, sample
from dy2stat.program.primitives.checks import check_sizes
from dy2stat.program.types import COUNT, FLOAT32, FLOAT64, Array, DType, Shape, TensorType

# The constants of SplitMix64 (Steele, Lea and Flood, 2014): a stride, then shift and multiply.
RANDOM_STRIDE = 0x9E3779B97F4A7C15
RANDOM_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _mix(bits: Array) -> Array:
    for shift, factor in RANDOM_ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits


def _random_type(key: TensorType, *, sizes: Shape, dtype: np.dtype) -> TensorType:
    check_sizes(sizes)
    if key != COUNT or dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"cannot draw {dtype.name} numbers with a key of type {key}")
    return TensorType(dtype, sizes)


def _random(key: Array, *, sizes: tuple[int, ...], dtype: DType) -> Array:
    check_sizes(sizes)
    steps = np.arange(1, math.prod(sizes) + 1, dtype=np.uint64) * np.uint64(RANDOM_STRIDE)
    bits = _mix(_mix(np.reshape(key, 1).astype(np.uint64)) + steps)
    digits = np.finfo(dtype).nmant + 1
    fractions: Array = (bits >> np.uint64(64 - digits)).astype(dtype) * 2.0**-digits
    return fractions.reshape(sizes)


# Uniform on [0, 1). Element i is the top bits of mix(mix(key) + (i + 1) * stride).
random = Primitive(
    "random",
    _random_type,
    _random,
    samples=[sample(np.array(-7), sizes=(3, 7), dtype=dtype) for dtype in (FLOAT32, FLOAT64)],
)
