"""ONNX rules for branches, loops and effects."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dy2stat.program import primitives as prim
from dy2stat.program.file.fields import printable
from dy2stat.program.ir import Block, Op
from dy2stat.program.onnx.graph import Graph, TensorList, Wire, element_type
from dy2stat.program.onnx.lowering import lower_block, lowers
from dy2stat.program.onnx.shapes import slice_axis
from dy2stat.program.types import BOOL, INT64, TensorType

Trip = Callable[[Wire, list[Wire]], list[Wire]]


lowers(prim.print_)(lambda *_: [])


def fail_if(failed: Wire, message: str) -> None:
    """ONNX has no assertion. But an index out of range fails, and a runtime names the node."""
    position = failed.cast(INT64)
    failed.graph.node("Gather", [0], position, name=f"{printable(message)} ({position.name})")


@lowers(prim.raise_)
def _raise(_: Graph, op: Op, failed: Wire, *_values: Wire) -> list[Wire]:
    fail_if(failed, f"{op.attrs['kind']}: {'...'.join(op.attrs['texts'])}")
    return []


@lowers(prim.cond)
def _cond(graph: Graph, op: Op, predicate: Wire, *captured: Wire) -> list[Wire]:
    def branch(block: Block) -> list[Wire]:
        return lower_block(graph, block, captured) or [predicate]  # an If needs a result

    then, otherwise = (graph.subgraph([], partial(branch, block)) for block in op.regions)
    results = [graph.wire(value.dtype) for value in op.results]
    outputs = results or [graph.wire(BOOL)]
    graph.append("If", [predicate], outputs, then_branch=then, else_branch=otherwise)
    return results


def repeat(graph: Graph, limit: Wire, proceed: Wire, carries: list[Wire], trip: Trip) -> list[Wire]:
    """A Loop. `trip(number, carries)` returns proceed, the carries, and outputs to be stacked.

    Returns the carries and the stacks. The shapes of the first carries must hold for all trips.
    """
    number, params = graph.wire(INT64), [carry.fresh() for carry in carries]
    results = [carry.fresh() for carry in carries]

    def body() -> list[Wire]:
        again, *rest = trip(number, params)
        following = [
            type(param)(graph, wire.name, param.dtype, param.shape)
            for param, wire in zip(params, rest)
        ]
        outputs = rest[len(params) :]
        results.extend(graph.wire(output.dtype, (None, *output.shape)) for output in outputs)
        return [again.shaped(()), *following, *outputs]

    subgraph = graph.subgraph([number, graph.wire(BOOL), *params], body)
    graph.append("Loop", [limit, proceed, *carries], results, body=subgraph)
    return results


@lowers(prim.loop)
def _loop(graph: Graph, op: Op, limit: Wire, proceed: Wire, *operands: Wire) -> list[Wire]:
    (body,) = op.regions
    initial, sequences, invariants = prim.loop_inputs(op, operands)
    types = [value.type for value in prim.loop_outputs(op, body.results).stacked]
    # Loop stacks only outputs of one shape. The others are collected in lists, as carries.
    lists = [_empty_list(graph, type) for type in types if not type.is_static]
    kept = 1 + len(initial)

    def trip(number: Wire, state: list[Wire]) -> list[Wire]:
        position = limit - 1 - number if op.attrs["reverse"] else number
        items = [sequence.to("Gather", position) for sequence in sequences]
        results = lower_block(graph, body, [*state[1:kept], *items, *invariants])
        again, carries, outputs = prim.loop_outputs(op, results)
        ragged = [output for output in outputs if None in output.shape]
        longer = [each.to("SequenceInsert", item) for each, item in zip(state[kept:], ragged)]
        even = [output for output in outputs if None not in output.shape]
        return [again, state[0] + 1, *carries, *longer, *even]

    start = [wire.shaped(param.shape) for wire, param in zip(initial, body.params)]
    results = repeat(graph, limit, proceed, [graph.lift(0), *start, *lists], trip)
    trips, end = results[0], kept + len(lists)
    ragged, even = iter(results[kept:end]), iter(results[end:])
    stacks = [
        # After no trip, only the reshape gives a stack its other dimensions.
        next(even).reshape([trips, *type.shape])
        if type.is_static
        else _stack_padded(graph, next(ragged), trips)
        for type in types
    ]
    if op.attrs["reverse"]:
        stacks = [slice_axis(graph, s, axis=0, step=-1, sizes=(trips - 1, trips)) for s in stacks]
    return [*results[:kept], *stacks]


def _empty_list(graph: Graph, item: TensorType) -> Wire:
    result = TensorList(graph, graph.new_name(), *item)
    graph.append("SequenceEmpty", [], [result], dtype=element_type(item.dtype))
    return result


def _stack_padded(graph: Graph, items: Wire, count: Wire) -> Wire:
    """One pass finds the largest size on each axis, and a second pads every item to it."""
    always = graph.constant(np.True_)

    def measure(number: Wire, state: Sequence[Wire]) -> list[Wire]:
        return [always, state[0].to("Max", items.to("SequenceAt", number).dims())]

    def pad(number: Wire, _: Sequence[Wire]) -> list[Wire]:
        item = items.to("SequenceAt", number)
        pads = graph.node("Concat", [0] * items.ndim, largest - item.dims(), axis=0)
        return [always, item.to("Pad", pads).shaped(items.shape)]

    smallest = graph.lift([size or 0 for size in items.shape])
    (largest,) = repeat(graph, count, always, [smallest], measure)
    (stack,) = repeat(graph, count, always, [], pad)
    return stack.reshape(graph.node("Concat", [count], largest, axis=0))
