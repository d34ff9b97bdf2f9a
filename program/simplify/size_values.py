"""Reads the scalars that a program computes from its shapes as sizes."""

import operator
from collections.abc import Callable
from contextlib import suppress

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value
from dy2stat.program.primitive import Primitive
from dy2stat.program.sizes import (
    Caution,
    Dim,
    UndecidedSize,
    at_most,
    greatest,
    least,
    likely_at_least,
    typical,
)
from dy2stat.program.sizes.ops import size_value
from dy2stat.program.types import BOOL, FLOAT64, INT64

_DEEPEST = 100
_MOST_FACTORS = 64  # in all terms together; a size has few, and a hash of one has any number
_TINY = 16


def as_size(value: Value, known: Callable[[Value], int | None]) -> int | None:
    """The scalar as an int, a Dim or a bool, if no data decides it. This may leave guards.

    `known` gives the scalars that have been read before, or have become symbols.
    """
    found: dict[Value, int | None] = {}

    def read(x: Value, depth: int) -> int | None:
        if x not in found:
            found[x] = known(x)
            if found[x] is None and not x.shape and x.producer and depth:
                found[x] = _result(x.producer, lambda operand: read(operand, depth - 1))
        return found[x]

    try:
        return read(value, _DEEPEST)
    except UndecidedSize:
        return None


def _result(op: Op, read: Callable[[Value], int | None]) -> int | None:
    if op.primitive is size_value:
        return op.attrs["size"]
    if op.primitive is prim.constant:
        number = op.attrs["value"].item()
        return int(number) if abs(number) < 2**63 and number == int(number) else None
    if op.primitive is prim.cast:
        is_exact = op.result.dtype in (INT64, FLOAT64)
        return read(op.operands[0]) if is_exact else None
    if op.primitive is prim.where:
        condition, *sides = op.operands
        a, b = map(read, sides)
        if a is None or b is None or a == b:
            return a if a == b else None
        holds = read(condition)
        return None if holds is None else a if holds else b
    rule = _COMPARISONS.get(op.primitive)
    if rule is None and op.primitive.elementwise and op.result.dtype in _RULES:
        rule = _RULES[op.result.dtype].get(op.primitive)
    if rule is None:
        return None
    operands = [read(operand) for operand in op.operands]
    return None if None in operands else _if_small(rule(*operands, **op.attrs))


def _if_small(size: int | None) -> int | None:
    if isinstance(size, Dim):
        is_small = sum(map(len, size.terms)) <= _MOST_FACTORS
        return size if is_small and all(abs(c) < 2**63 for c in size.terms.values()) else None
    return size if size is not None and abs(size) < 2**63 else None


def _is_less(a: int, b: int) -> bool | None:
    """`a < b`, if that holds or fails at every size but the smallest."""
    gap = b - a
    if not isinstance(gap, Dim):
        return gap > 0
    if gap.scope.caution is Caution.NONE:
        return None
    with suppress(UndecidedSize), gap.scope.cautious(Caution.LOPSIDED):
        return a < b
    for size in (a, b):
        if typical(size) <= _TINY:  # a plan for larger sizes would know
            likely_at_least(size, 4 * _TINY)
    return None


def _minimum(a: int, b: int) -> int:
    is_less = _is_less(b, a) if typical(a) <= typical(b) else _is_less(a, b)
    return least(a, b) if is_less is None else min(a, b, key=typical)


def _maximum(a: int, b: int) -> int:
    is_less = _is_less(b, a) if typical(a) <= typical(b) else _is_less(a, b)
    return greatest(a, b) if is_less is None else max(b, a, key=typical)


def _equals(a: int, b: int) -> bool:
    gap = a - b
    if not isinstance(gap, Dim):
        return gap == 0
    if at_most(1, gap) or at_most(gap, -1):
        return False
    if typical(gap) == 0:
        return gap >= 0 and gap <= 0
    if gap.scope.caution is Caution.LOPSIDED:
        return not min(a, b, key=typical) < max(a, b, key=typical)
    return not greatest(gap, -gap) > 0


def _dividing(divide: Callable[[int, int], int]) -> Callable[[int, int], int | None]:
    return lambda a, b: divide(a, b) if b > 0 or (type(b) is int and b < 0) else None


def _power(base: int, exponent: int) -> int | None:
    return {0: 1, 1: base, 2: base * base, 3: base * base * base}.get(exponent)


_Rules = dict[Primitive, Callable[..., int | None]]
_COMPARISONS: _Rules = {
    prim.lt: operator.lt,
    prim.le: operator.le,
    prim.eq: _equals,
    prim.ne: lambda a, b: not _equals(a, b),
}
_RULES: dict[object, _Rules] = {
    INT64: {
        prim.add: operator.add,
        prim.sub: operator.sub,
        prim.mul: operator.mul,
        prim.neg: operator.neg,
        prim.abs_: lambda x: _maximum(x, -x),
        prim.floor_div: _dividing(operator.floordiv),
        prim.mod: _dividing(operator.mod),
        prim.minimum: _minimum,
        prim.maximum: _maximum,
        prim.integer_pow: _power,
    },
    BOOL: {
        prim.and_: operator.and_,
        prim.or_: operator.or_,
        prim.xor: operator.xor,
        prim.not_: operator.not_,
    },
}
