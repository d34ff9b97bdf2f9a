"""Changes to a block that pay only in native code. They are made in place."""

from collections.abc import Callable

from dy2stat.executor.native.loop_matrices import lay_out_matrices
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Builder, Op, Value
from dy2stat.program.loops.editing import trip_count
from dy2stat.program.types import TensorType


def prepare(block: Block, is_claimed: Callable[[Block], bool]) -> None:
    """`is_claimed` says whether a planner wants any of a block, which then keeps its layouts."""
    ops, block.ops = block.ops, []
    with Builder(block):
        for op in ops:
            if op.primitive is prim.loop:
                lay_out_matrices(op, is_claimed)
                _size_stacks(op, ops)
            block.ops.append(op)


def _size_stacks(loop: Op, ops: list[Op]) -> None:
    """Give a loop's stacks their length if it is known, so that their memory is planned ahead."""
    trips = trip_count(loop)
    if not trips:
        return
    captured = {x for op in ops if op.regions for x in _passed_whole(op)}
    for stack in prim.loop_outputs(loop, loop.results).stacked:
        if None not in stack.shape[1:] and stack not in captured:
            stack.type = TensorType(stack.dtype, (trips, *stack.shape[1:]))


def _passed_whole(op: Op) -> list[Value]:
    """The operands whose type a region's params repeat."""
    return (
        prim.loop_inputs(op, op.operands[2:]).invariants
        if op.primitive is prim.loop
        else op.operands
    )
