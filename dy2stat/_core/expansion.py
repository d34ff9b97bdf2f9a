"""Runs a Program op by op on tensors, which records the graph that eager mode would have.

A compiled call is one node of the eager graph. Where a backward pass must see inside it, that node
is *expanded*: its program runs again in this way, and its results are grafted onto the new graph.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2stat._core.dispatch import apply, apply_several
from dy2stat._core.graph.accumulation import edge_to
from dy2stat._core.graph.cotangents import as_tensor
from dy2stat._core.graph.hooks import Hooks
from dy2stat._core.graph.node import Edges, Gradient, Node
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Block, Op, Value
from dy2stat.program.primitive import PRIMITIVES, Primitive, merge_sizes
from dy2stat.program.types import INT64, Array, TensorType


class IdentityNode(Node):
    """Makes a tensor of its own of another, which can then have hooks or be a target."""

    __slots__ = ("kept",)
    kept: object

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        return [grad]


def linked(array: Array, edge: Node | None, kept: object = None) -> Tensor:
    """A tensor whose gradient goes on to `edge`. Its node keeps `kept` alive."""
    if edge is None:
        return wrap(array)
    node = IdentityNode((edge,), array.shape)
    node.kept = kept
    return wrap(array, node)


def run_on_tensors(block: Block, arguments: Sequence[Tensor], effects: bool) -> list[Tensor]:
    """Without `effects`, calls into Python are recalled, and other effects are left out."""
    tensors = dict(zip(block.params, arguments))
    for op in block.ops:
        if effects or op.results:
            operands = [tensors[value] for value in op.operands]
            tensors.update(zip(op.results, _run_op(op, operands, effects)))
    return [tensors[value] for value in block.results]


def _run_op(op: Op, operands: list[Tensor], effects: bool) -> list[Tensor]:
    primitive = op.primitive
    if primitive is prim.cond:
        return run_on_tensors(op.regions[0 if operands[0]._data else 1], operands[1:], effects)
    if primitive is prim.loop:
        return _run_loop(op, operands, effects)
    if primitive is prim.custom_vjp:
        return _hooked(op, operands) if op.attrs["hook"] else apply_several(_RULE, *operands, op=op)
    if primitive is prim.host_call and not effects:
        primitive = prim.host_recall
    given, attrs = merge_sizes(operands, op.attrs)
    if "sizes" in attrs:
        attrs = attrs | {"sizes": tuple(map(int, attrs["sizes"]))}
    if not op.results:
        primitive.numpy(*[x._data for x in given], **attrs)
        return []
    return apply_several(primitive, *given, **attrs)


def _run_loop(op: Op, operands: list[Tensor], effects: bool) -> list[Tensor]:
    limit, proceed, reverse = int(operands[0]), operands[1], op.attrs["reverse"]
    carries, sequences, invariants = prim.loop_inputs(op, operands[2:])
    trips: list[list[Tensor]] = []
    while proceed._data and len(trips) < limit:
        position = np.int64(limit - 1 - len(trips) if reverse else len(trips))
        items = [apply(prim.take, sequence, position, axis=0) for sequence in sequences]
        results = run_on_tensors(op.regions[0], [*carries, *items, *invariants], effects)
        proceed, carries, outputs = prim.loop_outputs(op, results)
        trips.append(outputs)
    stacked = [
        _stacked([outputs[i] for outputs in trips[:: -1 if reverse else 1]], value)
        for i, value in enumerate(prim.loop_outputs(op, op.results).stacked)
    ]
    return [wrap(np.asarray(len(trips), INT64)), *carries, *stacked]


def _stacked(items: list[Tensor], like: Value) -> Tensor:
    if not items:
        return wrap(np.zeros([n if isinstance(n, int) else 0 for n in like.shape], like.dtype))
    shape = [max(sizes) for sizes in zip(*(item._data.shape for item in items))]
    rows = []
    for item in items:
        for axis, size in enumerate(shape):
            if item._data.shape[axis] != size:
                item = apply(prim.unslice, item, axis=axis, step=1, sizes=(0, size))
        rows.append(apply(prim.reshape, item, sizes=(1, *shape)))
    return apply(prim.concat, *rows, axis=0)


def _hooked(op: Op, operands: list[Tensor]) -> list[Tensor]:
    value, source, *captured = operands
    result = linked(value._data, edge_to(source) if state.grad_enabled else None)
    if result._node is not None:
        result._node.hooks = Hooks()
        result._node.hooks.add(
            lambda grad: run_on_tensors(op.regions[0], [value, grad, *captured], effects=True)[0]
        )
    return [result]


def _rule_type(*operands: TensorType, op: Op) -> list[TensorType]:
    return [*operands[: len(op.results)]]


def _rule_vjp(grads: list[Any], out: list[Any], *operands: Any, op: Op) -> list[Any]:
    inputs = prim.custom_vjp_inputs(op)
    seeds = [np.zeros(y.shape, y.dtype) if grad is None else grad for grad, y in zip(grads, out)]
    arguments = [*map(as_tensor, [*out, *seeds, *operands[inputs.stop :]])]
    found = run_on_tensors(op.regions[0], arguments, effects=True)
    given = [grad if state.grad_enabled else grad._data for grad in found]
    return [*[None] * inputs.start, *given, *[None] * (len(operands) - inputs.stop)]


# A `custom_vjp` op as the eager engine can record it. No program ever holds it.
_RULE = Primitive("custom_rule", _rule_type, lambda *x, op: x[: len(op.results)], _rule_vjp)
del PRIMITIVES[_RULE.name]
