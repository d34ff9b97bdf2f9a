"""Replaces the flags that depend only on how far a loop has come by tests of its trip number.

A high derivative of a loop carries and tapes many flags that say whether a cotangent is present,
and bit masks of the inputs that it has reached. Unless the body branches on data, each of them
says something like "in all trips but the last". So it is a small table, by the number of trips
before this one and after it. The tables are found by running the flags' ops on all cells at once.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value, literal
from dy2stat.program.loops.editing import (
    LoopPorts,
    inserting,
    loops_in,
    never_stops_early,
    substitute,
)
from dy2stat.program.primitive import Primitive
from dy2stat.program.types import COUNT, Array

_BITWISE = (prim.or_, prim.and_, prim.xor, prim.not_, prim.where)
_LARGEST_FLAG = 64  # elements
# The last row and column of a table stand for all that follow. A flag that takes more trips than
# this to settle stays as it is.
_DEPTH = 8
_STEPS = np.arange(_DEPTH)
# The number of trips in all, for each cell. One more row is for a loop that makes none.
_TRIPS = np.vstack([np.minimum(_STEPS[:, None] + _STEPS + 1, _DEPTH), 0 * _STEPS])

Count = Value | int  # a number of trips, where a negative one means none


class _Table(NamedTuple):
    cells: Array  # [trips before, trips after, *the flag's own axes]
    trips: Count | None = None  # None for a constant
    is_stack: bool = False  # then a cell is one item, by the items before and after it


Tables = dict[Value, _Table]


def fold_trip_flags(root: Block) -> None:
    """Change a simplified block in place. It should then be simplified again."""
    for block in [root, *(region for op in root.walk() for region in op.regions)]:
        if loops_in(block):
            _fold_in(block)


def _fold_in(block: Block) -> None:
    tables: Tables = {}
    new: dict[Value, Value] = {}
    ops, block.ops = block.ops, []
    with inserting(block, None, ops[0].origin):
        for op in ops:
            if op.primitive is prim.loop:
                _fold_loop(op, tables)
            elif table := _tabulate_by_count(op, tables):
                tables[op.result] = table
            else:
                _tabulate(op, tables)
            block.ops.append(op)
            for value in op.results:
                if (table := tables.get(value)) and table.trips is not None and not table.is_stack:
                    by_count = np.concatenate([table.cells[_DEPTH, :1], table.cells[:_DEPTH, 0]])
                    new[value] = _looked_up(by_count, [table.trips])
    substitute(block, new, ops)


def _fold_loop(loop: Op, tables: Tables) -> None:
    """Add the tables of the loop's results, and make its body test a counter."""
    ports = LoopPorts(loop)
    count = _as_count(loop.operands[0]) if never_stops_early(loop) else loop.results[0]

    def given(operand: Value, is_stack: bool = False) -> Array | None:
        table = tables.get(operand)
        fits = table and table.trips in (None, count) and table.is_stack == is_stack
        return table.cells if table and fits else None

    def in_order(cells: Array) -> Array:
        """From the order of a stack's items to that of the trips, or back."""
        turned = np.concatenate([cells[:_DEPTH].swapaxes(0, 1), cells[_DEPTH:]])
        return turned if loop.attrs["reverse"] else cells

    inputs = {
        param: _Table(in_order(cells), count)
        for param, operand in (ports.sequences | ports.invariants).items()
        if (cells := given(operand, param in ports.sequences)) is not None and param.type.is_static
    }
    initial = {
        carry.param: cells
        for carry in ports.carries
        if (cells := given(carry.initial)) is not None and carry.param.type.is_static
    }
    inner = _tabulate_trips(ports, inputs, initial, count)
    for carry in ports.carries:
        if carry.param in inner:
            ends = initial[carry.param][_DEPTH, :1], inner[carry.following].cells[:_DEPTH, 0]
            tables[carry.final] = _Table(np.concatenate(ends)[_TRIPS], count)
    for stack, item in ports.outputs.items():
        if table := inner.get(item):
            tables[stack] = _Table(in_order(table.cells), count, is_stack=True)
    _test_counter(ports, inner)


def _tabulate_trips(
    ports: LoopPorts, inputs: Tables, initial: dict[Value, Array], count: Count
) -> Tables:
    """The tables of a body's values. Each round gets the carries right for one more trip."""
    following = {carry.param: carry.following for carry in ports.carries}
    carried = initial
    while True:
        tables = inputs | {param: _Table(cells, count) for param, cells in carried.items()}
        for op in ports.body.ops:
            _tabulate(op, tables)
        handed_on = {
            param: table.cells[:_DEPTH, np.minimum(_STEPS + 1, _DEPTH - 1)]
            for param in carried
            if (table := tables.get(following[param]))
        }
        found = {
            param: np.concatenate([initial[param][:1], cells[:-1], initial[param][_DEPTH:]])
            for param, cells in handed_on.items()
        }
        if all(param in found and (found[param] == carried[param]).all() for param in carried):
            found = {
                p: found[p] for p, cells in handed_on.items() if (cells[-1] == cells[-2]).all()
            }
            if len(found) == len(carried):
                return tables
        carried = found


