"""Chooses what a tape holds.

A reversed loop is built to recompute each trip from its carries. Any value that both loops compute
can be taped instead. That pays where the value is slow to compute, as a matmul is, or smaller than
what it is computed from, as `out[t - 1]` is.
"""

import math
from collections import defaultdict
from collections.abc import Collection

from dy2stat.program import primitives as prim
from dy2stat.program.blocks import readers_in
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.loops.budget import ASSUMED_TRIPS, get_tape_budget
from dy2stat.program.loops.editing import LoopPorts, bytes_of, retyped_from, substitute, trip_count
from dy2stat.program.loops.numbering import TripNumbering, values_in
from dy2stat.program.sizes import typical

# Rough costs, in cycles.
_STEP = 12
_TAPED_BYTE = 1 / 4
_MATMUL_BYTE = 1 / 96  # for each multiply-add, and each byte of its dtype
_ARITHMETIC_BYTE = 1 / 64
_OTHER_BYTE = 1 / 4
_VIEWS = {prim.reshape, prim.broadcast, prim.transpose, prim.slice_, prim.constant}
_ARITHMETIC = {prim.add, prim.sub, prim.mul, prim.neg, prim.where, prim.cast, prim.unslice}
_ARITHMETIC |= {prim.lt, prim.le, prim.eq, prim.ne, prim.maximum, prim.minimum, prim.concat}


def choose_residuals(block: Block, loop: Op) -> None:
    stacks = map(retyped_from, LoopPorts(loop).sequences.values())
    sources = {stack.made_by(prim.loop) for stack in stacks}
    writers = [LoopPorts(op) for op in block.ops if op in sources]
    if not writers or not loop.origin.order:
        return
    reader = LoopPorts(loop)
    twins = _twins(writers, reader)
    taped = _cheapest_tape(reader, twins.keys(), counts_work=True)
    trips = typical(trip_count(loop) or ASSUMED_TRIPS)
    if 2 * trips * sum(typical(bytes_of(x)) for x in taped if x.type.is_static) > get_tape_budget():
        taped = _cheapest_tape(reader, twins.keys(), counts_work=False)
    items = {}
    for value in taped:
        if value.producer:
            writer, twin = twins[value]
            items[value] = reader.add_sequence(writer.stack_of(twin))
    for ports in (*writers, reader):
        ports.commit()
    substitute(reader.body, items)


def _twins(writers: list[LoopPorts], reader: LoopPorts) -> dict[Value, tuple[LoopPorts, Value]]:
    """For the values of the reader's body, the first writer that has them, and under what name."""
    numbering, twins = TripNumbering([*writers, reader]), {}
    for writer in reversed(writers):
        known = numbering.by_number(writer.body)
        for value in values_in(reader.body):
            if twin := known.get(numbering.numbers[value]):
                twins[value] = writer, twin
    return twins


def _cheapest_tape(reader: LoopPorts, twins: Collection[Value], counts_work: bool) -> list[Value]:
    """Each value is taped if that costs less than its op and its share of that op's operands."""
    readers = readers_in(reader.body)
    shared = {op for op in reader.body.ops if op.results and all(x in twins for x in op.results)}
    shared = {op for op in shared if all(x in twins for x in op.operands)}
    needed = [x for x in twins if not shared.issuperset(readers[x])]
    shares: dict[Value, float] = defaultdict(float)
    stored = {x for x in reader.sequences if x in twins}

    def settle(value: Value, cost: float) -> None:
        if readers[value] and shared.issuperset(readers[value]):
            shares[value] = cost / len(readers[value])

    for item in stored:
        settle(item, _tape_cost(item))
    for op in filter(shared.__contains__, reader.body.ops):
        again = sum(shares[x] for x in op.operands) + _work(op) * (1 if counts_work else 1e-3)
        for result in op.results:
            if _tape_cost(result) < again / len(op.results):
                stored.add(result)
            settle(result, min(_tape_cost(result), again / len(op.results)))

    reached = dict.fromkeys(needed)
    for op in reversed(reader.body.ops):
        if op in shared and any(x in reached and x not in stored for x in op.results):
            reached |= dict.fromkeys(op.operands)
    return [x for x in reached if x in stored]


def _tape_cost(value: Value) -> float:
    if not value.type.is_static:
        return math.inf
    return 2 * _STEP + _TAPED_BYTE * typical(bytes_of(value))


def _work(op: Op) -> float:
    if op.regions:
        return _STEP + max(sum(map(_work, region.ops)) for region in op.regions)
    if op.primitive in _VIEWS or not op.is_static:
        return 0
    size = sum(typical(bytes_of(x)) for x in op.results)
    if op.primitive is prim.matmul:
        left, right = op.operands
        depth = typical(prim.summed_size(left.static_shape, op.attrs))
        loaded = typical(bytes_of(left) + bytes_of(right))
        return _STEP + _MATMUL_BYTE * size * depth + 2 * _ARITHMETIC_BYTE * loaded
    if op.primitive is prim.conv:
        weight = op.operands[1]
        return _MATMUL_BYTE * size * typical(weight.static_size // weight.static_shape[0])
    if op.primitive in _ARITHMETIC or op.primitive is prim.take:
        return _ARITHMETIC_BYTE * size
    if op.primitive is prim.sum_:
        return _STEP + _ARITHMETIC_BYTE * typical(bytes_of(op.operands[0]))
    return 2 * _STEP + _OTHER_BYTE * size
