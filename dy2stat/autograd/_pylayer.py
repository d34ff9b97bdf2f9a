"""Ops whose derivative the user writes."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2stat._core.graph.accumulation import edge_to
from dy2stat._core.graph.cotangents import as_tensor, checked_gradient
from dy2stat._core.graph.node import Edges, Gradient, Node, check_unwritten, released_error
from dy2stat._core.graph.outputs import Cotangents, MultiOutputNode
from dy2stat._core.state import call_user, recording, state
from dy2stat._core.tensor import Tensor, stamp_of, wrap
from dy2stat._core.traced import tracked_symbol
from dy2stat._core.tracing import Trace
from dy2stat.autograd._traced import gradient_value
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError
from dy2stat.program.regions import custom_vjp
from dy2stat.program.types import DIFFERENTIABLE


class PyLayerContext:
    """Carries tensors, and any attribute, from a PyLayer's `forward` to its `backward`."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._constant_outputs: set[int] = set()
        self._not_inplace: set[int] = set()
        self._materializes = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for `saved_tensor`."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """The tensors that `forward` saved."""
        return self._saved

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Make these outputs constants."""
        self._constant_outputs.update(map(id, tensors))

    def mark_not_inplace(self, *tensors: Tensor) -> None:
        """If `forward` returns these inputs, hand out new tensors, as a recorded call does."""
        self._not_inplace.update(map(id, tensors))

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None in place of zeros for an output that was not used."""
        self._materializes = value


class PyLayer:
    """Subclass it with static methods `forward(ctx, ...)` and `backward(ctx, *grads)`.

    `backward` gets a gradient per tensor output and returns one per tensor input. It is recorded
    under `create_graph`, so the op has every order of derivative that its code has.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must define forward(ctx, ...)")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NotImplementedError("a PyLayer must define backward(ctx, *grads)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward` unrecorded, and record `backward` as its derivative."""
        caller = state.trace or state.rerun
        if caller is None:
            return _applied(cls, args, kwargs)
        return caller.call_whole(cls.apply, lambda: _applied(cls, args, kwargs), args, kwargs)


def _applied(layer: type[PyLayer], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context, inputs = PyLayerContext(), _tensors([*args, *kwargs.values()])
    with recording(False):
        returned = call_user(layer.forward, context, *args, **kwargs)
    outputs = _tensors([returned])
    if not state.grad_enabled or all(x.stop_gradient for x in inputs):
        marked = context._not_inplace
        fresh = (prim.detach(y) if id(y) in marked else y for y in outputs)
        return _with_tensors(returned, fresh) if marked else returned
    if state.trace is None:
        results = _PyLayerNode(layer, context, inputs, outputs).results()
    else:
        results = _traced_results(state.trace, layer, context, inputs, outputs)
    return _with_tensors(returned, iter(results))


def _tensors(items: Sequence[Any]) -> list[Tensor]:
    """The tensors among the items, and in those that are lists or tuples."""
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += _tensors(item)
    return found


def _with_tensors(item: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(item, list | tuple):
        parts = [_with_tensors(part, tensors) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    return next(tensors) if isinstance(item, Tensor) else item


def _takes_gradient(output: Tensor, context: PyLayerContext) -> bool:
    return output.dtype.kind in DIFFERENTIABLE and id(output) not in context._constant_outputs


def _one_per_input(layer: type[PyLayer], returned: Any, count: int) -> list[Any]:
    items = returned if isinstance(returned, list | tuple) else [returned]
    grads = [g for item in items for g in (item if isinstance(item, list | tuple) else [item])]
    if len(grads) != count:
        raise ValueError(
            f"{layer.__name__}.backward returned {len(grads)} gradients for {count} tensor "
            "inputs; return one for each, None where there is none"
        )
    return grads


class _PyLayerNode(MultiOutputNode):
    """The caller gets new tensors for the outputs, so a context that saves one makes no cycle."""

    def __init__(
        self,
        layer: type[PyLayer],
        context: PyLayerContext,
        inputs: list[Tensor],
        outputs: list[Tensor],
    ) -> None:
        super().__init__([edge_to(x) for x in inputs])
        self.layer = layer
        self.context: PyLayerContext | None = context
        self.dtypes = [x.dtype for x in inputs]
        self.outputs = outputs
        self.is_own = [y.stop_gradient and all(y is not x for x in inputs) for y in outputs]
        self.output_nodes: dict[int, weakref.ref[Node]] = {}
        self.stamps = [stamp_of(x) for x in _tensors(context._saved)]
        own = {id(y) for y, is_own in zip(outputs, self.is_own) if is_own}
        # A snapshot keeps the saved value through an optimizer's step.
        context._saved = tuple(
            wrap(x._data, edge_to(x)) if isinstance(x, Tensor) and id(x) not in own else x
            for x in context._saved
        )

    def results(self) -> list[Tensor]:
        assert self.context is not None
        results = []
        for position, output in enumerate(self.outputs):
            node = self._output_node(position) if _takes_gradient(output, self.context) else None
            results.append(wrap(output._data, node))
            if self.is_own[position]:
                results[-1]._stamp = output._stamp
        return results

    def _output_node(self, position: int) -> Node | None:
        node = self.output_nodes[position]() if position in self.output_nodes else None
        node = node or self.output(position, self.outputs[position]._data)._node
        assert node is not None
        self.output_nodes[position] = weakref.ref(node)
        return node

    def backward(self, grad: Cotangents, wanted: Edges, create_graph: bool) -> Sequence[Gradient]:
        context, name = self.context, self.layer.__name__
        if context is None:
            raise released_error()
        check_unwritten(self.stamps, self, name)
        given = [
            prim.copy(as_tensor(grad[i] if i in grad else np.zeros_like(output._data)))
            if i in grad or context._materializes
            else None
            for i, output in enumerate(self.outputs)
        ]
        # While `backward` is recorded, the outputs that the context holds depend on the inputs.
        lent = [i for i in self.output_nodes if create_graph and self.is_own[i]]
        for position in lent:
            output = self.outputs[position]
            output._node, output._stopped = self._output_node(position), False
        try:
            returned = self.layer.backward(context, *given)
            grads = _one_per_input(self.layer, returned, len(wanted))
            return [
                None
                if each is None or edge is None
                else checked_gradient(each, edge.shape, dtype, f"{name}.backward", create_graph)
                for each, edge, dtype in zip(grads, wanted, self.dtypes)
            ]
        finally:
            for position in lent:
                self.outputs[position]._node, self.outputs[position]._stopped = None, True

    def release(self) -> None:
        self.context, self.outputs = None, []


def _traced_results(
    trace: Trace,
    layer: type[PyLayer],
    context: PyLayerContext,
    inputs: list[Tensor],
    outputs: list[Tensor],
) -> list[Tensor]:
    given = {id(trace.stand_in(x)) for x in inputs}
    takes = [_takes_gradient(y, context) for y in outputs]
    own = [trace.stand_in(y) for y in outputs]
    if not context._materializes and sum(takes) > 1:
        raise ConversionError(
            f"a program cannot tell {layer.__name__}.backward which outputs went unused",
            hint="leave out set_materialize_grads(False), so that their gradients are zeros",
        )

    def rule(results: list[Value], grads: list[Value]) -> list[Value | None]:
        before = [y._symbol for y in own]
        for output, result, is_tracked in zip(own, results, takes):
            if is_tracked and output.stop_gradient and id(output) not in given:
                output._symbol = tracked_symbol(result)
        try:
            with trace.deferred(f"{layer.__name__}.backward"):
                tensors = [
                    trace.result(grad, True) if is_tracked or context._materializes else None
                    for grad, is_tracked in zip(grads, takes)
                ]
                returned = trace.call(layer.backward, context, *tensors)
                return [
                    None
                    if each is None or x.stop_gradient
                    else gradient_value(trace, each, x, f"{layer.__name__}.backward")
                    for each, x in zip(_one_per_input(layer, returned, len(inputs)), inputs)
                ]
        finally:
            for output, symbol in zip(own, before):
                output._symbol = symbol

    values = custom_vjp([trace.cut(y) for y in outputs], [trace.operand(x) for x in inputs], rule)
    return [
        trace.result(value if is_tracked else prim.detach(value), is_tracked)
        for value, is_tracked in zip(values, takes)
    ]
