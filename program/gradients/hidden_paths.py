"""Finds calls of `grad` whose answer depends on a path that the IR does not show.

In eager mode a loop's carry, a branch's result or an argument *is* the tensor that was put
there, with all its history. In the IR it is a new value. Where that makes a difference, the
call is refused, or the program states what it assumes of its inputs.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between, sources
from dy2stat.program.ir import Block, GradientQuery, Independence, Program, Value
from dy2stat.program.location import ConversionError, Location


def check_hidden_paths(program: Program) -> None:
    """Raise ConversionError for such a call, and fill in `program.assumptions`."""
    graph = _FlatGraph(program.body)
    inputs = {value: position for position, value in enumerate(program.inputs)}
    roots = [*program.outputs, *(y for query, _ in graph.queries for y in query.outputs)]
    for value, location in graph.hooked:
        _check_sole_name(graph, roots, value, "the tensor of this hook", location)
    for query, loops in graph.queries:
        ancestors = graph.ancestors(query.outputs)
        for value in query.blocked:
            _check_sole_name(graph, query.outputs, value, "one of no_grad_vars", query.location)
        for target in query.targets:
            aliases = graph.aliases_of(target)
            _check_hooks(query, aliases)
            crossed = [body for body in loops if not graph.is_inside(target, body)]
            _check_earlier_trips(graph, query, target, ancestors, crossed)
            reached = ancestors
            if aliases and not ancestors.isdisjoint(aliases):
                reached = graph.ancestors(query.outputs, stop=target)
                _check_aliases(query, target, aliases & reached)
            others = sorted(inputs[value] for value in reached & inputs.keys())
            for position in sorted(inputs[value] for value in {target, *aliases} & inputs.keys()):
                rest = tuple(other for other in others if other != position)
                program.assumptions.append(Independence(position, rest, query.location))


def _check_earlier_trips(
    graph: "_FlatGraph",
    query: GradientQuery,
    target: Value,
    ancestors: set[Value],
    loops: list[Block],
) -> None:
    carries = [c for body in loops for c in body.params if c in ancestors and c in graph.aliases]
    if carries and target in graph.ancestors(carries):
        raise ConversionError(
            "this gradient reaches back through a variable that the loop around it updates",
            at=query.location,
            hint="differentiate with respect to that variable, or call grad() after the loop",
        )


def _check_hooks(query: GradientQuery, aliases: set[Value]) -> None:
    if any(map(_has_hook, aliases)):
        raise ConversionError(
            "an input of this grad() comes out of a branch or a loop, and may be a tensor "
            "with a hook",
            at=query.location,
            hint="make the input a tensor of its own just before it is used: x = x.clone()",
        )


def _has_hook(value: Value) -> bool:
    """A write that keeps a tensor's history is a hook too, but one that changes nothing."""
    while (op := value.made_by(prim.custom_vjp)) and op.attrs["hook"]:
        (rule,) = op.regions
        if rule.ops or rule.results != [rule.params[1]]:
            return True
        value = op.operands[1]
    return False


def check_companions(outputs: Sequence[Value], target: Value, at: Location | None = None) -> None:
    """Explain a missing path that may lie between two results of a region, or two carries."""
    op = target.producer
    if op is not None and op.primitive not in (prim.cond, prim.loop):
        return
    together = op.results if op else target.block.params
    companions = [value for value in together if value is not target]
    if companions and ops_between(outputs, companions)[1]:
        raise ConversionError(
            "the outputs of this grad() were computed from its input in a branch, or in a trip "
            "of a loop, that has ended",
            at=at,
            hint="compute them again from the input, just before grad()",
        )


def _check_aliases(query: GradientQuery, target: Value, bypassing: set[Value]) -> None:
    if bypassing:
        check_companions(query.outputs, target, query.location)
        raise ConversionError(
            "an input of this grad() comes out of a branch or a loop, and the outputs also "
            "depend on the same tensor under another name",
            at=query.location,
            hint="make the input a tensor of its own just before it is used: x = x.clone()",
        )


def _check_sole_name(
    graph: "_FlatGraph", outputs: Sequence[Value], value: Value, what: str, at: Location
) -> None:
    """What acts on a value's gradient would miss the part that flows by another of its names."""
    aliases = graph.aliases_of(value)
    if aliases and not aliases.isdisjoint(graph.ancestors(outputs, stop=value)):
        raise ConversionError(
            f"{what} comes out of a branch or a loop, and may be in use under another name too",
            at=at,
            hint="make it a tensor of its own first: x = x.clone()",
        )


class _FlatGraph:
    """The derivative's edges, with every region opened up."""

    def __init__(self, root: Block) -> None:
        self.edges: dict[Value, list[Value]] = defaultdict(list)
        # Where a value that crossed a region's boundary may have come from.
        self.aliases: dict[Value, list[Value]] = {}
        self.captured: dict[Value, Value] = {}
        self.parents: dict[Block, Block] = {}
        self.queries: list[tuple[GradientQuery, list[Block]]] = []
        self.hooked: list[tuple[Value, Location]] = []
        pending: list[tuple[Block, list[Block]]] = [(root, [])]
        while pending:
            block, loops = pending.pop()
            self.queries += [(query, loops) for query in block.queries]
            self.hooked += block.hooked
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
