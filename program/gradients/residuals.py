"""Cuts a program and its gradient in two, so that the costly values are computed only once.

Cheap values are recomputed: within a tile that costs less than storing and loading them.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.recompute import ops_for, recomputed
from dy2stat.program.gradients.reverse import masked_vjp_program
from dy2stat.program.ir import Block, Builder, Op, Program, Value
from dy2stat.program.regions import Replay

_LEAST_DEPTH = 128  # terms in each sum of a matmul whose result is worth its memory


class SplitVjp(NamedTuple):
    forward: Program
    """Gives the outputs, and then the residuals."""
    backward: Program
    """Takes the inputs, the cotangents and the residuals."""
    with_mask: list[int]


def split_vjp(
    program: Program, wanted: Sequence[bool], seeded: Sequence[bool], masks_wanted: Collection[int]
) -> SplitVjp | None:
    """`masked_vjp_program` in two halves, or None if no residual is worth keeping."""
    costly = [op.result for op in program.body.ops if _is_costly(op)]
    if not costly:
        return None
    extended, count = _with_outputs(program, costly), len(program.outputs)
    joint, with_mask = masked_vjp_program(
        extended, wanted, [*seeded, *[False] * len(costly)], (), masks_wanted, with_outputs=True
    )
    copies, grads = joint.outputs[count : count + len(costly)], joint.outputs[count + len(costly) :]
    read = {value for op in ops_for(grads, joint.body.ops, copies) for value in op.operands}
    kept = {copy: value for copy, value in zip(copies, costly) if copy in read and copy.producer}
    if not kept:
        return None
    with Builder() as builder:
        given = [*joint.inputs, *kept]
        known = dict(zip(given, builder.block.add_params_like(given)))
        builder.block.results = recomputed(grads, joint.body.ops, known)
    backward = Program(builder.block, joint.name)
    return SplitVjp(_with_outputs(program, [*kept.values()]), backward, with_mask)


def _is_costly(op: Op) -> bool:
    if op.primitive is prim.matmul:
        return (prim.summed_size(op.operands[0].shape, op.attrs) or _LEAST_DEPTH) >= _LEAST_DEPTH
    return op.primitive in (prim.conv, prim.conv_input)


def _with_outputs(program: Program, more: Sequence[Value]) -> Program:
    body = Block(params=program.inputs, ops=program.body.ops, results=[*program.outputs, *more])
    with Builder() as builder:
        builder.block.results = Replay().block(body, builder.block.add_params_like(program.inputs))
    return Program(builder.block, program.name)