def _test_counter(ports: LoopPorts, tables: Tables) -> None:
    """A loop that may stop early has no flag that depends on the trips to come."""
    body, ops = ports.body, ports.body.ops
    flags = {
        value: table.cells[:_DEPTH]
        for value, table in tables.items()
        if value.block is body and value.constant is None
    }
    if not flags:
        return
    counter = ports.add_carry(literal(np.int64(0)))
    limit = ports.add_invariant(ports.op.operands[0])
    known: dict[Hashable, Value] = {}
    new = {}
    with inserting(body, 0, ports.op.origin):
        counter.following = counter.param + 1
        trips = counter.param, limit - counter.following
        for value, cells in flags.items():
            if (key := (value.type, cells.tobytes())) not in known:
                known[key] = _looked_up(cells, trips)
            new[value] = known[key]
    ports.commit()
    substitute(body, new, ops)


def _looked_up(cells: Array, indices: Sequence[Count]) -> Value:
    """`cells[indices]`, with each index clamped, as one comparison for each change of value."""
    if not indices:
        return literal(np.array(cells))
    result = _looked_up(cells[0], indices[1:])
    for before in range(len(cells) - 1):
        if (cells[before] != cells[before + 1]).any():
            is_later = prim.lt(literal(np.int64(before)), indices[0])
            result = prim.where(is_later, _looked_up(cells[before + 1], indices[1:]), result)
    return result


def _as_count(size: Count) -> Count:
    if not isinstance(size, Value):
        return size
    if (op := size.made_by(prim.maximum)) and op.operands[1].constant == 0:
        return _as_count(op.operands[0])
    return size if size.constant is None else int(size.constant)


def _tabulate(op: Op, tables: Tables) -> None:
    """Add the tables of a constant, a bitwise op or a branch."""
    if op.primitive is prim.cond and op.operands[0] in tables:
        sides = [_tabulate_arm(arm, op.operands[1:], tables) for arm in op.regions]
        for value, a, b in zip(op.results, *(arm.results for arm in op.regions)):
            given = [tables[op.operands[0]], sides[0].get(a), sides[1].get(b)]
            if value.type.is_static and (
                table := _elementwise(prim.where, [op.operands[0], a, b], given)
            ):
                tables[value] = table
    elif op.primitive is prim.constant:
        array = op.attrs["value"]
        if array.dtype.kind in "bi" and array.size <= _LARGEST_FLAG:
            tables[op.result] = _Table(np.broadcast_to(array, _TRIPS.shape + array.shape))
    elif op.primitive in _BITWISE and (
        table := _elementwise(op.primitive, op.operands, [tables.get(x) for x in op.operands])
    ):
        tables[op.result] = table


def _tabulate_arm(arm: Block, captured: list[Value], outer: Tables) -> Tables:
    pairs = zip(arm.params, captured)
    tables = {param: outer[x] for param, x in pairs if x in outer and x.type == param.type}
    for op in arm.ops:
        _tabulate(op, tables)
    return tables


def _elementwise(
    primitive: Primitive, operands: list[Value], tables: list[_Table | None]
) -> _Table | None:
    given = [table for table in tables if table]
    if len(given) < len(operands):
        return None
    counts = {table.trips for table in given} - {None}
    rank, is_stack = max(x.ndim for x in operands), any(table.is_stack for table in given)
    if len(counts) > 1:
        return None
    if is_stack and any((x.ndim == rank) != table.is_stack for x, table in zip(operands, given)):
        return None  # something else runs along the items
    arrays = [
        cells.reshape(_TRIPS.shape + (1,) * (2 + rank - is_stack - cells.ndim) + cells.shape[2:])
        for cells, _, _ in given
    ]
    cells = primitive.numpy(*arrays)
    is_small = cells.size <= _TRIPS.size * _LARGEST_FLAG
    return _Table(cells, next(iter(counts), None), is_stack) if is_small else None


def _tabulate_by_count(op: Op, tables: Tables) -> _Table | None:
    """The table of an op between loops that tests their count, or has an item for each trip."""
    if op.primitive is prim.lt:
        low, high = op.operands
        tests_count = low.type == high.type == COUNT and low.constant == 0
        return _is_positive(high, tables) if tests_count else None
    table = tables.get(op.operands[0]) if "sizes" in op.attrs and op.operands else None
    if table is None or not op.sizes:
        return None
    if op.primitive in (prim.slice_, prim.unslice):
        start, length = op.sizes
        keeps_items = (op.attrs["axis"], op.attrs["step"], start) == (0, 1, 0) and table.is_stack
    else:
        length, *item = op.sizes
        kinds = (prim.reshape, prim.sum_to) if table.is_stack else (prim.broadcast,)
        keeps_items = op.primitive in kinds and tuple(item) == table.cells.shape[2:]
    count = _as_count(length)
    fits = keeps_items and table.trips in (None, count)
    return _Table(table.cells, count, is_stack=True) if fits else None


def _is_positive(number: Value, tables: Tables) -> _Table | None:
    """The table of `number > 0`, for a count of trips or of the flags that hold in a stack."""
    total = number.made_by(prim.sum_)
    cast = total and total.operands[0].made_by(prim.cast)
    table = tables.get(cast.operands[0]) if cast else None
    if not (table and table.is_stack and table.cells.dtype == bool and table.cells.ndim == 2):
        return _Table(_TRIPS > 0, _as_count(number))
    last = _DEPTH - 1
    holds = [  # a longer stack has no other cells than the last of these
        any(table.cells[min(i, last), min(length - 1 - i, last)] for i in range(length))
        for length in range(2 * _DEPTH)
    ]
    return _Table(np.array(holds)[_TRIPS], table.trips) if len({*holds[_DEPTH:]}) == 1 else None
