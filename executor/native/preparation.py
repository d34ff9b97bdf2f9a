"""Changes to a block that pay only in native code. They are made in place."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from dy2stat.executor.native.ops.small_matmul import LARGEST_TRANSPOSED, Orientation
from dy2stat.executor.native.rounding import planned_size
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Builder, Op, Value, originating
from dy2stat.program.loops.editing import trip_count
from dy2stat.program.types import TensorType


def prepare(block: Block, is_claimed: Callable[[Block], bool]) -> None:
    """`is_claimed` says whether a planner wants any of a block, which then keeps its layouts."""
    ops, block.ops = block.ops, []
    with Builder(block):
        for op in ops:
            if op.primitive is prim.loop:
                _transpose_ahead(op, is_claimed)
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


def _transpose_ahead(loop: Op, is_claimed: Callable[[Block], bool]) -> None:
    """Transpose a matrix once, before the loop, where every trip would read it across its rows."""
    (body,) = loop.regions
    invariants = dict(prim.loop_inputs(loop, list(zip(body.params, loop.operands[2:]))).invariants)
    wishes = {
        matrix: gaining
        for matrix, uses in _uses_of_matrices(body).items()
        if matrix in invariants and (gaining := _better_transposed(uses))
    }
    if not wishes or is_claimed(body):
        return
    for matrix, uses in wishes.items():
        outside = _transposed(invariants[matrix], uses[0].op)
        loop.operands.append(outside)
        inside = body.add_param(outside.type)
        for use in uses:
            use.use_transposed(inside)


def _transposed(matrix: Value, user: Op) -> Value:
    *batch, rows, columns = range(matrix.ndim)
    with originating(user.origin):
        transposed: Value = prim.transpose(matrix, perm=(*batch, columns, rows))
    return transposed


class _Use(NamedTuple):
    """A matmul with a small weight, and which of its operands it loads as vectors."""

    op: Op
    position: int
    form: Orientation

    def use_transposed(self, transposed: Value) -> None:
        op, flag = self.op, ("transpose_a", "transpose_b")[self.position]
        op.operands[self.position] = transposed
        op.attrs = op.attrs | {flag: not op.attrs[flag]}


def _uses_of_matrices(block: Block) -> dict[Value, list[_Use]]:
    uses = defaultdict(list)
    for op in block.ops:
        if op.primitive is prim.matmul and all(value.type.size for value in op.operands):
            form = Orientation.of(op)
            rows, columns, depth = map(planned_size, form[:3])
            form = form._replace(rows=rows, columns=columns, depth=depth)
            if form.columns * form.depth <= LARGEST_TRANSPOSED:
                position = 0 if form.swapped else 1
                uses[op.operands[position]].append(_Use(op, position, form))
    return uses


def _better_transposed(uses: list[_Use]) -> list[_Use]:
    """The uses of a matrix that gain from a transposed copy of it."""
    across = [use for use in uses if use.form.transpose_b]
    if not across or any(use.form.rows > 1 for use in uses):
        return [use for use in across if use.form.rows > 1 or use.form.columns >= 8]
    # Matmuls with a vector wait for memory, so they all read one copy, along its longer side.
    return uses if across[0].form.columns > across[0].form.depth else []
