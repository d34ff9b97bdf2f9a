"""Finds the rows that a loop goes through in order, and works on them for all trips at once.

`series[t + 1]` becomes an item of a sequence where the counter is known to stay in range.
"""

from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.blocks import Readers, readers_in
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.loops.budget import fits_budget
from dy2stat.program.loops.editing import (
    LoopPorts,
    assume_at_most,
    bytes_of,
    inserting,
    retyped_from,
    substitute,
    trip_count,
)
from dy2stat.program.sizes import typical
from dy2stat.program.sizes.ops import size_value
from dy2stat.program.types import COUNT

_DEEPEST_INDEX = 8  # ops between the counter and an index
_SMALLEST_WEIGHT = 1024  # bytes; a smaller one stays in the nearest cache


class Progression(NamedTuple):
    """The scalar that is `start + step * k` in the trip that reads item k."""

    start: int
    step: int


def progression(ports: LoopPorts, value: Value, depth: int = _DEEPEST_INDEX) -> Progression | None:
    op = value.producer
    if value.type != COUNT or not depth:
        return None
    if value.constant is not None:
        return Progression(int(value.constant), 0)
    if op is None:
        return _param_progression(ports, value)
    if op.primitive not in (prim.add, prim.sub, prim.mul):
        return Progression(op.attrs["size"], 0) if op.primitive is size_value else None
    a, b = (progression(ports, x, depth - 1) for x in op.operands)
    if a is None or b is None:
        return None
    if op.primitive is prim.mul:
        step = a.start * b.step + a.step * b.start
        return Progression(a.start * b.start, step) if 0 in (a.step, b.step) else None
    sign = 1 if op.primitive is prim.add else -1
    return Progression(a.start + sign * b.start, a.step + sign * b.step)


def _param_progression(ports: LoopPorts, param: Value) -> Progression | None:
    if param in ports.invariants:
        op = ports.invariants[param].made_by(size_value)
        return Progression(op.attrs["size"], 0) if op else None
    if param in ports.sequences:
        stack = retyped_from(ports.sequences[param])
        writer = (op := stack.made_by(prim.loop)) and LoopPorts(op)
        return (
            progression(writer, writer.outputs[stack])
            if writer and stack in writer.outputs
            else None
        )
    carry = next(x for x in ports.carries if x.param is param)
    op, start = carry.following.made_by(prim.add), carry.initial.constant
    if op is None or start is None or param not in op.operands or ports.op.attrs["reverse"]:
        return None
    step = op.operands[op.operands[0] is param].constant
    return None if step is None else Progression(int(start), int(step))


def rows_in_order(ports: LoopPorts, index: Value, length: int | None) -> Progression | None:
    """The index as a progression, if it moves, and is never negative or as much as `length`.

    Only a loop with a matmul gains from knowing, so no other is tied to a guard on its length.
    """
    found, trips = progression(ports, index), trip_count(ports.op)
    if not (found and trips and length and type(found.step) is int and found.step):
        return None
    if not any(op.primitive is prim.matmul for op in ports.body.ops):
        return None
    ends = found.start, found.start + found.step * (trips - 1)
    is_inside = all(assume_at_most(0, end) and assume_at_most(end, length - 1) for end in ends)
    return found if is_inside and assume_at_most(1, trips) else None


def moved_axis(x: Value, source: int, goal: int) -> Value:
    others = [axis for axis in range(x.ndim) if axis != source]
    moved: Value = prim.transpose(x, perm=(*others[:goal], source, *others[goal:]))
    return moved


def read_rows_as_items(block: Block, loop: Op) -> None:
    ports, items, trips = LoopPorts(loop), dict[Value, Value](), trip_count(loop)
    for op in ports.body.ops:
        if op.primitive is prim.take and op.operands[0] in ports.invariants and op.is_static:
            (array, index), axis = op.operands, op.attrs["axis"]
            rows = rows_in_order(ports, index, array.shape[axis])
            is_view = rows and axis == 0 and rows.step == 1
            if rows and (is_view or _are_rows_worth_copying(op, array)):
                with inserting(block, block.ops.index(loop), op.origin):
                    window = {"axis": axis, "step": rows.step, "sizes": (rows.start, trips)}
                    sequence = moved_axis(prim.slice_(ports.invariants[array], **window), axis, 0)
                items[op.result] = ports.add_sequence(sequence)
    ports.commit()
    substitute(ports.body, items)


