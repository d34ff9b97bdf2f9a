"""Finds calls of `grad` whose answer depends on a path that the IR does not show.

In eager mode a loop's carry, a branch's result or an argument *is* the tensor that was put
there, with all its history. In the IR it is a new value. Where that makes a difference, the
call is refused, or the program states what it assumes of its inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dy2stat.program import primitives as prim
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.gradients.flat_graph import FlatGraph
from dy2stat.program.ir import Block, GradientQuery, Independence, Program, Value
from dy2stat.program.location import ConversionError, Location


def check_hidden_paths(program: Program) -> None:
    """Raise ConversionError for such a call, and fill in `program.assumptions`."""
    graph = FlatGraph(program.body)
    inputs = {value: position for position, value in enumerate(program.inputs)}
    roots = [*program.outputs, *(y for query, _ in graph.queries for y in query.outputs)]
    hooked = {value for value, _, _ in graph.hooked}
    for value, location, loops in graph.hooked:
        if loops and not graph.is_inside(value, loops[-1]):
            raise ConversionError(
                "each trip of this loop adds a hook to one tensor from outside it",
                at=location,
                hint="register it once, before the loop",
            )
        _check_sole_name(graph, roots, value, "the tensor of this hook", location)
    for query, loops in graph.queries:
        for value in query.blocked:
            _check_sole_name(graph, query.outputs, value, "one of no_grad_vars", query.location)
        history = _History(graph, query.outputs, inputs)
        for target in query.targets:
            aliases = graph.aliases_of(target)
            _check_hooks(query, aliases, hooked)
            if crossed := [body for body in loops if not graph.is_inside(target, body)]:
                _check_earlier_trips(graph, query, target, history.values, crossed)
            reached = _History(graph, query.outputs, inputs, stop=target) if aliases else history
            if aliases:
                _check_aliases(query, target, aliases & reached.values)
            for position in sorted(
                inputs[value] for value in (target, *aliases) if value in inputs
            ):
                program.assumptions.append(Independence(position, reached.inputs, query.location))


@dataclass
class _History:
    """What some outputs are computed from. Most queries never ask, and need no walk at all."""

    graph: FlatGraph
    outputs: Sequence[Value]
    positions: dict[Value, int]
    stop: Value | None = None

    @cached_property
    def values(self) -> set[Value]:
        return self.graph.ancestors(self.outputs, self.stop)

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        return tuple(sorted(self.positions[x] for x in self.values if x in self.positions))


def _check_earlier_trips(
    graph: FlatGraph,
    query: GradientQuery,
    target: Value,
    ancestors: set[Value],
    loops: list[Block],
) -> None:
    carries = [c for body in loops for c in body.params if c in ancestors and c in graph.aliases]
    if carries and target in graph.ancestors(carries):
        raise earlier_trips_error(query.location)


def earlier_trips_error(location: Location) -> ConversionError:
    return ConversionError(
        "this gradient reaches back through its own results in earlier trips, so each trip would "
        "take a derivative of higher order than the last",
        at=location,
        hint="leave out create_graph=True, or detach() the variable that the loop updates",
    )


def _check_hooks(query: GradientQuery, aliases: set[Value], hooked: set[Value]) -> None:
    if any(map(_has_hook, aliases)) or not hooked.isdisjoint(aliases):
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
    graph: FlatGraph, outputs: Sequence[Value], value: Value, what: str, at: Location
) -> None:
    """What acts on a value's gradient would miss the part that flows by another of its names."""
    aliases = graph.aliases_of(value)
    if aliases and not aliases.isdisjoint(graph.ancestors(outputs, stop=value)):
        raise ConversionError(
            f"{what} comes out of a branch or a loop, and may be in use under another name too",
            at=at,
            hint="make it a tensor of its own first: x = x.clone()",
        )
