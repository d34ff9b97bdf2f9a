"""Removes the ops, region results and carries that nothing needs."""

from collections.abc import Iterable
from itertools import compress

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.sizes import symbols_in
from dy2stat.program.sizes.ops import bind_size


def remove_dead_code(block: Block) -> None:
    """Prune a block in place. Its own params and results stay as they are."""
    _sweep(block, _Marker(block).live)


def needed_values(block: Block) -> set[Value | Op]:
    """What the block's results and effects are computed from, inside its regions too."""
    return _Marker(block).live


class _Marker:
    """Marks every value that a result or an effect needs, in one walk over all regions."""

    def __init__(self, root: Block) -> None:
        self.live: set[Value | Op] = set()
        self.owners = {region: op for op in root.walk() for region in op.regions}
        self.homes = {op: block for block in (root, *self.owners) for op in block.ops}
        self.positions: dict[Value, int] = {}
        for region, op in self.owners.items():
            for values in (region.params, op.results):
                self.positions.update((value, i) for i, value in enumerate(values))
        pending: list[Value | Op] = [
            *root.results,
            *(op for op in self.homes if op.primitive.effect and op.primitive is not bind_size),
        ]
        while pending:
            item = pending.pop()
            if item not in self.live:
                self.live.add(item)
                pending += self._op_needs(item) if isinstance(item, Op) else self._needs(item)

    def _op_needs(self, op: Op) -> Iterable[Value | Op]:
        if owner := self.owners.get(self.homes[op]):
            yield owner
        yield from (s.binder for s in symbols_in(op.free_sizes) if s.binder in self.homes)
        if op.primitive is prim.cond:
            yield op.operands[0]
        elif op.primitive is prim.loop:
            yield from (*op.operands[:2], op.results[0], op.regions[0].results[0])
        else:
            yield from op.operands
            for region in op.regions:
                yield from (*op.results, *region.params, *region.results)

    def _needs(self, value: Value) -> Iterable[Value | Op]:
        op = value.producer or self.owners.get(value.block)
        if op is None:
            return
        yield op
        if op.primitive is prim.cond:
            position = self.positions[value]
            if value.producer:
                yield from (branch.results[position] for branch in op.regions)
            else:
                yield from (op.operands[1 + position], *(b.params[position] for b in op.regions))
        elif op.primitive is prim.loop:
            (body,), position = op.regions, self.positions[value]
            if value.producer:
                yield body.results[position]
                if 1 <= position <= op.attrs["carries"]:
                    yield body.params[position - 1]
            else:
                yield op.operands[2 + position]
                if position < op.attrs["carries"]:
                    yield op.results[1 + position]


def _sweep(root: Block, live: set[Value | Op]) -> None:
    pending = [root]
    while pending:
        block = pending.pop()
        block.ops = [op for op in block.ops if op in live]
        for op in block.ops:
            pending += op.regions
            if op.primitive in (prim.cond, prim.loop):
                _drop_unused_ports(op, live)


def _drop_unused_ports(op: Op, live: set[Value | Op]) -> None:
    """Take the dead operands and results off a branch or a loop, and off its regions."""
    params = [value in live for value in op.regions[0].params]
    results = [value in live for value in op.results]
    if op.primitive is prim.loop:
        kept = prim.loop_inputs(op, params)
        op.attrs = op.attrs | {"carries": sum(kept.carries), "sequences": sum(kept.sequences)}
    controls = [True] * (len(op.operands) - len(params))
    op.operands = list(compress(op.operands, controls + params))
    op.results = list(compress(op.results, results))
    for region in op.regions:
        region.params = list(compress(region.params, params))
        region.results = list(compress(region.results, results))