def _are_rows_worth_copying(take: Op, array: Value) -> bool:
    """As for `batch[:, t]`, whose rows can then be multiplied at once or shared among threads."""
    return take.result.ndim > 0 and fits_budget(4 * bytes_of(array))


def is_worth_stacking(ports: LoopPorts, weight: Value, rows: list[Value]) -> bool:
    """Whether a matmul in each trip would do little but go through its weight.

    The stacks of its rows must also fit the budget, beside those that the loop has already.
    """
    trips, size = trip_count(ports.op), typical(bytes_of(weight))
    is_faster = size >= max(_SMALLEST_WEIGHT, 2 * typical(sum(map(bytes_of, rows))))
    if not (trips and is_faster and assume_at_most(1, trips)):
        return False
    items = [x for x in (*ports.sequences, *ports.outputs.values(), *rows) if x.type.is_static]
    return fits_budget(2 * trips * sum(map(bytes_of, items)))


def multiply_all_trips_at_once(block: Block, loop: Op) -> None:
    """A matmul of an item goes before the loop, and one that only makes an output after it."""
    ports, trips = LoopPorts(loop), trip_count(loop)
    if not trips:
        return
    readers, items, after = readers_in(ports.body), dict[Value, Value](), []
    for op in filter(_is_plain_matmul, ports.body.ops):
        rows, weight = op.operands[:: 1 if op.operands[1] in ports.invariants else -1]
        if weight not in ports.invariants:
            continue
        source = ports.sequences.get(_unshaped(rows))
        stacks = _stacks_made_only_by(op.result, ports, readers)
        if not (source or stacks) or not is_worth_stacking(ports, weight, [rows, op.result]):
            continue
        if source:
            with inserting(block, block.ops.index(loop), op.origin):
                product = _for_all_trips(op, source, ports, trips, op.result)
            items[op.result] = ports.add_sequence(product)
        else:
            after += [(stack, op, ports.stack_of(rows)) for stack in stacks]
    ports.commit()
    substitute(ports.body, items)
    position = block.ops.index(loop) + 1
    later, products = block.ops[position:], {}
    for stack, op, source in after:
        with inserting(block, len(block.ops) - len(later), op.origin):
            products[stack] = _for_all_trips(op, source, ports, trips, ports.outputs[stack])
    substitute(block, products, later)


def _is_plain_matmul(op: Op) -> bool:
    is_sized = op.is_static and all(size.is_known_at_entry for size in op.free_sizes)
    return op.primitive is prim.matmul and op.result.ndim == 2 and is_sized


def _unshaped(value: Value) -> Value:
    op = value.made_by(prim.reshape)
    return op.operands[0] if op else value


def _stacks_made_only_by(value: Value, ports: LoopPorts, readers: Readers) -> list[Value]:
    """The stacks of a value or of a reshape of it, if nothing else needs it."""
    if len(readers[value]) == 1 and (op := readers[value][0]) and op.primitive is prim.reshape:
        value = op.result
    stacks = [stack for stack, item in ports.outputs.items() if item is value]
    return stacks if len(stacks) == len(readers[value]) else []


def _for_all_trips(op: Op, stack: Value, ports: LoopPorts, trips: int, like: Value) -> Value:
    """The stack of a matmul's results, each of the shape of `like`, from that of its operand."""
    is_left = op.operands[1] in ports.invariants
    rows, weight = op.operands[:: 1 if is_left else -1]
    first, second = op.attrs["transpose_a"], op.attrs["transpose_b"]
    stack = prim.slice_(stack, axis=0, step=1, sizes=(0, trips))
    stack = prim.reshape(stack, sizes=(trips, *rows.shape))
    # W @ x is the transpose of x' @ W'.
    left = all_rows(stack, trips, first if is_left else not second)
    flags = {"transpose_a": False, "transpose_b": second if is_left else not first}
    product = prim.matmul(left, ports.invariants[weight], **flags)
    product = prim.reshape(product, sizes=(trips, *op.result.shape[:: 1 if is_left else -1]))
    product = product if is_left else prim.transpose(product, perm=(0, 2, 1))
    result: Value = prim.reshape(product, sizes=(trips, *like.shape))
    return result


def all_rows(stack: Value, trips: int, transposed: bool) -> Value:
    """A stack of matrices as one, with the rows of each, or else its columns."""
    stack = prim.reshape(stack, sizes=(trips, *stack.shape[1:]))
    stack = prim.transpose(stack, perm=(0, 2, 1)) if transposed else stack
    _, rows, columns = stack.static_shape
    joined: Value = prim.reshape(stack, sizes=(trips * rows, columns))
    return joined
