"""Takes a program's gradients again in forward mode, and keeps whichever form is cheaper."""

import functools
import itertools
import math
from collections.abc import Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.collapse import collapse
from dy2stat.program.gradients.dependence import param_masks
from dy2stat.program.gradients.reverse import gradients
from dy2stat.program.gradients.taylor import NotRowwise, Taylor
from dy2stat.program.ir import (
    Block,
    GradientQuery,
    Op,
    Program,
    Value,
    current_builder,
    originating,
)
from dy2stat.program.regions import Replay, zeros_like
from dy2stat.program.simplify import remove_dead_code, simplify
from dy2stat.program.simplify.rewriter import Rewriter
from dy2stat.program.size_analysis import SizeAnalysis
from dy2stat.program.types import TensorType

_WIDEST_TARGET = 4
_FEWEST_ROWS = 32
_TYPICAL_UNKNOWN_SIZE = 960
# An elementwise op takes about as long, per element, as this many multiply-adds of a matmul.
_ELEMENTWISE_COST = 2


def in_cheapest_mode(program: Program) -> Program:
    """The program, or one with the same values and derivatives that needs less work."""
    body = program.body
    queries = [query for query in body.queries if query.ops]
    # A gradient in a region or under `vmap` may read any value of an earlier one.
    is_nested = any(region.queries for op in body.walk() for region in op.regions)
    is_nested = is_nested or _reads_residuals(body, queries)
    has_matmuls = any(op.primitive is prim.matmul for op in body.ops)
    # Hooks that a `grad` has run are among its ops, and would be lost with them.
    if is_nested or body.hooked or not has_matmuls or not any(map(_is_narrow, queries)):
        return program
    rederived = _Rederivation(queries)
    candidate = Program(rederived.of(body), program.name, program.assumptions)
    if not rederived.went_forward or param_masks(candidate.body) != param_masks(body):
        return program
    new, old = map(_cost, _at_typical_sizes(candidate, program))
    return candidate if new < old else program


def _reads_residuals(body: Block, queries: Sequence[GradientQuery]) -> bool:
    derived = {op for query in queries for op in query.ops}
    results = {value for query in queries for value in query.results}
    read = (value for op in body.ops if op not in derived for value in op.operands)
    return any(value.producer in derived and value not in results for value in read)


def _is_narrow(query: GradientQuery) -> bool:
    return not query.blocked and all(
        target.ndim in (1, 2)
        and (target.shape[0] is None or target.shape[0] >= _FEWEST_ROWS)
        and all(size and size <= _WIDEST_TARGET for size in target.shape[1:])
        for target in query.targets
    )


def _at_typical_sizes(*programs: Program) -> list[Program]:
    """Simplified copies. With numbers for free sizes, they lose what a plan would lose."""
    types = [
        TensorType(x.dtype, tuple(_TYPICAL_UNKNOWN_SIZE if n is None else n for n in x.shape))
        for x in programs[0].inputs
    ]
    try:
        return [simplify(program, types) for program in programs]
    except ValueError:  # those sizes do not fit together
        return [simplify(program) for program in programs]


def _cost(program: Program) -> int:
    def size(value: Value) -> int:
        return math.prod(_TYPICAL_UNKNOWN_SIZE if n is None else n for n in value.shape)

    total = 0
    for op in program.body.ops:
        if op.primitive is prim.matmul:
            terms = prim.summed_size(op.operands[0].shape, op.attrs)
            total += size(op.result) * (terms or _TYPICAL_UNKNOWN_SIZE)
        elif op.primitive.elementwise or op.primitive is prim.sum_:
            total += _ELEMENTWISE_COST * max(map(size, op.operands))
    return total


class _SizedRewriter(Rewriter):
    """Also drops the broadcasts, sums and reshapes that go from free sizes to the same ones."""

    @functools.cached_property
    def sizes(self) -> SizeAnalysis:
        return SizeAnalysis(self.block)

    def append(self, op: Op) -> list[Value]:
        may_do_nothing = op.primitive in (prim.broadcast, prim.sum_to, prim.reshape)
        if may_do_nothing and op.size_operands and self.parent is None:
            x = op.operands[0]
            wanted = [self.sizes.size(n) if isinstance(n, Value) else n for n in op.sizes]
            if x.shape == op.attrs["sizes"] and self.sizes.shape(x) == tuple(wanted):
                return [x]
        return super().append(op)


