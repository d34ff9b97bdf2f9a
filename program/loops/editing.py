"""Reading and changing a finished `loop` in place."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from dy2stat.program import primitives as prim
from dy2stat.program.blocks import is_zero
from dy2stat.program.ir import Block, Builder, Op, Origin, Value, literal, originating
from dy2stat.program.simplify.dead_code import needed_values
from dy2stat.program.simplify.rewriter import Rewriter
from dy2stat.program.simplify.size_values import as_size
from dy2stat.program.sizes import Dim, UndecidedSize, at_most, typical
from dy2stat.program.sizes.ops import size_value, with_sizes
from dy2stat.program.types import TensorType


@dataclass(eq=False)
class CarryPort:
    initial: Value
    param: Value
    following: Value
    final: Value


class LoopPorts:
    """What crosses the edge of a loop. Changes take effect at `commit`.

    `sequences` and `invariants` give each param its operand, and `outputs` each stack its item.
    """

    def __init__(self, op: Op) -> None:
        self.op, (self.body,) = op, op.regions
        params, given = (prim.loop_inputs(op, x) for x in (self.body.params, op.operands[2:]))
        ends, results = (prim.loop_outputs(op, x) for x in (self.body.results, op.results))
        self.carries = [
            *map(CarryPort, given.carries, params.carries, ends.carries, results.carries)
        ]
        self.sequences = dict(zip(params.sequences, given.sequences))
        self.invariants = dict(zip(params.invariants, given.invariants))
        self.outputs = dict(zip(results.stacked, ends.stacked))

    def add_carry(self, initial: Value) -> CarryPort:
        """A carry that stays as it is, until the caller sets `following`."""
        param = Value(initial.type, self.body)
        self.carries.append(CarryPort(initial, param, param, self._result(initial.type)))
        return self.carries[-1]

    def add_sequence(self, sequence: Value) -> Value:
        item = Value(prim.item_type(sequence.type), self.body)
        self.sequences[item] = sequence
        return item

    def add_invariant(self, value: Value) -> Value:
        param = Value(value.type, self.body)
        self.invariants[param] = value
        return param

    def stack_of(self, item: Value) -> Value:
        stack = next((stack for stack, x in self.outputs.items() if x is item), None)
        stack = stack or self._result(prim.stacked_type(item.type))
        self.outputs[stack] = item
        return stack

    def _result(self, type: TensorType) -> Value:
        return Value(type, self.op.results[0].block, self.op)

    def is_invariant(self, value: Value) -> bool:
        return value in self.invariants or is_literal(value)

    def outside(self, invariant: Value) -> Value:
        """An invariant as the block around the loop knows it. A literal is emitted again."""
        if op := invariant.made_by(size_value):
            return literal(op.attrs["size"])
        return self.invariants.get(invariant) or literal(invariant.constant)

    def needed_for(self, values: list[Value]) -> set[Value | Op]:
        """What the body computes these values and its effects from, in this or an earlier trip."""
        while True:
            needed = needed_values(Block(ops=self.body.ops, results=values))
            more = [x.following for x in self.carries if x.param in needed]
            if needed.issuperset(more):
                return needed
            values = [*values, *more]

    def commit(self) -> None:
        op, body, carries = self.op, self.body, self.carries
        inputs = self.sequences | self.invariants
        op.operands = [*op.operands[:2], *(x.initial for x in carries), *inputs.values()]
        op.results = [op.results[0], *(x.final for x in carries), *self.outputs]
        op.attrs = op.attrs | {"carries": len(carries), "sequences": len(self.sequences)}
        body.params = [*(x.param for x in carries), *inputs]
        body.results = [body.results[0], *(x.following for x in carries), *self.outputs.values()]


def loops_in(block: Block) -> list[Op]:
    return [op for op in block.ops if op.primitive is prim.loop]


def is_literal(value: Value) -> bool:
    op = value.made_by(size_value)
    return op.attrs["size"].is_known_at_entry if op else value.constant is not None


def never_stops_early(loop: Op) -> bool:
    return bool(loop.operands[1].constant and loop.regions[0].results[0].constant)


def trip_count(loop: Op) -> int | None:
    """The number of trips as an int or a free size, if it is known before the program runs."""
    count = as_size(loop.operands[0], lambda _: None) if never_stops_early(loop) else None
    is_late = isinstance(count, Dim) and not count.is_known_at_entry
    return count if count is not None and not is_late and at_most(0, count) else None


def known_length(sequence: Value) -> int | None:
    writer = sequence.made_by(prim.loop)
    is_stack = writer and sequence in prim.loop_outputs(writer, writer.results).stacked
    return trip_count(writer) if writer and is_stack else sequence.shape[0]


def most_trips(loop: Op) -> int | None:
    """A bound on the trips, where the count is known or is the least of a constant and another."""
    if (count := trip_count(loop)) is not None:
        return typical(count)
    op = loop.operands[0].made_by(prim.minimum)
    bounds = [x.constant for x in op.operands] if op else []
    return next((int(bound) for bound in bounds if bound is not None), None)


def surely_runs(loop: Op) -> bool:
    limit = as_size(loop.operands[0], lambda _: None)
    return bool(loop.operands[1].constant) and limit is not None and at_most(1, limit)


def may_fail(op: Op) -> bool:
    """`op.raises`, but for a division by a constant, as in `t % 10`."""
    is_division = op.primitive in (prim.mod, prim.floor_div)
    divisor = op.operands[1].constant if is_division else None
    return bool(op.raises) and not (divisor is not None and divisor.all())


def is_inside_bounds(op: Op) -> bool:
    """Whether the op is a `slice` or an `unslice` whose window is known to fit."""
    if op.primitive not in (prim.slice_, prim.unslice) or not op.is_static or op.size_operands:
        return False
    axis, start = op.attrs["axis"], op.attrs["sizes"][0]
    whole, window = (op.operands[0], op.result)[:: 1 if op.primitive is prim.slice_ else -1]
    ends = start, start + (window.static_shape[axis] - 1) * op.attrs["step"]
    return all(at_most(0, end) and at_most(end, whole.static_shape[axis] - 1) for end in ends)


def assume_at_most(a: int, b: int) -> bool:
    """Whether `a <= b` at the sizes first seen. If so, the plan gets that as a guard."""
    try:
        return typical(a) <= typical(b) and a <= b
    except UndecidedSize:
        return False


def bytes_of(value: Value) -> int:
    return value.static_size * value.dtype.itemsize


def retyped_from(value: Value) -> Value:
    """The stack behind the ops that only give its length a name."""
    while (op := value.producer) and op.primitive in (prim.reshape, with_sizes):
        source = op.operands[0]
        if not (source.shape and value.shape) or source.shape[1:] != value.shape[1:]:
            break
        value = source
    return value


def substitute(block: Block, new: Mapping[Value, Value], ops: Iterable[Op] | None = None) -> None:
    """Make the block's results and its ops, or just the given ones, read the new values."""
    if not new:
        return
    for op in block.ops if ops is None else ops:
        op.operands = [new.get(value, value) for value in op.operands]
    block.results = [new.get(value, value) for value in block.results]


@contextmanager
def inserting(
    block: Block, position: int | None, origin: Origin, builder: Builder | None = None
) -> Iterator[None]:
    """New ops go before that position, or else at the end. By default they are simplified."""
    if builder is None:
        builder = Rewriter()
        builder.block = block
    position = len(block.ops) if position is None else position
    block.ops, later = block.ops[:position], block.ops[position:]
    with builder, originating(origin):
        yield
    block.ops += later


def guarded_value(value: Value) -> tuple[Value, Value] | None:
    """The flag and `x`, if this is a cotangent that may be absent: `where(flag, x, 0)`."""
    if (op := value.made_by(prim.and_)) and value.shape and not op.operands[1].shape:
        return op.operands[1], op.operands[0]
    op = value.made_by(prim.where)
    if op is None or op.operands[0].shape or not is_zero(op.operands[2]):
        return None
    flag, x, _ = op.operands
    return (flag, x) if x.type == value.type else None
