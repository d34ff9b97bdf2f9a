"""Computes float16 in float32, since a library has no numpy to leave those ops to."""

import numpy as np

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math.floats import bits_of
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Builder, Op, Program, Value, literal
from dy2stat.program.simplify.driver import ForExecution
from dy2stat.program.sizes.ops import PlanPrimitive
from dy2stat.program.types import DTYPES, FLOAT32, FLOAT64, Array, TensorType

_HALF, _BITS = DTYPES["float16"], DTYPES["int16"]
_LEAST_NORMAL, _LARGEST = 2.0**-14, 65504.0
_REBIAS = (127 - 15) << 10  # between the exponents of the two formats, where a half has its own


def _round(f: Function, x: Numeric) -> Numeric:
    binade = (bits_of(x) & bits_of(x.like(np.inf))).bitcast(x.dtype)
    ulp = f.minimum(f.maximum(binade, _LEAST_NORMAL), 2.0**16) * 2.0**-10
    rounded = f.intrinsic("roundeven", x / ulp) * ulp
    result: Numeric = f.select(abs(rounded) > _LARGEST, x * np.inf, rounded)
    return result


def _from_bits(f: Function, bits: Numeric) -> Numeric:
    size = bits.cast("int32") & 0x7FFF
    normal = f.select(size >= 0x7C00, size << 13 | 0x7F800000, size + _REBIAS << 13)
    value = f.select(size < 0x400, size.cast(FLOAT32) * 2.0**-24, normal.bitcast(FLOAT32))
    result: Numeric = f.select(bits < 0, -value, value)
    return result


def _to_bits(f: Function, x: Numeric) -> Numeric:
    size = abs(x)
    normal = f.minimum((size.bitcast("int32") >> 13) - _REBIAS, 0x7C00)
    bits = f.select(size < _LEAST_NORMAL, (size * 2.0**24).cast("int32"), normal)
    result: Numeric = f.select(x == x, bits, 0x7E00) | x.bitcast("int32") >> 16 & 0x8000
    return result.cast(_BITS)


_round_to_half = PlanPrimitive(
    "round_to_half",
    lambda x: x,
    lambda x: x.astype(_HALF).astype(x.dtype),
    elementwise=True,
    native=_round,
)
_half_from_bits = PlanPrimitive(
    "half_from_bits",
    lambda x: TensorType(FLOAT32, x.shape),
    lambda x: x.view(_HALF).astype(FLOAT32),
    elementwise=True,
    native=_from_bits,
)
_half_to_bits = PlanPrimitive(
    "half_to_bits",
    lambda x: TensorType(_BITS, x.shape),
    lambda x: x.astype(_HALF).view(_BITS),
    elementwise=True,
    native=_to_bits,
)


def widened(array: Array) -> Array:
    return array.astype(FLOAT32) if array.dtype == _HALF else array


def without_float16(program: Program, weights: int) -> Program:
    """Each float16 becomes a float32 that is rounded after every op.

    Inputs and results cross as their bits. The last `weights` inputs are `widened` instead.
    """
    values = (*program.inputs, *(value for op in program.body.walk() for value in op.results))
    if all(value.dtype != _HALF for value in values):
        return program
    with Builder() as builder:
        block, arguments = builder.block, []
        for position, x in enumerate(program.inputs, -len(program.inputs)):
            dtype = x.dtype if x.dtype != _HALF else _BITS if position < -weights else FLOAT32
            param = block.add_param(TensorType(dtype, x.shape), x.name, x.size_names)
            arguments.append(_half_from_bits(param) if dtype == _BITS != x.dtype else param)
        results = zip(program.outputs, _Halves().block(program.body, arguments))
        block.results = [_half_to_bits(new) if old.dtype == _HALF else new for old, new in results]
    return Program(block, program.name)


class _Halves(ForExecution):
    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        if op.regions or all(result.dtype != _HALF for result in op.results):
            return super().op(op, operands)
        if op.primitive is prim.constant:
            return [literal(widened(op.attrs["value"]))]
        if op.primitive is prim.cast:
            return [prim.cast(_round_to_half(prim.cast(*operands, dtype=FLOAT64)), dtype=FLOAT32)]
        results = zip(op.results, super().op(op, operands))
        return [_round_to_half(new) if old.dtype == _HALF else new for old, new in results]
