"""Rewrites of arithmetic. None of them makes or hides a NaN, so `0 * x` stays."""

import math

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Op, Value, literal
from dy2stat.program.simplify.movement import stretch
from dy2stat.program.simplify.rewriter import rewrite
from dy2stat.program.types import FLAG

_LARGEST_EXPANDED_POWER = 16
_OF_NO_TERMS = {
    **dict.fromkeys([prim.sum_, prim.matmul, prim.conv, prim.conv_input, prim.conv_weight], 0),
    # With an empty operand, the result of these is empty too.
    **dict.fromkeys([prim.max_, prim.min_, prim.solve_triangular], 0),
    prim.prod: 1,
    prim.logsumexp: -math.inf,
}


def _equals(value: Value, number: int) -> bool:
    array = value.constant
    return array is not None and array.size == 1 and array.item() == number


def _negated(value: Value) -> Value | None:
    op = value.made_by(prim.neg)
    return op.operands[0] if op else None


def _as_result(value: Value, op: Op) -> Value | None:
    """`value` in the op's place, where the other operand may have widened it."""
    if op.is_static:
        return stretch(value, op.result)
    others = [operand for operand in op.operands if operand is not value]
    return value if all(other.ndim == 0 for other in others) else None


@rewrite(prim.add, prim.mul, prim.or_)
def drop_neutral_operand(op: Op) -> Value | None:
    neutral = 1 if op.primitive is prim.mul else 0
    for kept, other in (op.operands, op.operands[::-1]):
        if _equals(other, neutral):
            return _as_result(kept, op)
    return None


@rewrite(prim.sub, prim.div)
def drop_neutral_right_operand(op: Op) -> Value | None:
    x, y = op.operands
    return _as_result(x, op) if _equals(y, 1 if op.primitive is prim.div else 0) else None


@rewrite(prim.where, erases=True)
def choose_known_side(op: Op) -> Value | None:
    condition, x, y = op.operands
    if x is y:
        return _as_result(x, op)
    flags = condition.constant
    if flags is not None and flags.size and (flags.all() or not flags.any()):
        return _as_result(x if flags.all() else y, op)
    return None


@rewrite(prim.where, erases=True)
def choose_once(op: Op) -> Value | None:
    """A side that tests the same condition again knows the answer."""
    condition, *sides = op.operands
    for position, side in enumerate(sides):
        inner = side.made_by(prim.where)
        chosen = inner.operands[1 + position] if inner and inner.operands[0] is condition else None
        if chosen and chosen.type == side.type and side.type.is_static:
            sides[position] = chosen
            return prim.where(condition, *sides)
    return None


@rewrite(prim.where)
def choose_the_condition(op: Op) -> Value | None:
    condition, x, y = op.operands
    is_same = x.type == y.type == FLAG and _equals(x, 1) and _equals(y, 0)
    return condition if is_same else None


@rewrite(*_OF_NO_TERMS, erases=True)
def combine_no_terms(op: Op) -> Value | None:
    """A sum or a product over an empty operand needs no kernel."""
    is_empty = any(0 in operand.shape for operand in op.operands)
    if op.is_static and is_empty and not op.raises and not _follows_an_index(op):
        return literal(prim.full_like(op.result, _OF_NO_TERMS[op.primitive]))
    return None


def _follows_an_index(op: Op) -> bool:
    """Whether an empty operand comes from a run-time index, whose check must stay in use."""
    pending, seen = [op], {op}
    for each in pending:
        if each.raises is IndexError and len(each.operands) > 1:
            return True
        makers = {x.producer for x in each.operands if 0 in x.shape and x.producer} - seen
        seen |= makers
        pending += [maker for maker in makers if not maker.regions]
    return False


@rewrite(prim.neg)
def cancel_negations(op: Op) -> Value | None:
    return _negated(op.operands[0])


@rewrite(prim.mul, prim.div)
def negate_last(op: Op) -> Value | None:
    """A sign moves outwards, until a sum takes it in. It also lets CSE see `a * b` in `-a * b`."""
    x, y = op.operands
    if positive := _negated(x):
        return -op.primitive(positive, y)
    if positive := _negated(y):
        return -op.primitive(x, positive)
    return None


@rewrite(prim.add, prim.sub)
def absorb_negation(op: Op) -> Value | None:
    x, y = op.operands
    if positive := _negated(y):
        return x - positive if op.primitive is prim.add else x + positive
    if op.primitive is prim.add and (positive := _negated(x)):
        return y - positive
    return None


@rewrite(prim.integer_pow, erases=True)
def zeroth_power(op: Op) -> Value | None:
    (x,) = op.operands
    return None if op.attrs["exponent"] else literal(prim.full_like(x, 1))


@rewrite(prim.integer_pow, erases=True)
def expand_small_power(op: Op) -> Value | None:
    x, exponent = op.operands[0], op.attrs["exponent"]
    if exponent == -1:
        return 1 / x
    if not 0 < exponent <= _LARGEST_EXPANDED_POWER:
        return None
    if exponent % 2:
        return x if exponent == 1 else x * prim.integer_pow(x, exponent=exponent - 1)
    root = prim.integer_pow(x, exponent=exponent // 2)
    return root * root
