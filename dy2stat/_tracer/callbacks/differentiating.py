"""Derivatives of a call into Python. They come from the eager graph that the call has recorded."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2stat._core.graph.accumulation import AccumulationNode, edge_to
from dy2stat._core.graph.node import Edges, Gradient, Node, clock
from dy2stat._core.graph.traversal import ancestors
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._tracer.callbacks.log import CallKey, CallLog, Record, find_step
from dy2stat._tracer.callbacks.reachable import reachable_from
from dy2stat._tracer.callbacks.results import parts_of
from dy2stat._tracer.callbacks.steps import LoggedHost
from dy2stat.autograd import grad
from dy2stat.program.location import ConversionError
from dy2stat.program.primitives import Host
from dy2stat.program.types import Array, TensorType


class _ArgumentNode(Node):
    """Where the graph of a call meets the program, which the eager engine cannot go on into."""

    __slots__ = ("key",)
    key: CallKey | None  # None once it has been linked to a real tensor

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        if self.key is None:
            return [grad]
        raise ConversionError(
            f"backward() has reached a tensor that a compiled function passed to {self.key.name}()",
            at=self.key.location,
            hint="return that tensor from the compiled function, or pass it on with detach()",
        )


def argument(array: Array, key: CallKey) -> Tensor:
    """A value of the program as an intermediate tensor that takes gradients."""
    node = _ArgumentNode((None,), array.shape)
    node.key = key
    return wrap(np.asarray(array), node)


def link_to_real(record: Record, args: Sequence[Any], outputs: Sequence[Tensor]) -> bool:
    """Make a recorded graph lead to the tensors in `args`, for a call that eager mode finishes.

    Returns False, and changes nothing, if one of its inputs has no counterpart among those.
    """
    reals = {x._node: real for x, real in _tensor_pairs(record.args, args) if x._node}
    nodes = [x._node for x in record.inputs if type(x._node) is _ArgumentNode]
    if not all(node in reals for node in nodes):
        return False
    for node in nodes:
        node.edges, node.key = (edge_to(reals[node]),), None
    roots = [y._node for y in outputs if y._node]
    first = min((node.serial for node in nodes), default=math.inf)
    for made in ancestors(roots, first, [edge for node in nodes if (edge := node.edges[0])]):
        if made.serial >= first:  # It must come after the real tensors, which are newer.
            made.serial = next(clock)
    return True


def _tensor_pairs(a: Any, b: Any) -> Iterator[tuple[Tensor, Tensor]]:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        yield a, b
    elif type(a) is type(b) and type(a) in (list, tuple, dict):
        for pair in zip(parts_of(a), parts_of(b)):
            yield from _tensor_pairs(*pair)


def captured_tensors(
    outputs: Sequence[Tensor], record: Record, birth: int, key: CallKey
) -> list[Tensor]:
    """The tensors from before the compiled call that the outputs depend on, besides the inputs."""
    roots = [node for y in outputs if (node := edge_to(y))]
    known = {node for x in record.inputs if (node := edge_to(x))}
    made = ancestors([root for root in roots if root.serial > birth], birth, known)
    ends = {*roots, *(edge for node in made for edge in node.edges if edge)} - known
    ends = {node for node in ends if node.serial < birth or not any(node.edges)}
    ends = {node for node in ends if not isinstance(node, AccumulationNode) or node.leaf()}
    if not ends:
        return []
    reached = reachable_from([record.callee, *record.args]).objects.values()
    found = [x for x in reached if isinstance(x, Tensor) and x._node in ends]
    lost = [node for node in ends - {x._node for x in found if x._node} if node.serial < birth]
    if lost or any(type(node) is _ArgumentNode for node in ends):
        raise ConversionError(
            f"the result of {key.name}() depends on a tensor that it was not given",
            at=key.location,
            hint="pass that tensor as an argument",
        )
    return found


class DifferentiableHost(LoggedHost):
    """A host whose call records an eager graph, from which its derivatives come."""

    differentiable: Sequence[int]

    def pullback(self, seeded: Sequence[int]) -> Host:
        return Pullback(self.key, self.outputs, len(self.differentiable), seeded)

    def reach(self, results: int) -> Host:
        return Reach(self.key, self.outputs, results)


@dataclass(eq=False, repr=False)
class Pullback(DifferentiableHost):
    """The host that gives the gradients of another's inputs. It has a pullback in turn."""

    of: CallKey
    outputs_of: Callable[[Record], list[Tensor]]
    inputs: int
    seeded: Sequence[int]

    def __post_init__(self) -> None:
        self.key = CallKey(f"the gradient of {self.of.name}", self.of.location)
        self.differentiable = range(self.inputs + len(self.seeded))

    def __repr__(self) -> str:
        return self.key.name

    def result_types(self, operands: Sequence[TensorType]) -> list[TensorType]:
        return [*operands[: self.inputs]]

    def outputs(self, record: Record) -> list[Tensor]:
        return [*record.outcome]

    def run(self, log: CallLog, previous: Record | None, operands: Sequence[Array]) -> Record:
        assert previous is not None
        if record := log.take(self.key, (), is_pure=False):
            return record
        inputs, outputs = previous.inputs, self.outputs_of(previous)
        cotangents = [argument(array, self.key) for array in operands[self.inputs :]]
        seeds: dict[Tensor, Tensor] = {}
        for position, cotangent in zip(self.seeded, cotangents):
            y = outputs[position]
            seeds[y] = seeds[y] + cotangent if y in seeds else cotangent
        found = grad(
            [*seeds], inputs, [*seeds.values()], True, state.grad_enabled, allow_unused=True
        )
        grads = [wrap(np.zeros_like(x._data)) if g is None else g for x, g in zip(inputs, found)]
        record = Record(None, (), grads, [*inputs, *cotangents])
        log.add(self.key, record)
        return record


@dataclass(eq=False, repr=False)
class Reach(LoggedHost):
    """The host that reads, from the graph of another's call, which inputs each result comes from.

    The others must get a gradient of None, not the zeros that a `Pullback` gives them.
    """

    key: CallKey
    outputs_of: Callable[[Record], list[Tensor]]
    results: int
    differentiable: Sequence[int] = ()

    def __repr__(self) -> str:
        return f"the inputs that {self.key.name} has used"

    def result_types(self, operands: Sequence[TensorType]) -> list[TensorType]:
        return [operands[0]] * self.results

    def recall(self, ticket: Array, operands: Sequence[Array]) -> tuple[Array, ...]:
        record = find_step(ticket)[1].record
        assert record is not None
        masks = [(node, mask) for x, mask in zip(record.inputs, operands) if (node := edge_to(x))]
        oldest = min((node.serial for node, _ in masks), default=math.inf)
        unions = []
        for y in self.outputs_of(record):
            behind = set(ancestors([root] if (root := edge_to(y)) else [], oldest))
            used = [mask for node, mask in masks if node in behind]
            unions.append(np.bitwise_or.reduce([np.zeros_like(operands[0]), *used]))
        return ticket, *unions
