"""Random numbers as a pure function of a key, so that any draw can be recomputed."""

import math

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.checks import check_sizes
from dy2stat.program.primitives.elementwise import and_, cast, shift_right, xor
from dy2stat.program.primitives.shapes import iota, reshape, size_of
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


def random_bits(keys: Operand, count: Operand) -> Operand:
    """A row of `count` random int64 for each of a vector of keys. `random` takes their top bits."""
    steps = iota(sizes=(count,)) + 1
    starts = reshape(_mix_signed(keys), sizes=(size_of(keys, 0), 1))
    return _mix_signed(starts + steps * _signed(RANDOM_STRIDE))


def random_from_keys(keys: Operand, count: Operand, dtype: DType) -> Operand:
    """What `random` gives for each key, in other primitives."""
    digits = np.finfo(dtype).nmant + 1
    return cast(_shifted(random_bits(keys, count), 64 - digits), dtype=dtype) * 2.0**-digits


def _mix_signed(bits: Operand) -> Operand:
    for shift, factor in RANDOM_ROUNDS:
        bits = xor(bits, _shifted(bits, shift)) * _signed(factor)
    return bits


def _shifted(bits: Operand, shift: int) -> Operand:
    return and_(shift_right(bits, shift), 2 ** (64 - shift) - 1)


def _signed(constant: int) -> np.int64:
    return np.uint64(constant).astype(np.int64)
