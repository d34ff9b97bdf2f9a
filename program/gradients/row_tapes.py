"""Tapes the rows that a trip reads of a carry, as in `out[t - 1]`, in place of the whole carry.

The next derivative then has rows for cotangents too. So this is done as the reversed loop is built,
while all other choices of residuals wait until the sizes are known.
"""

from collections.abc import Mapping

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.recompute import ops_for, recomputed, renumber
from dy2stat.program.ir import Block, Builder, Op, Value, literal
from dy2stat.program.loops.editing import LoopPorts, inserting, may_fail, substitute
from dy2stat.program.loops.numbering import TripNumbering


def tape_rows(forward: Op, backward: Op, carries: Mapping[Value, Value]) -> None:
    """`carries` maps values of the reversed loop's body to the carries that they are read as."""
    writer, reader = LoopPorts(forward), LoopPorts(backward)
    reads = _row_reads(reader.body, {x for x in carries if x.shape})
    if not reads:
        return
    numbering = TripNumbering([writer, reader], carries)
    numbers, known, rows = numbering.numbers, numbering.by_number(writer.body), {}
    for op in ops_for([read.result for read in reads], reader.body.ops):
        is_cheap = op in reads or _is_trivial(op)
        if is_cheap and all(numbers[x] in known for x in op.operands):
            number = numbers[op.result]
            if number not in known:
                operands = [known[numbers[x]] for x in op.operands]
                (known[number],) = writer.body.append(
                    Op(op.primitive, operands, op.attrs, op.origin)
                )
            if op in reads:
                rows[op.result] = _taped(known[number], op.result, writer, reader)
    writer.commit()
    reader.commit()
    substitute(reader.body, rows)
    renumber(reader.body.ops)


def _taped(row: Value, recomputed_row: Value, writer: LoopPorts, reader: LoopPorts) -> Value:
    """A row of unknown shape is cut to the size that it had, as a tape pads it."""
    item = reader.add_sequence(writer.stack_of(row))
    read = recomputed_row.producer
    assert read is not None
    for axis in (axis for axis, size in enumerate(row.shape) if size is None):
        with Builder(writer.body):
            size = reader.add_sequence(writer.stack_of(prim.dim(row, axis=axis)))
        with inserting(reader.body, reader.body.ops.index(read), read.origin, Builder(reader.body)):
            item = prim.slice_(item, axis=axis, step=1, sizes=(0, size))
    return item


def _row_reads(block: Block, carries: set[Value]) -> list[Op]:
    """The ops that take rows at run-time positions from the carries, or from their updates."""
    arrays, reads = set(carries), []
    for op in list(block.ops):
        if arrays.isdisjoint(op.operands):
            continue
        if op.primitive is prim.take and op.operands[1].constant is None:
            reads.append(op)
        elif op.primitive in (prim.copy, prim.put, prim.add, prim.cond):
            if op.primitive is prim.cond:
                reads += _lift_reads(block, op, arrays)
            shapes = {x.shape for x in op.operands if x in arrays}
            arrays.update(x for x in op.results if x.shape in shapes)
    return reads


def _lift_reads(block: Block, branch: Op, arrays: set[Value]) -> list[Op]:
    """Read rows before a branch instead of in it.

    The index is clamped, as the branch may not be taken. If it is, the forward loop has checked it.
    """
    rows: dict[Value, Value] = {}
    for arm in branch.regions:
        outer = dict(zip(arm.params, branch.operands[1:]))
        for op in _row_reads(arm, {param for param, x in outer.items() if x in arrays}):
            (array, index), axis = op.operands, op.attrs["axis"]
            while copy := array.made_by(prim.copy):
                (array,) = copy.operands
            is_readable = array in outer and array.shape[axis]
            if is_readable and all(map(_is_trivial, ops_for([index], arm.ops))):
                with inserting(block, block.ops.index(branch), op.origin, Builder(block)):
                    rows[op.result] = _clamped_take(
                        outer[array], recomputed([index], arm.ops, outer)[0], axis
                    )
    branch.operands += rows.values()
    for arm in branch.regions:
        substitute(arm, dict(zip(rows, arm.add_params_like([*rows]))))
    return [row.producer for row in rows.values() if row.producer]


def _clamped_take(array: Value, index: Value, axis: int) -> Value:
    size = array.static_shape[axis]
    return literal(prim.take(array, prim.minimum(prim.maximum(index, -size), size - 1), axis=axis))


def _is_trivial(op: Op) -> bool:
    """Whether it is arithmetic on integer scalars, which can be done anywhere."""
    is_scalar = all(not x.shape and not x.is_differentiable for x in (*op.operands, *op.results))
    is_scalar = is_scalar and len(op.results) == 1 and not op.regions
    return is_scalar and not op.has_effect and not may_fail(op)
