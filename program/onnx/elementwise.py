"""ONNX rules for the elementwise primitives.

onnxruntime lacks float64 kernels for most inverse and hyperbolic functions, so there they are
composed of those that it has, to full precision.
"""

import math
from collections.abc import Callable

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.onnx.graph import Graph, Wire
from dy2stat.program.onnx.lowering import AS_IS, NARROW, NARROW_NUMBERS, lowers
from dy2stat.program.primitive import Primitive
from dy2stat.program.types import BOOL, FLOAT32, INT64, DType

_SAME = {
    prim.add: "Add",
    prim.sub: "Sub",
    prim.mul: "Mul",
    prim.div: "Div",
    prim.neg: "Neg",
    prim.pow_: "Pow",
    prim.abs_: "Abs",
    prim.floor: "Floor",
    prim.ceil: "Ceil",
    prim.round_: "Round",
    prim.exp: "Exp",
    prim.log: "Log",
    prim.sqrt: "Sqrt",
    prim.sin: "Sin",
    prim.cos: "Cos",
    prim.tanh: "Tanh",
}
_COMPARISONS = {prim.eq: "Equal", prim.lt: "Less", prim.le: "LessOrEqual"}
_LOGIC = {prim.and_: "And", prim.or_: "Or", prim.xor: "Xor", prim.not_: "Not"}


def _one_node(kind: str, dtype: DType | None = None) -> Callable[..., Wire]:
    return lambda graph, *operands: graph.node(kind, *operands, dtype=dtype)


def _logic(kind: str) -> Callable[..., Wire]:
    return lambda _, x, *rest: x.to(kind if x.dtype == BOOL else f"Bitwise{kind}", *rest)


for _primitive, _kind in _SAME.items():
    lowers(_primitive)(_one_node(_kind))
for _primitive, _kind in _COMPARISONS.items():
    lowers(_primitive)(_one_node(_kind, BOOL))
for _primitive, _kind in _LOGIC.items():
    lowers(_primitive, AS_IS)(_logic(_kind))
lowers(prim.ne)(lambda _, x, y: ~x.equals(y))


@lowers(prim.cast, AS_IS)
def _cast(_: Graph, x: Wire, *, dtype: DType) -> Wire:
    return x.cast(dtype)


@lowers(prim.where, NARROW_NUMBERS)
def _where(_: Graph, condition: Wire, x: Wire, y: Wire) -> Wire:
    return condition.where(*[each.cast(NARROW.get(x.dtype.name, x.dtype)) for each in (x, y)])


@lowers(prim.maximum)
def maximum(_: Graph, x: Wire, y: Wire) -> Wire:
    return x.to("Max", y) if x.dtype.kind == "f" else (x < y).where(y, x)


@lowers(prim.minimum)
def _minimum(_: Graph, x: Wire, y: Wire) -> Wire:
    return x.to("Min", y) if x.dtype.kind == "f" else (x < y).where(x, y)


@lowers(prim.sign)
def _sign(_: Graph, x: Wire) -> Wire:
    return (x > 0).where(x.like(1), (x < 0).where(-1, x))  # Sign need not keep a NaN


@lowers(prim.integer_pow)
def _integer_pow(_: Graph, x: Wire, *, exponent: int) -> Wire:
    if exponent == 0:
        return x.like(1).to("Expand", x.dims())
    power = x
    for bit in bin(abs(exponent))[3:]:
        power = power * power * x if bit == "1" else power * power
    return power if exponent > 0 else power.to("Reciprocal")


# Shifts. BitShift takes only unsigned numbers, and counts below their width.


def _shift(x: Wire, count: Wire, direction: str) -> Wire:
    x, count = x.cast(INT64), count.cast(INT64)
    is_within = (count > -1) & (count < 64)
    bits, count = (each.cast(np.dtype("uint64")) for each in (x, is_within.where(count, 0)))
    return is_within.where(bits.to("BitShift", count, direction=direction).cast(INT64), 0)


@lowers(prim.shift_left)
def _shift_left(_: Graph, x: Wire, count: Wire) -> Wire:
    return _shift(x, count, "LEFT")


@lowers(prim.shift_right)
def _shift_right(_: Graph, x: Wire, count: Wire) -> Wire:
    signs = -(x < 0).cast(INT64)
    return _shift(x.cast(INT64).to("BitwiseXor", signs), count, "RIGHT").to("BitwiseXor", signs)


# Division. ONNX truncates where Python floors, and its Mod follows Python only for integers.


def _truncated_remainder(x: Wire, y: Wire) -> tuple[Wire, Wire]:
    """C's fmod, and where it is one divisor short of Python's remainder."""
    rest = x.to("Mod", y, fmod=1)
    return rest, ~rest.equals(0) & ((rest < 0) ^ (y < 0))


@lowers(prim.mod)
def _mod(_: Graph, x: Wire, y: Wire) -> Wire:
    if x.dtype.kind != "f":
        return x.to("Mod", y)
    rest, is_short = _truncated_remainder(x, y)
    return is_short.where(rest + y, rest)


