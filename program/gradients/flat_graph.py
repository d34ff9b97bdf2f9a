"""The edges along which gradients flow, with every region opened up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import sources
from dy2stat.program.ir import Block, GradientQuery, Value
from dy2stat.program.location import Location


class FlatGraph:
    def __init__(self, root: Block) -> None:
        self.edges: dict[Value, list[Value]] = defaultdict(list)
        # Where a value that crossed a region's boundary may have come from.
        self.aliases: dict[Value, list[Value]] = {}
        self.captured: dict[Value, Value] = {}
        self.parents: dict[Block, Block] = {}
        # Each with the bodies of the loops around it.
        self.queries: list[tuple[GradientQuery, list[Block]]] = []
        self.hooked: list[tuple[Value, Location, list[Block]]] = []
        pending: list[tuple[Block, list[Block]]] = [(root, [])]
        while pending:
            block, loops = pending.pop()
            self.queries += [(query, loops) for query in block.queries]
            self.hooked += [(value, location, loops) for value, location in block.hooked]
            for region, is_loop in self._add(block):
                self.parents[region] = block
                pending.append((region, [*loops, region] if is_loop else loops))
        for value, origin in self.captured.items():
            self.edges[value].append(origin)
        for value, origins in self.aliases.items():
            self.edges[value] += origins

    def _add(self, block: Block) -> Iterator[tuple[Block, bool]]:
        for op in block.ops:
            if op.primitive is prim.cond:
                for branch in op.regions:
                    self.captured.update(zip(branch.params, op.operands[1:]))
                    yield branch, False
                for result, *yielded in zip(op.results, *[b.results for b in op.regions]):
                    self.aliases[result] = yielded
            elif op.primitive is prim.loop:
                (body,) = op.regions
                params, given = (prim.loop_inputs(op, x) for x in (body.params, op.operands[2:]))
                results, ends = (prim.loop_outputs(op, x) for x in (op.results, body.results))
                self.captured.update(zip(params.invariants, given.invariants))
                for param, result, *origins in zip(
                    params.carries, results.carries, given.carries, ends.carries
                ):
                    self.aliases[param] = self.aliases[result] = origins
                for value, source in zip(
                    [*params.sequences, *results.stacked], [*given.sequences, *ends.stacked]
                ):
                    self.edges[value].append(source)
                yield body, True
            else:
                self.edges.update(sources(op))

    def ancestors(self, values: Sequence[Value], stop: Value | None = None) -> set[Value]:
        pending, seen = list(values), set(values)
        while pending:
            value = pending.pop()
            if value is not stop:
                fresh = {source for source in self.edges[value] if source not in seen}
                seen |= fresh
                pending += fresh
        return seen

    def aliases_of(self, target: Value) -> set[Value]:
        """The other values that may be the very same tensor in eager mode."""
        pending, seen = [target], {target}
        while pending:
            value = pending.pop()
            origins = [self.captured[value]] if value in self.captured else self.aliases.get(value)
            fresh = set(origins or ()) - seen
            seen |= fresh
            pending += fresh
        return seen - {target}

    def is_inside(self, value: Value, region: Block) -> bool:
        block: Block | None = value.block
        while block is not None and block is not region:
            block = self.parents.get(block)
        return block is region
