"""The node of a compiled call in the eager graph, and when a backward pass must see inside it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dy2stat._core.expansion import IdentityNode, linked, run_on_tensors
from dy2stat._core.graph.hooks import Hooks
from dy2stat._core.graph.node import Edges, Gradient, Node, clock
from dy2stat._core.graph.outputs import MultiOutputNode, OutputNode
from dy2stat._core.graph.traversal import ancestors, propagate
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.gradients.dependence import ops_between
from dy2stat.program.ir import Program
from dy2stat.program.masking import unmasked
from dy2stat.program.types import Array


class Derivation(NamedTuple):
    """What links the node of a gradient program to the node that it differentiates."""

    primal: "CallNode"
    seeded: Sequence[int]
    targets: Sequence[int]


@dataclass
class _Expansion:
    inputs: list[Node | None]
    results: list[Node | None]
    nodes: list[Node]
    """Shared with the expansions of the call's gradients, which lead into this one."""
    grafted: dict[Node, "_CallOutput"]


class CallNode(MultiOutputNode):
    __slots__ = ("arrays", "derivation", "expansion", "kept")
    arrays: list[Array] | None
    derivation: Derivation | None
    expansion: _Expansion | None
    kept: object

    @property
    def traced(self) -> Program:
        """The program with the ops that eager mode would have run."""
        raise NotImplementedError

    @property
    def needs_whole_cotangents(self) -> bool:
        """Whether the program holds a rule, such as a clipping hook, that is not linear."""
        raise NotImplementedError

    def is_zero_norm(self, position: int, array: Array) -> bool:
        """Whether a result holds a norm of 0. Its Hessian needs both passes to share that op."""
        raise NotImplementedError

    def deliver_gradients(self, position: int) -> bool:
        """Give the leaves the gradients of one result, if the call has them ready."""
        raise NotImplementedError

    def output(self, position: int, array: Array) -> Tensor:
        node = _CallOutput((self,), array.shape)
        node.position, node.maker, node.inner = position, self, None
        node.is_zero_norm = self.is_zero_norm(position, array)
        return wrap(array, node)

    def is_derived_from(self, other: "CallNode") -> bool:
        primal = self.derivation and self.derivation.primal
        return primal is not None and (primal is other or primal.is_derived_from(other))

    def may_feed(self, position: int, others: Sequence[int]) -> bool:
        """Whether other results may have been computed from the one at this position."""
        outputs = self.traced.outputs
        op = outputs[position].producer
        # What comes out of a region may be any tensor that went in, or that was made inside.
        return bool(op and op.regions) or bool(
            ops_between([outputs[i] for i in others], [outputs[position]])[1]
        )

    def expand(self) -> _Expansion:
        if self.expansion is None:
            assert self.arrays is not None
            primal = self.derivation and self.derivation.primal.expand()
            start = next(clock)
            with recording(True):
                inputs = [linked(x, edge, self.kept) for x, edge in zip(self.arrays, self.edges)]
                results = self._gradients(inputs) if primal else self._results(inputs)
            made = [x for x in ancestors(filter(None, results), start) if x.serial > start]
            # The new nodes must come after this one's inputs, and before all users of its results.
            for count, node in enumerate(made, start=1):
                node.serial = self.serial + count / (len(made) + 1)
            nodes = primal.nodes if primal else []
            nodes += made
            self.expansion = _Expansion([x._node for x in inputs], results, nodes, {})
        return self.expansion

    def _results(self, inputs: list[Tensor]) -> list[Node | None]:
        return [y._node for y in run_on_tensors(self.traced.body, inputs, effects=False)]

    def _gradients(self, inputs: list[Tensor]) -> list[Node | None]:
        assert self.derivation is not None
        primal, seeded, targets = self.derivation
        known = primal.expand()
        outputs = [known.results[position] for position in seeded]
        cotangents = inputs[len(known.inputs) :]
        seeds = [(known.grafted.get(y, y), grad) for y, grad in zip(outputs, cotangents) if y]
        nodes = [known.inputs[position] for position in targets]
        found = propagate(seeds, {*filter(None, nodes)}, retain_graph=True, create_graph=True)
        return [found[node]._node if node in found else None for node in nodes]


class _CallOutput(OutputNode):
    """Once grafted, it takes the place of `inner`, its counterpart in the call's expansion."""

    __slots__ = ("inner", "is_zero_norm", "maker")
    hides_graph = True
    inner: Node | None
    is_zero_norm: bool
    maker: CallNode

    @property
    def birth(self) -> float:
        return self.maker.serial

    def finish_pass(self) -> bool:
        maker = self.maker
        return not (self.hooks or maker.expansion) and maker.deliver_gradients(self.position)

    def prepare_for_hook(self) -> None:
        """A pass from another result would not come by this node, unless it is grafted now."""
        maker = self.maker
        others = [
            i
            for i, y in enumerate(maker.traced.outputs)
            if y.is_differentiable and i != self.position
        ]
        if self.inner is None and maker.arrays and others and maker.may_feed(self.position, others):
            self._graft()

    def reveal(self, hiding: Sequence[Node], targets: Collection[Node], create_graph: bool) -> bool:
        maker = self.maker
        if maker.arrays is None:
            return False
        needed = []
        if self.hooks or self in targets:
            others = [x for x in hiding if isinstance(x, _CallOutput) and x.inner is None]
            needed = [x for x in others if x.maker.is_derived_from(maker)]
            siblings = [x for x in others if x.maker is maker and x is not self]
            if siblings and maker.may_feed(self.position, [x.position for x in siblings]):
                needed += siblings
        # A recorded gradient program recomputes the call, and so would take part of a cotangent.
        is_split = create_graph and (
            self.hooks or self.is_zero_norm or maker.needs_whole_cotangents
        )
        if self.inner is None and (needed or is_split or maker.expansion):
            needed.append(self)
        for output in needed:
            output._graft()
        return bool(needed)

    def _graft(self) -> None:
        expansion = self.maker.expand()
        inner = expansion.results[self.position]
        if inner is None or inner in expansion.grafted:
            inner = IdentityNode((inner and expansion.grafted[inner],), self.shape)
            inner.serial = self.maker.serial + 1 - 1 / (len(expansion.nodes) + 2)
        expansion.grafted[inner] = self
        self.inner, self.edges, self.serial = inner, inner.edges, inner.serial
        if inner.hooks:
            self.hooks = self.hooks or Hooks()
            self.hooks.put_first(inner.hooks)
        self._take_over(expansion.nodes)
        expansion.nodes.append(self)

    def _take_over(self, users: Sequence[Node]) -> None:
        for node in users:
            if self.inner in node.edges:
                node.edges = [self if edge is self.inner else edge for edge in node.edges]

    def backward(self, grad: Gradient, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        if self.inner is None:
            return super().backward(grad, wanted, create_graph)
        start = next(clock)
        grads = self.inner.backward(grad, wanted, create_graph)
        # A rule that reads its own result has now made further uses of it.
        made = [y._node for x in grads if isinstance(y := unmasked(x)[0], Tensor) and y._node]
        self._take_over(ancestors([node for node in made if node.serial > start], start))
        return grads

    def release(self) -> None:
        if self.inner is not None:
            self.inner.release()
