"""Makes a trip that touches a few rows of a large array cost only those rows.

The gradient of `series[t]` is an array of zeros with one row set, which each trip adds to a sum.
Here it becomes `add_at`, which like `put` writes into its operand if nothing reads that afterwards.
A sum is handed into the branch or the inner loop that its term comes from.
"""

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.blocks import Readers, is_zero, readers_in
from dy2stat.program.ir import Block, Builder, Op, Value
from dy2stat.program.loops.editing import LoopPorts, guarded_value, inserting, substitute
from dy2stat.program.loops.sums import Summand, added_each_trip, is_sum, summands
from dy2stat.program.primitive import Raises
from dy2stat.program.sizes import typical
from dy2stat.program.sizes.ops import PlanPrimitive
from dy2stat.program.types import Array, TensorType

_LEAST_SAVING = 4  # times as many rows in the array as in the update


def _add_at_type(x: TensorType, index: TensorType, updates: TensorType, *, axis: int) -> TensorType:
    return x


def _add_at(x: Array, index: Array, updates: Array, *, axis: int) -> Array:
    return np.add(x, prim.scatter_add.numpy(updates, index, axis=axis, sizes=(x.shape[axis],)))


# `x + scatter_add(updates, index)`
add_at = PlanPrimitive("add_at", _add_at_type, _add_at, raises=Raises(IndexError, operand=1))


def update_in_place(block: Block, is_repeated: bool = False) -> None:
    if is_repeated:
        _add_sparse_terms(block)
    for op in block.ops:
        for region in op.regions:
            update_in_place(region, is_repeated or op.primitive is prim.loop)
    if is_repeated:
        _read_before_writing(block)


def scatter_masks(block: Block) -> bool:
    """The mask of a `take` is where NaNs end up when they are scattered. Scatter bools instead.

    Returns whether there was any such mask.
    """
    is_changed = False
    for region in [region for op in block.walk() for region in op.regions]:
        for op in [op for op in region.ops if op.primitive is prim.ne and op.origin.order]:
            scatter = op.operands[0].made_by(prim.scatter_add)
            if scatter and op.operands[0] is op.operands[1]:
                probe, *others = scatter.operands
                with inserting(region, region.ops.index(op), op.origin, Builder(region)):
                    op.operands = [prim.ne(probe, probe), *others]
                op.primitive, op.attrs = scatter.primitive, scatter.attrs
                is_changed = True
    return is_changed


def _add_sparse_terms(block: Block) -> None:
    readers, inner = readers_in(block), set[Value]()
    for op in [op for op in reversed(block.ops) if is_sum(op)]:
        if op.result in inner:
            continue
        terms = summands(op.result, readers, inner)
        sparse = [term for term in terms if _is_sparse(term, readers)]
        dense = [term for term in terms if term not in sparse]
        if sparse and dense and not dense[0].is_negated:
            total = _sum_before(op, block, dense)
            substitute(block, {op.result: _add_all(block, total, sparse, op)})
            readers = readers_in(block)


def _sum_before(op: Op, block: Block, terms: list[Summand]) -> Value:
    with inserting(block, block.ops.index(op), op.origin, Builder(block)):
        total = terms[0].guard(terms[0].value)
        for term in terms[1:]:
            total = term.added_to(total)
    return total


def _is_sparse(term: Summand, readers: Readers, in_branch: bool = False) -> bool:
    """Whether a term is zero but for a few rows, and is read by nothing but its sum."""
    value, op = term.value, term.value.producer
    if op is None or len(readers[value]) > 1:
        return False
    if op.primitive is prim.unslice:
        return in_branch or isinstance(op.sizes[0], Value)  # any other fuses with its sum
    if op.primitive is prim.scatter_add:
        rows, length = op.operands[1].type.size, value.shape[op.attrs["axis"]]
        is_known = all(size.is_known_at_entry for size in op.free_sizes)
        return not (rows and length and is_known) or _LEAST_SAVING * typical(rows) <= typical(
            length
        )
    if op.primitive is prim.cond:
        results = [(arm.results[op.results.index(value)], readers_in(arm)) for arm in op.regions]
        found = [(t, each) for x, each in results for t in _nonzero_summands(x, each)]
        return bool(found) and all(_is_sparse(t, each, in_branch=True) for t, each in found)
    if op.primitive is prim.loop:
        carry = next((x for x in LoopPorts(op).carries if x.final is value), None)
        inside = readers_in(op.regions[0])
        added = added_each_trip(carry, inside) if carry and is_zero(carry.initial) else []
        return bool(added) and all(_is_sparse(each, inside) for each in added)
    return False


def _nonzero_summands(value: Value, readers: Readers) -> list[Summand]:
    return [term for term in summands(value, readers) if not is_zero(term.value)]


