"""Computes values again from others, and puts the new ones in the place of the old."""

from collections.abc import Iterable, Mapping, Sequence

from dy2stat.program.ir import Op, Value, originating
from dy2stat.program.regions import Replay


def ops_for(values: Iterable[Value], ops: Sequence[Op], known: Iterable[Value] = ()) -> list[Op]:
    """The ops that it takes to compute the values from the known ones."""
    given = set(known)
    needed, found = set(values) - given, []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(value for value in op.operands if value not in given)
            found.append(op)
    return found[::-1]


def recomputed(
    values: Sequence[Value], ops: Sequence[Op], known: Mapping[Value, Value]
) -> list[Value]:
    """Emit the ops for these values again, without effects. `known` replaces some values."""
    new, replay = dict(known), Replay(keep_effects=False)
    for op in ops_for(values, ops, known):
        with originating(op.origin):
            results = replay.op(op, [new.get(value, value) for value in op.operands])
        new |= {old: result for old, result in zip(op.results, results) if old not in known}
    return [new.get(value, value) for value in values]


def redirect_uses(ops: Iterable[Op], old: Value, new: Value) -> None:
    for op in ops:
        op.operands = [new if value is old else value for value in op.operands]


def renumber(ops: Sequence[Op]) -> None:
    """After ops have been moved, deal out their serials again, in the new order."""
    for op, serial in zip(ops, sorted(op.serial for op in ops)):
        op.serial = serial