class _Rederivation(Replay):
    """Replays the user's own ops, and answers each call of `grad` afresh."""

    def __init__(self, queries: Sequence[GradientQuery]) -> None:
        super().__init__()
        self.went_forward = False
        self.answered_at = {query.ops[-1]: query for query in queries}
        self.skipped = {op for query in queries for op in query.ops}
        self.kept_apart = {x for query in queries for x in (*query.targets, *query.blocked)}
        self.narrow = {x for query in filter(_is_narrow, queries) for x in query.targets}
        self.new: dict[Value, Value] = {}
        # Where the first `grad` is answered that no narrow one follows.
        wide = list(itertools.takewhile(lambda query: not _is_narrow(query), reversed(queries)))
        self.first_wide = wide[-1].ops[-1] if wide else None

    def of(self, body: Block) -> Block:
        with _SizedRewriter(differentiable=True) as builder:
            block = builder.block
            self.sizes, self.taylor = builder.sizes, Taylor(block, builder.sizes)
            self._define(body.params, block.add_params_like(body.params))
            for position, op in enumerate(body.ops):
                with originating(op.origin):
                    if op is self.first_wide:
                        self._collapse(body, position)
                    self._visit(op)
            if self.first_wide is None:
                self._collapse(body, len(body.ops))
            block.results = [self.new[value] for value in body.results]
        block.queries.clear()
        remove_dead_code(block)
        return block

    def _collapse(self, body: Block, position: int) -> None:
        """Collapse the derivatives so far, keeping every value that is read from here on."""
        if not self.went_forward:
            return
        read = list(body.results)
        for op in body.ops[position:]:
            if query := self.answered_at.get(op):
                read += [*query.outputs, *query.targets, *query.blocked]
                read += filter(None, query.cotangents)
            elif op not in self.skipped:
                read += op.operands
        needed = dict.fromkeys(self.new[value] for value in read if value in self.new)
        cheaper = collapse(current_builder().block, needed, self.sizes)
        self.new = {old: cheaper.get(new, new) for old, new in self.new.items()}

    def _visit(self, op: Op) -> None:
        if op in self.answered_at:
            query = self.answered_at[op]
            for old, grad, target in zip(query.results, self._answer(query), query.targets):
                if old and old.producer in self.skipped and old not in self.new:
                    self._define([old], [grad or zeros_like(self.new[target])])
        elif op not in self.skipped:
            operands = [self.new[value] for value in op.operands]
            self._define(
                op.results, operands if op.primitive is prim.copy else self.op(op, operands)
            )

    def _define(self, old_values: Sequence[Value], new_values: Sequence[Value]) -> None:
        for old, new in zip(old_values, new_values):
            self.new[old] = prim.copy(new) if old in self.kept_apart else new
            if old in self.narrow:
                self.taylor.add_target(self.new[old])

    def _answer(self, query: GradientQuery) -> Sequence[Value | None]:
        outputs, targets, blocked = (
            [self.new[value] for value in values]
            for values in (query.outputs, query.targets, query.blocked)
        )
        cotangents = [given and self.new[given] for given in query.cotangents]
        if _is_narrow(query):
            try:
                grads = [self._forward(outputs, cotangents, target) for target in targets]
            except NotRowwise:
                pass
            else:
                self.went_forward = True
                return grads
        return gradients(outputs, targets, cotangents, blocked)

    def _forward(
        self, outputs: Sequence[Value], cotangents: Sequence[Value | None], target: Value
    ) -> Value:
        terms = []
        for output, cotangent in zip(outputs, cotangents):
            while cotangent is None and (total := output.made_by(prim.sum_)):
                output = total.operands[0]
            terms.append(self.taylor.gradient(output, cotangent, target))
        return sum(terms[1:], terms[0])
