"""Changes to a block that pay only in native code. They are made in place."""

from collections.abc import Callable

import numpy as np

from dy2stat.executor.native import dense
from dy2stat.executor.native.ops.products import LARGEST_TURNED, Form
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Builder, Op, Value, originating


def prepare(block: Block, is_claimed: Callable[[Block], bool]) -> None:
    """`is_claimed` says whether a planner wants any of a block, which then keeps its layouts."""
    ops, block.ops = block.ops, []
    with Builder(block):
        for op in ops:
            if op.primitive is prim.logsumexp and op.operands[0].type.size:
                _expand_logsumexp(op)
                continue
            if op.primitive is prim.loop:
                _transpose_ahead(op, is_claimed)
            block.ops.append(op)


def _expand_logsumexp(op: Op) -> None:
    (x,), axes = op.operands, op.attrs["axes"]
    with originating(op.origin):
        peak = prim.max_(x, axes=axes)
        peak = prim.where(prim.abs_(peak) < np.inf, peak, 0)
        shifted = prim.exp(x - prim.keep_axes(peak, x, axes))
        last = (prim.log(prim.sum_(shifted, axes=axes)) + peak).producer
    last.results, op.result.producer = op.results, last


def _transpose_ahead(loop: Op, is_claimed: Callable[[Block], bool]) -> None:
    """Turn a matrix once, before the loop, where every trip would read it across its rows."""
    (body,) = loop.regions
    invariants = dict(prim.loop_inputs(loop, list(zip(body.params, loop.operands[2:]))).invariants)
    awkward = [
        (op, position)
        for op in body.ops
        if (position := _awkward_operand(op)) is not None and op.operands[position] in invariants
    ]
    if not awkward or is_claimed(body):
        return
    turned: dict[Value, Value] = {}
    for op, position in awkward:
        matrix, flag = op.operands[position], ("transpose_a", "transpose_b")[position]
        if matrix not in turned:
            *batch, rows, columns = range(matrix.ndim)
            with originating(op.origin):
                outside = prim.transpose(invariants[matrix], perm=(*batch, columns, rows))
            loop.operands.append(outside)
            turned[matrix] = body.add_param(outside.type)
        op.operands[position] = turned[matrix]
        op.attrs = op.attrs | {flag: not op.attrs[flag]}


def _awkward_operand(op: Op) -> int | None:
    if op.primitive is not prim.matmul or not all(value.type.size for value in op.operands):
        return None
    form = Form.of(op)
    if not form.transpose_b or form.columns * form.depth > LARGEST_TURNED or dense.plan(op, 1):
        return None
    # With few columns, vectors along the summed axis are the fuller ones.
    return None if form.rows == 1 and form.columns < 8 else 0 if form.swapped else 1
