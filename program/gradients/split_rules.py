"""Hooks and PyLayers that would be given their gradient in parts.

A gradient program recomputes what it needs. When that is differentiated again, a rule and its copy
each get a part of what eager mode hands over as one sum. Only a linear rule cannot tell.
"""

import functools
from collections.abc import Iterable
from enum import Flag
from operator import or_

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.ir import Block, Builder, Op, Program, Value, emit, originating
from dy2stat.program.location import ConversionError

REASON = (
    "this second derivative would hand a hook or a PyLayer its gradient in parts, and what that "
    "does to a gradient is not linear"
)
HINT = "take this derivative in eager mode, or apply the hook outside the compiled function"


class _Terms(Flag):
    """What a value is a sum of, seen as a function of the gradients that a rule is given."""

    NONE = 0
    LINEAR = 1
    OTHER = 2  # alone, it does not depend on them


_NONLINEAR = _Terms.LINEAR | _Terms.OTHER


def nonlinear_rules(ops: Iterable[Op]) -> list[Op]:
    """The `custom_vjp` ops whose rule is not linear in the gradient, as clipping is not."""
    return [op for op in ops if op.primitive is prim.custom_vjp and _is_nonlinear(op)]


def forbid_further_use(copies: Iterable[Op]) -> None:
    """Make such recomputed rules raise, if a later derivative ever reaches them."""
    for op in nonlinear_rules(copies):
        with Builder(op.regions[0]), originating(op.origin):
            emit(prim.raise_, [np.True_], prim.raise_attrs(RuntimeError(f"{REASON}; {HINT}")))


def check_further_derivatives(program: Program) -> None:
    """Refuse a program whose own derivative would reach such a recomputed rule."""
    ops, _ = ops_between(program.outputs, program.inputs) if program.inputs else ([], ())
    for op in Block(ops=ops).walk():
        if op.primitive is prim.raise_ and op.attrs["texts"] == (f"{REASON}; {HINT}",):
            raise ConversionError(REASON, at=op.location, hint=HINT)


def _is_nonlinear(op: Op) -> bool:
    (rule,), count = op.regions, op.attrs["values"]
    params = [_constant(x) for x in op.operands[prim.custom_vjp_inputs(op).stop :]]
    results = _block_terms(rule, [_Terms.OTHER] * count + [_Terms.LINEAR] * count + params)
    return any(_Terms.OTHER in terms for terms in results)


def _constant(value: Value) -> _Terms:
    is_zero = value.constant is not None and not value.constant.any()
    return _Terms.NONE if is_zero else _Terms.OTHER


def _block_terms(block: Block, params: list[_Terms]) -> list[_Terms]:
    found = dict(zip(block.params, params))
    for op in block.ops:
        found.update(zip(op.results, _op_terms(op, [found[x] for x in op.operands])))
    return [found[result] for result in block.results]


def _op_terms(op: Op, operands: list[_Terms]) -> list[_Terms]:
    if op.primitive in (prim.constant, prim.dim):
        return [_constant(op.result)]
    if op.primitive is prim.custom_vjp:
        return operands[: len(op.results)]
    if op.primitive is prim.cond and _Terms.LINEAR not in operands[0]:
        return list(map(or_, *[_block_terms(arm, operands[1:]) for arm in op.regions]))
    if op.primitive is prim.loop and _Terms.LINEAR not in operands[0] | operands[1]:
        return _loop_terms(op, operands[2:])
    linear = _linear_operands(op, operands)
    if any(_Terms.LINEAR in terms for i, terms in enumerate(operands) if i not in linear):
        return [_NONLINEAR] * len(op.results)
    summed = [operands[i] for i in linear] or [_Terms.OTHER]
    return [functools.reduce(or_, summed)] * len(op.results)


def _loop_terms(op: Op, params: list[_Terms]) -> list[_Terms]:
    before = prim.loop_inputs(op, params).carries
    proceed, after, stacked = prim.loop_outputs(op, _block_terms(op.regions[0], params))
    if _Terms.LINEAR in proceed:
        return [_NONLINEAR] * len(op.results)
    carries = list(map(or_, before, after))
    if carries != before:
        return _loop_terms(op, [*carries, *params[len(carries) :]])
    return [_Terms.OTHER, *carries, *stacked]


def _linear_operands(op: Op, operands: list[_Terms]) -> list[int]:
    """The positions in which the op is linear, with the other operands held fixed."""
    groups = op.linear_groups
    varying = [group for group in groups if any(_Terms.LINEAR in operands[i] for i in group)]
    zeros = [group for group in groups if all(operands[i] is _Terms.NONE for i in group)]
    return next(iter([*varying, *zeros, *groups]), [])
