"""Takes reverse mode after all, in a call that meets a slope which is not finite.

There each mode has its NaNs in other places: forwards, the infinite slope of `sqrt(x)` at 0 spoils
the derivative by `y`, whose tangent is 0. Eager mode goes backwards, so that is the answer.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.forward.rederivation import Rederivation
from dy2stat.program.gradients.forward.rows import NeedsReverseMode
from dy2stat.program.ir import Block, Builder, GradientQuery, Op, Value, originating
from dy2stat.program.rare_paths import may_act


def add_guard(body: Block, rederived: Rederivation, forward: Sequence[GradientQuery]) -> None:
    """Pass the results of the rederived block through a branch, whose rare side replays `body`."""
    block = rederived.builder.block
    doubtful = _doubtful_values(body, rederived, forward)
    places = [i for i, result in enumerate(body.results) if result in doubtful]

    def in_reverse_mode() -> list[Value]:
        results = _WithoutEffects(rederived).block(body, block.params)
        return [results[i] for i in places]

    with Builder(block), originating(forward[0].ops[-1].origin):
        is_finite = functools.reduce(operator.and_, map(_is_finite, rederived.slopes))
        usual = [block.results[i] for i in places]
        results = regions.cond(prim.rarely(prim.not_(is_finite)), in_reverse_mode, lambda: usual)
    for place, result in zip(places, results):
        block.results[place] = result


def _is_finite(x: Value) -> Value:
    """A sum is a reduction that tiles take. If it overflows, the call is only slower."""
    flag: Value = prim.abs_(prim.sum_(x, axes=tuple(range(x.ndim)))) < np.inf
    return flag


def _doubtful_values(
    body: Block, rederived: Rederivation, forward: Sequence[GradientQuery]
) -> set[Value]:
    """The values computed from a forward derivative. Nothing may act on them before the test."""
    doubtful = {grad for query in forward for grad in query.results if grad}
    for op in body.ops:
        is_reached = op.primitive is not prim.dim and not doubtful.isdisjoint(op.operands)
        if is_reached or op in rederived.unrolled:
            doubtful.update(op.results)
        if op in rederived.skipped:
            acts = op.has_effect
        else:
            acts = (
                is_reached and op not in rederived.unrolled and may_act(op, doubtful.__contains__)
            )
        if acts:
            at = next(iter(rederived.taylor.slopes.values())).location
            reason = f"this acts on a derivative before the slope at {at.file}:{at.line} is tested"
            raise NeedsReverseMode(reason, op.location)
    return doubtful


class _WithoutEffects(regions.Replay):
    """The ops with effects have run already, so their results are reused."""

    def __init__(self, rederived: Rederivation) -> None:
        super().__init__()
        self._rederived = rederived

    def op(self, op: Op, operands: list[Value]) -> list[Value]:
        return self._rederived.values(op.results) if op.has_effect else super().op(op, operands)