def _add_all(block: Block, total: Value, terms: list[Summand], before: Op | None) -> Value:
    """Add sparse terms in the order in which they are made, since each may need the last."""
    makers = [(term, op) for op in block.ops for term in terms if term.value.producer is op]
    for term, op in makers:
        fits = op.regions and total.type == term.value.type
        if fits and _move_before(block, [total, *term.flags], op):
            total = (_add_in_cond if op.primitive is prim.cond else _add_in_loop)(op, total, term)
            continue
        position = block.ops.index(before) if before else None
        with inserting(block, position, op.origin, Builder(block)):
            total = term.added_to(total) if op.regions else _add_rows(op, total, term)
    return total


def _add_rows(op: Op, total: Value, term: Summand) -> Value:
    updates, axis = op.operands[0], op.attrs["axis"]
    if op.primitive is prim.scatter_add:
        index = op.operands[1]
    else:
        index = prim.iota(sizes=(prim.size_of(updates, axis),)) * op.attrs["step"] + op.sizes[0]
    updates = term.guard(-updates if term.is_negated else updates)
    result: Value = add_at(total, index, updates, axis=axis)
    return result


def _within(term: Summand, outer: Summand, flags: list[Value]) -> Summand:
    return Summand(term.value, term.is_negated != outer.is_negated, (*term.flags, *flags))


def _add_in_cond(op: Op, total: Value, term: Summand) -> Value:
    position = op.results.index(term.value)
    op.operands += [total, *term.flags]
    for arm in op.regions:
        inside, *flags = arm.add_params_like([total, *term.flags])
        terms = _nonzero_summands(arm.results[position], readers_in(arm))
        arm.results[position] = _add_all(
            arm, inside, [_within(t, term, flags) for t in terms], None
        )
    return term.value


def _add_in_loop(op: Op, total: Value, term: Summand) -> Value:
    ports = LoopPorts(op)
    carry = next(x for x in ports.carries if x.final is term.value)
    flags = [*map(ports.add_invariant, term.flags)]
    terms = [_within(t, term, flags) for t in added_each_trip(carry, readers_in(ports.body))]
    carry.initial, carry.following = total, _add_all(ports.body, carry.param, terms, None)
    ports.commit()
    return term.value


def _read_before_writing(block: Block) -> None:
    """Let each write be the last reader of its array, and keep a guard from copying the array."""
    readers = _live_readers(block)
    writes = [(op, array) for op in block.ops for array in _written(op)]
    for op, array in writes:
        if array in op.operands and (guarded := guarded_value(array)):
            array = _guard_by_branch(block, array, *guarded)
            readers = _live_readers(block)
            _read_first(block, guarded[1], array.producer, readers)
        _read_first(block, array, op, readers)


def _written(op: Op) -> list[Value]:
    """The operands that an op updates in place, or hands to a region that does."""
    if op.primitive in (prim.put, add_at):
        return op.operands[:1]
    written = {x for region in op.regions for inner in region.ops for x in _written(inner)}
    pairs = (pair for region in op.regions for pair in zip(region.params[::-1], op.operands[::-1]))
    return [*dict.fromkeys(operand for param, operand in pairs if param in written)]


def _live_readers(block: Block) -> Readers:
    needed, ops = set(block.results), []
    for op in reversed(block.ops):
        if op.has_effect or not needed.isdisjoint(op.results):
            needed.update(op.operands)
            ops.append(op)
    block.ops = ops[::-1]
    return readers_in(block)


def _guard_by_branch(block: Block, guarded: Value, flag: Value, x: Value) -> Value:
    op = guarded.producer
    assert op is not None
    with inserting(block, block.ops.index(op), op.origin, Builder(block)):
        (result,) = regions.cond(flag, lambda: [x], lambda: [regions.zeros_like(x)])
    substitute(block, {guarded: result})
    return result


def _read_first(block: Block, array: Value, writer: Op | None, readers: Readers) -> None:
    for reader in readers[array]:
        if writer and reader and reader is not writer:
            _move_before(block, reader.results, writer)


def _move_before(block: Block, values: list[Value], op: Op) -> bool:
    """Have the values computed before an op. Returns False if they need it, or pass an effect."""
    start = block.ops.index(op)
    needed, moved = set(values), list[Op]()
    for later in reversed(block.ops[start:]):
        is_needed = not needed.isdisjoint(later.results)
        if (is_needed and later is op) or (later.has_effect and (moved or is_needed)):
            return False
        if is_needed:
            needed.update(later.operands)
            moved.append(later)
    staying = set(block.ops[start:]).difference(moved)
    block.ops[start:] = [*reversed(moved), *filter(staying.__contains__, block.ops[start:])]
    return True
