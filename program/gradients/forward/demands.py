"""Which calls of `grad` forward mode may serve, judged by their inputs and what is read of them."""

from collections import Counter

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.forward.bundle import column_count
from dy2stat.program.ir import Block, GradientQuery, Op, Value

FEWEST_TERMS = 5  # of a loop over columns that is worth a bundle
_MOST_NARROW_COLUMNS = 4
_FEWEST_ROWS = 32
_MOST_TRIPS = 4096


def is_narrow(target: Value) -> bool:
    """Whether all columns of its gradient can be computed, one by one."""
    return target.ndim > 0 and 0 < column_count(target) <= _MOST_NARROW_COLUMNS


def fixed_trips(op: Op) -> int | None:
    """The trips of a loop that can be replayed one after another."""
    if op.primitive is not prim.loop or op.attrs["reverse"] or op.has_effect:
        return None
    limit, *proceeds = (x.constant for x in (*op.operands[:2], op.regions[0].results[0]))
    return int(limit) if all(proceeds) and limit and 0 < limit <= _MOST_TRIPS else None


class Demands:
    """A wide input counts if its gradient is taken more than once, and read column by column."""

    def __init__(self, body: Block) -> None:
        self.queries: list[GradientQuery] = []
        self.obstacle: Op | None = None
        """An op of a `grad` that cannot be answered afresh, and may read another's values."""
        self.loops: set[Op] = set()  # over columns
        self._calls: Counter[Value] = Counter()
        self._gather(body, 1)
        self._has_matmuls = any(op.primitive is prim.matmul for op in body.ops)
        # Nested transforms each take a copy of the input, and all of those count as one.
        originals = {x: self._original(x) for x in self._calls}
        calls: Counter[Value] = Counter()
        for x, original in originals.items():
            calls[original] += self._calls[x]
        read = _read_by_column(body, self.queries)
        indexed = {originals[x] for x in read.values() if column_count(x) > _MOST_NARROW_COLUMNS}
        self.wide = {x for x, first in originals.items() if first in indexed and calls[first] > 1}
        self.bundled = {x for x in self.wide if calls[originals[x]] >= FEWEST_TERMS}
        # Any other Jacobian keeps the ops that it has.
        self.queries = [
            query
            for query in self.queries
            if query.batch_axes is None
            or (query.batch_axes == 1 and query.results[0] in read and self.may_go_forward(query))
        ]
        for loop in self.loops:
            (inner,) = loop.regions
            outer = {x for x in self.wide if x.block is not inner}
            if any(outer.isdisjoint(query.targets) for query in _queries_of(inner)):
                self.obstacle = loop
        self.obstacle = self.obstacle or self._reader_of_residuals(body)

    def may_go_forward(self, query: GradientQuery) -> bool:
        return not query.blocked and all(x in self.wide or self._pays(x) for x in query.targets)

    def _original(self, target: Value) -> Value:
        first = target
        while op := target.made_by(prim.copy):
            (target,) = op.operands
            first = target if target in self._calls else first
        return first

    def _pays(self, target: Value) -> bool:
        if not is_narrow(target):
            return False
        has_many_rows = target.shape[0] is None or target.shape[0] >= _FEWEST_ROWS
        return bool(self.wide) or (has_many_rows and self._has_matmuls)

    def _reader_of_residuals(self, body: Block) -> Op | None:
        derived = {op for query in self.queries for op in query.ops}
        residuals = {value for op in derived for value in op.results}
        residuals -= {value for query in self.queries for value in query.results}
        pending = [body]
        for block in pending:
            for op in block.ops:
                if op in self.loops:
                    pending += op.regions
                    pairs = zip(op.regions[0].params, op.operands[2:])
                    residuals.update(param for param, x in pairs if x in residuals)
                elif op not in derived and not residuals.isdisjoint(op.operands):
                    return op
        return None

    def _gather(self, block: Block, repeats: int) -> None:
        for query in _queries_of(block):
            if query.ops:
                self.queries.append(query)
                calls = repeats * (1 if query.batch_axes is None else FEWEST_TERMS)
                self._calls.update(dict.fromkeys(query.targets, calls))
        for op in block.ops:
            inner = [*op.regions, *(r for b in op.regions for x in b.walk() for r in x.regions)]
            if any(map(_queries_of, inner)):
                trips = fixed_trips(op)
                self.loops.update([op] if trips else [])
                if not trips or repeats * trips > _MOST_TRIPS:
                    self.obstacle = op
                for region in op.regions:
                    self._gather(region, repeats * (trips or 1))


def _queries_of(block: Block) -> list[GradientQuery]:
    return [*block.queries, *block.batched_queries]


def _read_by_column(body: Block, queries: list[GradientQuery]) -> dict[Value, Value]:
    """The gradients that are indexed beyond their rows, each with its target."""
    targets = {grad: x for q in queries for grad, x in zip(q.results, q.targets) if grad}
    views = {grad: grad for grad in targets}
    read = {}
    for op in body.walk():
        if op.operands and (grad := views.get(op.operands[0])):
            if op.primitive in (prim.copy, prim.reshape, prim.transpose):
                views[op.result] = grad
            elif op.primitive in (prim.slice_, prim.take) and op.attrs["axis"]:
                views[op.result] = grad
                if op.result.shape != op.operands[0].shape:
                    read[grad] = targets[grad]
    return read