@lowers(prim.floor_div)
def _floor_div(_: Graph, x: Wire, y: Wire) -> Wire:
    if x.dtype.kind != "f":
        quotient = x / y
        is_rounded_up = ~(quotient * y).equals(x) & ((x < 0) ^ (y < 0))
        return quotient - is_rounded_up.cast(x.dtype)
    rest, is_short = _truncated_remainder(x, y)
    return y.equals(0).where(x / y, ((x - rest) / y).to("Round") - is_short.cast(x.dtype))


# Exponentials and logarithms


@lowers(prim.log1p)
def _log1p(_: Graph, x: Wire) -> Wire:
    # Dividing by what was really added to 1 cancels the rounding of the sum.
    total = 1 + x
    logarithm = total.to("Log")
    return total.equals(1).where(x, (x > 1).where(logarithm, logarithm * (x / (total - 1))))


@lowers(prim.expm1)
def _expm1(_: Graph, x: Wire) -> Wire:
    power = x.to("Exp")
    near_zero = power.equals(1).where(x, (power - 1) * (x / power.to("Log")))
    return (abs(x) < 1).where(near_zero, power - 1)


@lowers(prim.sigmoid)
def _sigmoid(_: Graph, x: Wire) -> Wire:
    # onnxruntime's Sigmoid rounds small results to 0, where a logarithm often follows.
    small = (-abs(x)).to("Exp")
    return (x < 0).where(small, 1) / (1 + small)


@lowers(prim.softplus)
def _softplus(graph: Graph, x: Wire) -> Wire:
    return (x > 0).where(x, 0) + _log1p(graph, (-abs(x)).to("Exp"))


def _in_float64(primitive: Primitive, kind: str) -> Callable[[Callable[..., Wire]], None]:
    """Register a node for float32, and the decorated composition for float64."""

    def register(composed: Callable[..., Wire]) -> None:
        lowers(primitive)(lambda graph, x: x.to(kind) if x.dtype == FLOAT32 else composed(graph, x))

    return register


@_in_float64(prim.sinh, "Sinh")
def _sinh(graph: Graph, x: Wire) -> Wire:
    return 0.5 * (_expm1(graph, x) - _expm1(graph, -x))


@_in_float64(prim.cosh, "Cosh")
def _cosh(_: Graph, x: Wire) -> Wire:
    return 0.5 * (x.to("Exp") + (-x).to("Exp"))


_HUGE = 1e9  # beyond it, x * x + 1 is x * x


@_in_float64(prim.asinh, "Asinh")
def _asinh(graph: Graph, x: Wire) -> Wire:
    size = abs(x)
    moderate = _log1p(graph, size + x * x / (1 + (1 + x * x).to("Sqrt")))
    return _sign(graph, x) * (size > _HUGE).where(size.to("Log") + math.log(2), moderate)


@_in_float64(prim.acosh, "Acosh")
def _acosh(graph: Graph, x: Wire) -> Wire:
    moderate = _log1p(graph, (x - 1) + (x - 1).to("Sqrt") * (x + 1).to("Sqrt"))
    return (x > _HUGE).where(x.to("Log") + math.log(2), moderate)


@_in_float64(prim.atanh, "Atanh")
def _atanh(graph: Graph, x: Wire) -> Wire:
    return 0.5 * (_log1p(graph, x) - _log1p(graph, -x))


# Angles


def _arctangent(x: Wire) -> Wire:
    rough = x.cast(FLOAT32).to("Atan").cast(x.dtype)
    if x.dtype == FLOAT32:
        return rough
    # Add the tangent of the angle that is still missing, which is too small to differ from it.
    sin, cos, x = rough.to("Sin"), rough.to("Cos"), (abs(x) > 1e300).where(rough * 1e300, x)
    return rough + (x * cos - sin) / (cos + x * sin)


lowers(prim.atan)(lambda _, x: _arctangent(x))


@_in_float64(prim.tan, "Tan")
def _tan(_: Graph, x: Wire) -> Wire:
    return x.to("Sin") / x.to("Cos")


@_in_float64(prim.asin, "Asin")
def _asin(_: Graph, x: Wire) -> Wire:
    return _arctangent(x / ((1 - x) * (1 + x)).to("Sqrt"))


@_in_float64(prim.acos, "Acos")
def _acos(_: Graph, x: Wire) -> Wire:
    return 2 * _arctangent(((1 - x) / (1 + x)).to("Sqrt"))


@lowers(prim.atan2)
def _atan2(_: Graph, y: Wire, x: Wire) -> Wire:
    def is_negative(z: Wire) -> Wire:
        return (z < 0) | (z.to("Reciprocal") < 0)  # -0.0 too

    # 0 / 0 and inf / inf have angles too.
    slope = abs(y).equals(abs(x)).where((abs(y) > 0).cast(y.dtype), abs(y / x))
    angle = _arctangent(slope)
    angle = is_negative(x).where(np.pi - angle, angle)
    return is_negative(y).where(-angle, angle)
