"""Lets a gradient see how one result of a branch or a loop was computed from another."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.gradients.recompute import ops_for, recomputed, redirect_uses, renumber
from dy2stat.program.ir import Op, Value, current_builder, originating
from dy2stat.program.primitives import loop_inputs, loop_outputs


def link_companions(outputs: Sequence[Value], target: Value) -> list[Value]:
    """Compute such results again from the target, for all their uses. Returns the new outputs."""
    op, linked = target.producer, list(outputs)
    if op is None or op.primitive not in (prim.cond, prim.loop):
        return linked
    for result in op.results:
        is_used = (
            result is not target and result.is_differentiable and ops_between(linked, [result])[1]
        )
        if is_used and (new := _linked(op, result, target)):
            linked = [new if value is result else value for value in linked]
    return linked


class _Path(NamedTuple):
    """How two results came about: in one arm, or in a loop after some trips or after none."""

    end: Value
    source: Value
    ops: Sequence[Op]
    known: dict[Value, Value]
    """The values outside the region for those inside that the ops may start from."""

    def is_complete(self, op: Op) -> bool:
        """False if it takes what the last trip began with, which the loop has not kept."""
        given = {self.source, *self.known}
        needed = {x for each in ops_for([self.end], self.ops, given) for x in each.operands}
        params = {param for region in op.regions for param in region.params} - given
        return self.end is not self.source and params.isdisjoint({self.end, *needed})

    def replay(self, target: Value) -> list[Value]:
        return recomputed([self.end], self.ops, self.known | {self.source: target})


def _linked(op: Op, result: Value, target: Value) -> Value | None:
    paths = _paths(op, op.results.index(result), op.results.index(target))
    is_derived = any(ops_between([path.end], [path.source])[0] for path in paths)
    if not is_derived or not all(path.is_complete(op) for path in paths):
        return None
    block, builder = result.block, current_builder()
    start = block.ops.index(op) + 1
    later, open_ops = block.ops[start:], list[Op]()
    del block.ops[start:]
    while builder.block is not block and builder.parent:
        open_ops, builder = [*builder.block.ops, *open_ops], builder.parent
    with builder, originating(op.origin):
        predicate = op.operands[0] if op.primitive is prim.cond else op.results[0] > 0
        (new,) = regions.cond(predicate, *[partial(path.replay, target) for path in paths])
    block.ops += later
    redirect_uses([*later, *open_ops], result, new)
    renumber([*block.ops[start:], *open_ops])
    return new


def _paths(op: Op, position: int, source: int) -> list[_Path]:
    if op.primitive is prim.cond:
        return [
            _Path(
                arm.results[position],
                arm.results[source],
                arm.ops,
                dict(zip(arm.params, op.operands[1:])),
            )
            for arm in op.regions
        ]
    if max(position, source) > op.attrs["carries"]:
        return []
    (body,), operands = op.regions, loop_inputs(op, op.operands[2:])
    end, last = body.results[position], body.results[source]
    known = dict(zip(loop_inputs(op, body.params).invariants, operands.invariants))
    for carry, final in zip(loop_outputs(op, body.results).carries, op.results[1:]):
        if carry is not end and not ops_between([carry], [last])[1]:
            known[carry] = final
    start, first = operands.carries[position - 1], operands.carries[source - 1]
    before = _Path(start, first, ops_between([start], [first])[0], {})
    return [_Path(end, last, body.ops, known), before]
