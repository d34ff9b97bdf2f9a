"""Copies a matrix once, before a loop, into the layout that each trip reads fastest."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from dy2stat.executor.native.llvm import current_target
from dy2stat.executor.native.ops.small_matmul import LARGEST_TRANSPOSED, Orientation
from dy2stat.executor.native.rounding import planned_size, round_up
from dy2stat.program import primitives as prim
from dy2stat.program.gradients.recompute import redirect_uses, renumber
from dy2stat.program.ir import Block, Builder, Op, Value, originating
from dy2stat.program.sizes import is_concrete

_NARROW = 64  # columns; a matvec sums its lanes once a row, which shorter rows do not earn back
_LARGEST_NARROW = 1 << 24  # elements
_LEAST_PADDED = 4  # vectors in a row


class _Use(NamedTuple):
    """A matmul with a weight, and which of its operands it loads as vectors."""

    op: Op
    position: int
    form: Orientation

    def read(self, matrix: Value, is_transposed: bool) -> None:
        op, flag = self.op, ("transpose_a", "transpose_b")[self.position]
        op.operands[self.position] = matrix
        op.attrs = op.attrs | {flag: op.attrs[flag] != is_transposed}


def lay_out_matrices(loop: Op, is_claimed: Callable[[Block], bool]) -> None:
    """Emits the copies into the open block. A body that a planner claims keeps its layouts."""
    (body,) = loop.regions
    invariants = dict(prim.loop_inputs(loop, list(zip(body.params, loop.operands[2:]))).invariants)
    wishes = []
    for matrix, uses in _uses_of_matrices(body).items():
        if matrix in invariants:
            across = _better_transposed(uses)
            padded = _padded_length(matrix, uses, bool(across))
            wishes += [(matrix, across or uses, bool(across), padded)] if across or padded else []
    if not wishes or is_claimed(body):
        return
    for matrix, uses, is_transposed, padded in wishes:
        outside = invariants[matrix]
        with originating(uses[0].op.origin):
            if is_transposed:
                *batch, rows, columns = range(matrix.ndim)
                outside = prim.transpose(outside, perm=(*batch, columns, rows))
            length = outside.static_shape[-1]
            if padded:
                outside = prim.unslice(outside, axis=1, step=1, sizes=(0, padded))
        loop.operands.append(outside)
        inside = body.add_param(outside.type)
        for use in uses:
            use.read(inside, is_transposed)
            if padded:
                _ignore_padding(body, use, length)


def _uses_of_matrices(block: Block) -> dict[Value, list[_Use]]:
    uses = defaultdict(list)
    for op in block.ops:
        if op.primitive is prim.matmul and all(value.type.size for value in op.operands):
            form = Orientation.of(op)
            rows, columns, depth = map(planned_size, form[:3])
            form = form._replace(rows=rows, columns=columns, depth=depth)
            is_narrow = rows == 1 and min(columns, depth) < _NARROW
            if columns * depth <= (_LARGEST_NARROW if is_narrow else LARGEST_TRANSPOSED):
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


def _padded_length(matrix: Value, uses: list[_Use], is_transposed: bool) -> int:
    """Rows of whole vectors, so that no load of a matvec spans two cache lines. 0 for no change."""
    if matrix.ndim != 2 or not is_concrete(matrix.shape) or any(use.form.rows > 1 for use in uses):
        return 0
    length, lanes = matrix.static_shape[not is_transposed], current_target().lanes(matrix.dtype)
    return round_up(length, lanes) if length % lanes and length > _LEAST_PADDED * lanes else 0


def _ignore_padding(body: Block, use: _Use, length: int) -> None:
    """Cut the padding off the matrix where the op sums along it, and else off the result."""
    op, position, _ = use
    at = body.ops.index(op)
    body.ops, later = body.ops[:at], body.ops[at + 1 :]
    operands = list(op.operands)
    is_summed = op.attrs[("transpose_a", "transpose_b")[position]] == bool(position)
    with Builder(body), originating(op.origin):
        if is_summed:
            operands[position] = prim.slice_(operands[position], axis=1, step=1, sizes=(0, length))
        result = prim.matmul(*operands, **op.attrs)
        if not is_summed:
            result = prim.slice_(result, axis=position, step=1, sizes=(0, length))
    redirect_uses(later, op.result, result)
    body.results = [result if value is op.result else value for value in body.results]
    body.ops += later
    renumber(body.ops)
