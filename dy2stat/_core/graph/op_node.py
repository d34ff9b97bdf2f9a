"""The node of one primitive, which keeps only what the rules of its tracked operands read."""

import functools
import inspect
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from dy2stat._core.graph.cotangents import as_tensor
from dy2stat._core.graph.node import Edges, Gradient, Node, check_unwritten, clock, released_error
from dy2stat._core.graph.outputs import Cotangents, MultiOutputNode
from dy2stat._core.graph.traversal import propagate
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, stamp_of, wrap
from dy2stat.program.masking import masked_pullback
from dy2stat.program.primitive import Attrs, Primitive
from dy2stat.program.types import DIFFERENTIABLE, Array, type_of


class Needs(NamedTuple):
    """What a backward step reads: the output, and the data or just the types of operands."""

    output: bool
    data: tuple[int, ...]
    types: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def needs_of(primitive: Primitive, count: int, tracked: int) -> Needs | None:
    """Read off the rules' parameter names. None if no operand in the mask has a rule."""
    rules = {primitive.rule(i) for i in range(count) if tracked >> i & 1}
    output = False
    data: set[int] = set()
    types: set[int] = set()
    for rule in filter(None, rules):
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
        names = [p.name for p in inspect.signature(rule).parameters.values() if p.kind in kinds]
        out, *operands = (names[1:] + names[-1:] * count)[: 1 + count]
        output |= not out.startswith("_")
        for position, name in enumerate(operands):
            if not name.startswith("_"):
                (types if name.endswith("_type") else data).add(position)
    return Needs(output, tuple(data), tuple(types - data)) if any(rules) else None


class OpNode(Node):
    __slots__ = ("attrs", "operands", "output", "primitive", "stamps")

    def __init__(
        self,
        primitive: Primitive,
        attrs: Attrs,
        edges: Edges,
        shape: tuple[int, ...],
        output: Array | None,
        operands: Sequence[Any],
        stamps: Sequence[list[int]],
    ) -> None:
        # This runs for every recorded op, so it does without a call to Node's own.
        self.edges = edges
        self.shape = shape
        self.hooks = None
        self.serial = next(clock)
        self.primitive = primitive
        self.attrs = attrs
        self.output = output
        self.operands: Sequence[Any] | None = operands
        self.stamps = stamps

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        operands = self.operands
        if operands is None:
            raise released_error()
        check_unwritten(self.stamps, self, self.primitive)
        output: Any = self.output
        if create_graph:
            output = None if output is None else wrap(output, self)
            operands = _as_tensors(operands, self.edges)
        attrs = _with_history(self) if self.primitive.reads_history else self.attrs
        return masked_pullback(self.primitive, grad, output, operands, attrs, wanted)

    def release(self) -> None:
        self.operands = self.output = None


class SeveralResultsNode(MultiOutputNode):
    """The node of a primitive with several results, each of which has a node that leads here."""

    __slots__ = ("attrs", "operands", "outputs", "primitive", "result_nodes", "stamps")
    takes_masks = True

    def __init__(self, primitive: Primitive, attrs: Attrs, edges: Edges, count: int) -> None:
        super().__init__(edges)
        self.primitive = primitive
        self.attrs = attrs
        self.outputs: Sequence[Array | None] = [None] * count
        self.operands: Sequence[Any] | None = None
        self.stamps: list[list[int]] = []
        self.result_nodes: dict[int, weakref.ref[Node]] = {}

    def result(self, position: int, array: Array) -> Tensor:
        """A result keeps its one node while that lives, so that its hooks see all its gradient."""
        if array.dtype.kind not in DIFFERENTIABLE:
            return wrap(array)
        if position in self.result_nodes and (node := self.result_nodes[position]()):
            return wrap(array, node)
        tensor = self.output(position, array)
        self.result_nodes[position] = weakref.ref(cast("Node", tensor._node))
        return tensor

    def backward(self, grad: Cotangents, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        operands = self.operands
        if operands is None:
            raise released_error()
        check_unwritten(self.stamps, self, self.primitive)
        outputs: Sequence[Any] = self.outputs
        if create_graph:
            outputs = [None if x is None else self.result(i, x) for i, x in enumerate(outputs)]
            operands = _as_tensors(operands, self.edges)
        grads = [grad.get(position) for position in range(len(outputs))]
        attrs = _with_history(self) if self.primitive.reads_history else self.attrs
        return masked_pullback(self.primitive, grads, outputs, operands, attrs, wanted)

    def release(self) -> None:
        self.operands, self.outputs = None, ()


class _NodeHistory(NamedTuple):
    """Implements `History`. The eager graph has no boundary that hides a path."""

    edges: Edges

    def pull_back(self, source: int, target: int, cotangent: Gradient) -> Array:
        start, end, seed = self.edges[source], self.edges[target], as_tensor(cotangent)
        if start and end and seed._data.any():
            for grad in propagate([(start, seed)], {end}, retain_graph=True).values():
                return grad._data
        return np.zeros_like(seed._data)

    def is_exposed(self, result: int) -> bool:
        return False


def _with_history(node: OpNode | SeveralResultsNode) -> Attrs:
    return node.attrs | {"history": _NodeHistory(node.edges)}


def _as_tensors(operands: Sequence[Any], edges: Edges) -> list[Any]:
    """Conditions stay arrays, since masks tell by identity that two of them are the same."""
    return [
        wrap(kept, edge) if isinstance(kept, np.ndarray) and kept.dtype.kind != "b" else kept
        for kept, edge in zip(operands, edges)
    ]


def record(
    primitive: Primitive,
    attrs: Attrs,
    edges: Edges,
    needs: Needs,
    operands: Sequence[Any],
    arrays: Sequence[Array],
    result: Tensor,
) -> None:
    """Give the result of an op its node."""
    kept, stamps = _kept_operands(needs, operands, arrays)
    output = None
    if needs.output:
        output = result._data
        stamps.append(stamp_of(result))
    result._node = OpNode(primitive, attrs, edges, result._data.shape, output, kept, stamps)
    result._stopped = False


def record_several(
    primitive: Primitive,
    attrs: Attrs,
    edges: Edges,
    operands: Sequence[Any],
    arrays: Sequence[Array],
    results: Sequence[Array],
) -> Any:
    """The tensors for an op's several results, with their nodes if the op is to be recorded."""
    results = [np.asarray(array) for array in results]
    tracked = sum(1 << position for position, edge in enumerate(edges) if edge)
    needs = needs_of(primitive, len(arrays), tracked) if state.grad_enabled else None
    if needs is None:
        return [wrap(array) for array in results]
    node = SeveralResultsNode(primitive, attrs, edges, len(results))
    node.operands, node.stamps = _kept_operands(needs, operands, arrays)
    tensors = [node.result(position, array) for position, array in enumerate(results)]
    if needs.output:
        node.outputs = results
        node.stamps += map(stamp_of, tensors)
    return tensors


def _kept_operands(
    needs: Needs, operands: Sequence[Any], arrays: Sequence[Array]
) -> tuple[list[Any], list[list[int]]]:
    """What the rules read of each operand, and the stamps that tell of later writes to them."""
    kept: list[Any] = [None] * len(arrays)
    stamps = []
    for position in needs.data:
        kept[position], operand = arrays[position], operands[position]
        if isinstance(operand, Tensor):
            stamps.append(operand._stamp or stamp_of(operand))
    for position in needs.types:
        kept[position] = type_of(arrays[position])
    return kept, stamps
