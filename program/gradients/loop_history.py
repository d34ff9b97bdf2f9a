"""Gives a loop's carries the history that a `grad` in its body needs.

In eager mode a carry *is* the tensor that the last trip made. In the IR it is a parameter, behind
which a gradient sees nothing. So the body is built once more, and starts by computing carries anew:

- from the loop's operands, by running all earlier trips, if the target is from before the loop;
- from the target, if that is a carry itself, from which the last trip has computed another.
"""

from collections.abc import Sequence

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.gradients.flat_graph import FlatGraph
from dy2stat.program.gradients.hidden_paths import earlier_trips_error
from dy2stat.program.gradients.recompute import ops_for, recomputed
from dy2stat.program.ir import Block, GradientQuery, Op, Value, current_builder, literal
from dy2stat.program.location import ConversionError
from dy2stat.program.primitives import loop_inputs, loop_outputs
from dy2stat.program.simplify.dead_code import needed_values


class LoopHistory:
    """Made from a first form of the loop, whose first carry counts the trips."""

    def __init__(self, loop: Op) -> None:
        (self._body,) = loop.regions
        self._params = loop_inputs(loop, self._body.params)
        self._operands = loop_inputs(loop, loop.operands[2:])
        self._ends = loop_outputs(loop, self._body.results).carries
        self._replayed: set[int] = set()
        self._derived: set[int] = set()
        self._incomplete: list[GradientQuery] = []
        graph = FlatGraph(Block(ops=[loop]))
        for query, _ in graph.queries:
            self._examine(graph, query)
        self._taped = self._results_fed_back(graph) if self._replayed else []

    @property
    def is_needed(self) -> bool:
        return bool(self._incomplete)

    def _examine(self, graph: FlatGraph, query: GradientQuery) -> None:
        carries, ancestors = self._params.carries, graph.ancestors(query.outputs)
        reached = [i for i, carry in enumerate(carries) if carry in ancestors]
        behind = graph.ancestors([carries[i] for i in reached])
        outer = [x for x in behind if not graph.is_inside(x, self._body)]
        is_incomplete = False
        for target in query.targets:
            if target in carries:
                derived = {i for i in reached if self._is_derived(i, carries.index(target))}
                self._derived |= derived
                is_incomplete |= bool(derived)
            elif not graph.is_inside(target, self._body) and ops_between(outer, [target])[1]:
                self._replayed.update(reached)
                is_incomplete = True
        if is_incomplete:
            self._incomplete.append(query)

    def _is_derived(self, position: int, source: int) -> bool:
        """Whether one carry is computed from another, before the loop or in a trip."""
        pairs = [(x[position], x[source]) for x in (self._operands.carries, self._ends)]
        return all(y is not x for y, x in pairs) and any(ops_between([y], [x])[0] for y, x in pairs)

    def _results_fed_back(self, graph: FlatGraph) -> list[tuple[int, int]]:
        """The gradients that the replayed carries are computed from, by query and position.

        The first form of the loop has them wrong, so a replay reads them from a tape.
        """
        carries, needed = self._params.carries, self._replayed
        while True:
            used = needed_values(Block(ops=self._body.ops, results=[self._ends[i] for i in needed]))
            if not (more := {i for i, carry in enumerate(carries) if carry in used} - needed):
                break
            needed = needed | more
        ancestors, taped = graph.ancestors([carries[i] for i in self._replayed]), []
        for query in self._incomplete:
            if not ancestors.isdisjoint(query.results):
                raise earlier_trips_error(query.location)
            fed = [i for i, result in enumerate(query.results) if result in used]
            numbers = [n for n, each in enumerate(self._body.queries) if each is query]
            if fed and not numbers:
                raise ConversionError(
                    "this gradient reaches back through earlier trips, and decides what they are "
                    "from inside a branch or an inner loop",
                    at=query.location,
                    hint="take it in the body of the loop itself, before the branch",
                )
            taped += [(numbers[0], position) for position in fed]
        return taped

    # The new body

    def extra_initials(self) -> list[Value]:
        """The further carries that the new loop needs: tapes, and the carries of the last trip."""
        results = self._gradients(self._body)
        tapes = [np.zeros([0, *(n or 0 for n in x.shape)], x.dtype) for x in results]
        lasts = map(regions.zeros_like, self._operands.carries) if self._derived else ()
        return [*map(literal, tapes), *lasts]

    def extra_params(self, body: Block) -> list[Value]:
        tapes = [prim.stacked_type(x.type) for x in self._gradients(self._body)]
        lasts = [x.type for x in self._params.carries] if self._derived else []
        return [*map(body.add_param, [*tapes, *lasts])]

    def extra_results(self, carries: Sequence[Value], extras: Sequence[Value]) -> list[Value]:
        """Call at the end of the new body, with what `carries_with_history` has returned."""
        tapes = []
        for tape, grad in zip(extras, self._gradients(current_builder().block)):
            shape = prim.shape_of(grad)
            earlier = prim.reshape(tape, sizes=(prim.size_of(tape, 0), *shape))
            tapes.append(
                prim.concat(earlier, prim.reshape(prim.detach(grad), sizes=(1, *shape)), axis=0)
            )
        return [*tapes, *(carries if self._derived else ())]

    def _gradients(self, body: Block) -> list[Value]:
        found = [body.queries[number].results[position] for number, position in self._taped]
        return [grad for grad in found if grad is not None]

    def carries_with_history(
        self, carries: Sequence[Value], extras: Sequence[Value]
    ) -> list[Value]:
        """Call at the start of the new body. The values are those of `carries`."""
        tapes, lasts = extras[: len(self._taped)], extras[len(self._taped) :]
        linked = list(carries)
        if self._replayed:
            replayed = self._earlier_trips(carries[0], tapes)
            linked = [replayed[i] if i in self._replayed else x for i, x in enumerate(carries)]
        for position in sorted(self._derived, key=lambda i: _serial(self._ends[i])):
            linked[position] = self._from_companions(position, linked, lasts)
        return linked

    def _earlier_trips(self, count: Value, tapes: Sequence[Value]) -> list[Value]:
        params, operands = self._params, self._operands
        inputs = [*params.carries, *params.sequences, *self._gradients(self._body)]

        def trip(carries: list[Value], items: list[Value]) -> tuple[bool, list[Value], list[Value]]:
            known = dict(
                zip([*inputs, *params.invariants], [*carries, *items, *operands.invariants])
            )
            return True, recomputed(self._ends, self._body.ops, known), []

        return regions.loop(
            trip, operands.carries, [*operands.sequences, *tapes], limit=count
        ).carries

    def _from_companions(
        self, position: int, carries: list[Value], lasts: Sequence[Value]
    ) -> Value:
        operands, index = self._operands, carries[0]

        def first() -> list[Value]:
            start, known = operands.carries[position], _others(operands.carries, carries, position)
            if not known or not (ops := ops_between([start], [*known])[0]):
                return [carries[position]]
            return recomputed([start], ops, known)

        def later() -> list[Value]:
            items = [prim.take(sequence, index - 1, axis=0) for sequence in operands.sequences]
            known = dict(zip(self._body.params, [*lasts, *items, *operands.invariants]))
            known |= _others(self._ends, carries, position)
            gradients = {x for query in self._incomplete for x in query.results}
            ops = ops_for([self._ends[position]], self._body.ops, known)
            if any(not gradients.isdisjoint(op.results) for op in ops):
                raise earlier_trips_error(self._incomplete[0].location)
            return recomputed([self._ends[position]], ops, known)

        return regions.cond(prim.eq(index, 0), first, later)[0]


def _others(olds: Sequence[Value], news: Sequence[Value], position: int) -> dict[Value, Value]:
    pairs = zip(olds, news)
    return {old: new for old, new in pairs if old is not olds[position] and old.constant is None}


def _serial(value: Value) -> float:
    return value.producer.serial if value.producer else -1
