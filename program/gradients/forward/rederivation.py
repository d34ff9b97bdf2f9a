"""Replays the user's own ops, and answers each call of `grad` afresh."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.forward.bundle import column_count
from dy2stat.program.gradients.forward.collapse import collapse
from dy2stat.program.gradients.forward.columns import Columns
from dy2stat.program.gradients.forward.demands import FEWEST_TERMS, Demands, fixed_trips
from dy2stat.program.gradients.forward.rows import NeedsReverseMode
from dy2stat.program.gradients.forward.stacks import StackRewriter
from dy2stat.program.gradients.forward.taylor import Taylor
from dy2stat.program.gradients.reverse import gradients
from dy2stat.program.ir import Block, GradientQuery, Op, Value, literal, originating
from dy2stat.program.location import Location
from dy2stat.program.regions import Replay, zeros_like


class Rederivation(Replay):
    """`run` raises NeedsReverseMode if a loop over columns is best left as it is."""

    def __init__(self, demands: Demands) -> None:
        super().__init__()
        self.builder = StackRewriter(differentiable=True)
        self.taylor = Taylor(self.builder.block, self.builder.sizes)
        self.slopes: list[Value] = []
        self.forward: set[Op] = set()  # the last op of each `grad` that went forward
        self.refusals: dict[Location, NeedsReverseMode] = {}
        self.unrolled: set[Op] = set()
        self.skipped = {op for query in demands.queries for op in query.ops}
        self._new: dict[Value, Value | Columns] = {}
        self._demands = demands
        self._answered_at = {query.ops[-1]: query for query in demands.queries}
        self._kept_apart = {x for q in demands.queries for x in (*q.targets, *q.blocked)}
        candidates = [*filter(demands.may_go_forward, demands.queries)]
        self._targets = {x for query in candidates for x in query.targets}
        self._candidates = {query.ops[-1] for query in candidates} | demands.loops
        self._whole_gradients = 0

    def run(self, body: Block) -> Block:
        with self.builder:
            block = self.builder.block
            self._define(body.params, block.add_params_like(body.params))
            end = self._end_of_forward_mode(body.ops)
            self._visit_all(body.ops[:end])
            self._collapse(body.ops[end:], body.results)
            self._visit_all(body.ops[end:])
            block.results = self.values(body.results)
        block.queries.clear()
        return block

    def values(self, old_values: Sequence[Value]) -> list[Value]:
        new = [self._new[value] for value in old_values]
        return [x.whole if isinstance(x, Columns) else x for x in new]

    def _end_of_forward_mode(self, ops: Sequence[Op]) -> int:
        """The first `grad` or effect after all that may go forward. It must see the cheap forms."""
        start = 1 + max(i for i, op in enumerate(ops) if op in self._candidates)
        ends = (i for i in range(start, len(ops)) if ops[i] in self.skipped or ops[i].has_effect)
        return next(ends, len(ops))

    def _collapse(self, later: Sequence[Op], results: Sequence[Value]) -> None:
        """Collapse the derivatives so far, keeping every value that is read from here on."""
        read = list(results)
        for op in later:
            if query := self._answered_at.get(op):
                read += [*query.outputs, *query.targets, *query.blocked]
                read += filter(None, query.cotangents)
            elif op not in self.skipped:
                read += op.operands
        read = [value for value in read if value in self._new]
        needed = dict.fromkeys([*self.values(read), *self.taylor.slopes])
        bundles = self.taylor.bundles.values()
        cheaper = collapse(self.builder.block, needed, self.builder.sizes, bundles)
        self._new.update(zip(read, [cheaper.get(x, x) for x in self.values(read)]))
        self.slopes = [cheaper.get(x, x) for x in self.taylor.slopes]

    def _visit_all(self, ops: Sequence[Op]) -> None:
        for op in ops:
            with originating(op.origin):
                if query := self._answered_at.get(op):
                    (self._answer if query.batch_axes is None else self._answer_jacobian)(query)
                elif op not in self.skipped:
                    self._define(op.results, self._visit(op))

    def _visit(self, op: Op) -> Sequence[Value | Columns]:
        if op in self._demands.loops or self._reads_stack(op):
            return self._unroll(op)
        source = self._new[op.operands[0]] if op.operands else None
        if isinstance(source, Columns):
            if op.primitive is prim.dim:
                axis = op.attrs["axis"]
                size = source.numbers.shape[axis] if axis else prim.size_of(source.target, 0)
                return [literal(size)]
            if part := source.moved_by(op, self.values(op.operands[1:])):
                return [self._computed_if_single(part)]
        operands = self.values(op.operands)
        return operands if op.primitive is prim.copy else self.op(op, operands)

    def _define(self, old_values: Sequence[Value], new_values: Sequence[Value | Columns]) -> None:
        for old, new in zip(old_values, new_values):
            self._new[old] = new
            if old in self._kept_apart:
                self._new[old] = apart = prim.copy(*self.values([old]))
                if old in self._targets:
                    self.taylor.add_target(apart, old in self._demands.bundled)

    # Loops over columns. Without their backward passes, their trips are a few ops each.

    def _reads_stack(self, op: Op) -> bool:
        """Whether the op is a loop that may add up the terms which another has stacked."""
        return bool(fixed_trips(op)) and any(
            self._new.get(x) in self.builder.stacks for x in op.operands
        )

    def _unroll(self, op: Op) -> list[Value]:
        self.unrolled.add(op)
        (body,), trips = op.regions, fixed_trips(op) or 0
        initial, sequences, invariants = prim.loop_inputs(op, op.operands[2:])
        params = prim.loop_inputs(op, body.params)
        pairs = zip(params.invariants, invariants)
        self._new.update((param, self._new[x]) for param, x in pairs if x in self._new)
        carries, outputs = self.values(initial), []
        for trip in range(trips):
            items = [prim.take(x, np.int64(trip), axis=0) for x in self.values(sequences)]
            self._define(body.params, [*carries, *items])
            self._visit_all(body.ops)
            _, carries, items = prim.loop_outputs(op, self.values(body.results))
            outputs.append([prim.reshape(x, sizes=(1, *prim.shape_of(x))) for x in items])
        stacks = [self.builder.stack(list(pieces), 0) for pieces in zip(*outputs)]
        return [literal(np.int64(trips)), *carries, *stacks]

    # Calls of `grad`

    def _answer(self, query: GradientQuery) -> None:
        outputs, targets = self.values(query.outputs), self.values(query.targets)
        # The lanes of a `vmap` may share a cotangent.
        cotangents = [
            given and prim.broadcast(*self.values([given]), sizes=prim.shape_of(output))
            for given, output in zip(query.cotangents, outputs)
        ]
        grads: Sequence[Value | Columns | None] = ()
        if query.ops[-1] in self._candidates:
            try:
                parts = [self._columns(query, outputs, cotangents, x) for x in targets]
                wide = self._demands.wide
                grads = [x if old in wide else x.joined() for x, old in zip(parts, query.targets)]
            except NeedsReverseMode:
                pass
        grads = grads or gradients(outputs, targets, cotangents, self.values(query.blocked))
        own_ops = set(query.ops)
        for old, grad, target in zip(query.results, grads, targets):
            if old and old.producer in own_ops:
                self._define([old], [grad or zeros_like(target)])

    def _answer_jacobian(self, query: GradientQuery) -> None:
        (result,), (target,) = query.results, self.values(query.targets)
        output, count = self._new[query.outputs[0]], column_count(target)
        assert result is not None
        if not (size := column_count(result)):
            raise NeedsReverseMode("the Jacobian has a free size", query.location)

        @functools.cache
        def entry(number: int) -> Value:
            if isinstance(output, Columns):
                item = output.item(number // count)
            else:
                flat = prim.reshape(output, sizes=(prim.size_of(output, 0), size // count))
                item = prim.take(flat, np.int64(number // count), axis=1)
            return self._columns(query, [item], [None], target).item(number % count)

        numbers = np.arange(size).reshape(1, *result.static_shape[1:])
        self._define([result], [Columns(target, numbers, entry, None)])

    def _columns(
        self,
        query: GradientQuery,
        outputs: Sequence[Value],
        cotangents: Sequence[Value | None],
        target: Value,
    ) -> Columns:
        @functools.cache
        def column(number: int) -> Value:
            terms = []
            try:
                for output, cotangent in zip(outputs, cotangents):
                    while cotangent is None and (total := output.made_by(prim.sum_)):
                        output = total.operands[0]
                    terms.append(self.taylor.column(output, cotangent, target, number))
            except NeedsReverseMode as refusal:
                self.refusals[query.location] = refusal
                raise
            self.forward.add(query.ops[-1])
            return functools.reduce(operator.add, terms)

        def whole() -> Value:
            self._whole_gradients += 1
            if self._whole_gradients >= FEWEST_TERMS:
                reason = "more than one column of each gradient is read"
                raise self.refusals.get(query.location) or NeedsReverseMode(reason, query.location)
            return gradients(outputs, [target], cotangents)[0] or zeros_like(target)

        numbers = np.arange(column_count(target)).reshape(1, *target.static_shape[1:])
        return Columns(target, numbers, column, whole)

    def _computed_if_single(self, part: Columns) -> Value | Columns:
        try:
            return part.joined() if part.numbers.size == 1 else part
        except NeedsReverseMode:
            return part
