"""`grad`, `backward` and hooks under a trace, where they append to the Program."""

from collections.abc import Sequence

from dy2stat._core.graph.accumulation import AccumulationNode
from dy2stat._core.graph.traversal import ancestors
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedTensor
from dy2stat._core.tracing import Trace
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.gradients.companions import link_companions
from dy2stat.program.gradients.dependence import reached_on_every_path
from dy2stat.program.gradients.hidden_paths import check_companions
from dy2stat.program.gradients.reached_inputs import are_reached
from dy2stat.program.gradients.reverse import before_hooks
from dy2stat.program.ir import Value, current_builder
from dy2stat.program.location import ConversionError
from dy2stat.program.regions import zeros_like
from dy2stat.program.types import DIFFERENTIABLE, may_equal


def traced_grad(
    trace: Trace,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangents: Sequence[Tensor | None],
    blocked: Sequence[Tensor],
    create_graph: bool,
    allow_unused: bool,
) -> list[Tensor | None]:
    grads: list[Tensor | None] = []
    for tensor, value in zip(
        inputs, _gradients(trace, outputs, inputs, cotangents, blocked, False)
    ):
        if value is None:
            _check_unreached(trace, tensor)
            target = _target(trace, tensor)
            if not allow_unused and _is_tracked(tensor) and target not in trace.program.inputs:
                check_companions([_value(trace, y) for y in outputs], target)
            grads.append(None)
        elif create_graph:
            grads.append(trace.result(prim.copy(value), recorded=True))
        else:
            grads.append(TracedTensor(Symbol(prim.detach(value))))
    return grads


def reached_on_this_path(
    trace: Trace, outputs: Sequence[Tensor], input: Tensor, blocked: Sequence[Tensor]
) -> Value | None:
    """Whether the outputs depend on the input, as a bool scalar. None if they always do."""
    values = [_value(trace, y) for y in outputs if _is_tracked(y)]
    target = _target(trace, input)
    constants = [_value(trace, x) for x in blocked]
    if reached_on_every_path(values, [target], constants):
        return None
    return are_reached(values, [target], constants)[0]


def traced_backward(
    trace: Trace, roots: Sequence[Tensor], cotangents: Sequence[Tensor | None]
) -> None:
    for root in roots:
        trace.stand_in(root)
    visible = current_builder().visible
    leaves = [leaf for leaf in trace.leaves if leaf._symbol.value.block in visible]
    outputs = [_value(trace, root) for root in roots]
    with recording(False):
        values = _gradients(trace, roots, leaves, cotangents, (), on_leaves=True)
        grads = {leaf: value for leaf, value in zip(leaves, values) if value is not None}
        for leaf in grads:
            _check_ends_here(trace, leaf)
        # A leaf without a gradient keeps None if the path taken does not reach it.
        targets = {leaf: _target(trace, leaf) for leaf in grads if leaf.is_leaf}
        certain = reached_on_every_path(outputs, list(targets.values()))
        unsure = [
            leaf
            for leaf, target in targets.items()
            if target not in certain and not isinstance(leaf.grad, Tensor)
        ]
        reached = dict(zip(unsure, are_reached(outputs, [targets[leaf] for leaf in unsure])))
        for leaf in targets:
            grad = TracedTensor(Symbol(prim.detach(grads[leaf])))
            trace.add_to_grad(leaf, grad, reached.get(leaf))


def _is_tracked(tensor: Tensor) -> bool:
    return not tensor.stop_gradient and tensor.dtype.kind in DIFFERENTIABLE


def _value(trace: Trace, tensor: Tensor) -> Value:
    return trace.stand_in(tensor)._symbol.value


def _target(trace: Trace, tensor: Tensor) -> Value:
    return before_hooks(_value(trace, tensor))


def _gradients(
    trace: Trace,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangents: Sequence[Tensor | None],
    blocked: Sequence[Tensor],
    on_leaves: bool,
) -> list[Value | None]:
    seeds = [(y, given) for y, given in zip(outputs, cotangents) if _is_tracked(y)]
    targets = [_value(trace, x) for x in inputs if _is_tracked(x)]
    if not seeds or not targets:
        return [None] * len(inputs)
    constants = [_value(trace, x) for x in blocked]
    trace.check_query([_value(trace, y) for y, _ in seeds], [*targets, *constants])
    values = [_value(trace, y) for y, _ in seeds]
    for target in targets:
        values = link_companions(values, before_hooks(target))
    weights = [None if given is None else trace.operand(given) for _, given in seeds]
    found = gradients(values, targets, weights, constants, trace.hook_runners(on_leaves))
    if any(grad is None for grad in found) and not on_leaves and trace.may_lack_history(values):
        # In place, since this list is also the query's record of its results.
        found[:] = [grad or prim.copy(zeros_like(x)) for grad, x in zip(found, targets)]
    grads = iter(found)
    return [next(grads) if _is_tracked(x) else None for x in inputs]


def _check_unreached(trace: Trace, tensor: Tensor) -> None:
    """The program shows no path from this tensor, but the graph outside may hold one."""
    outside = trace.outside(trace.stand_in(tensor))
    if outside is None or outside._node is None:
        return
    others = [
        x.tensor._node for x in trace.inputs if x.tensor is not None and x.tensor is not outside
    ]
    if outside._node in ancestors(filter(None, others), outside._node.serial):
        raise ConversionError(
            "this grad() goes back through ops that ran before the compiled function was called",
            hint="compute its outputs inside the compiled function",
        )


def _check_ends_here(trace: Trace, leaf: TracedTensor) -> None:
    outside = trace.outside(leaf)
    node = None if outside is None else outside._node
    if node is None:
        return
    if not isinstance(node, AccumulationNode):
        raise ConversionError(
            "this backward() goes on through ops that ran before the compiled function was called",
            hint="detach() that tensor, or call backward() outside the compiled function",
        )
    if node.reduce_hooks or (node.hooks and trace.is_static_mode):
        raise ConversionError(
            f"this backward() would have to run the hooks of {leaf.name}",
            hint="call backward() outside the compiled function",
        )


def gradient_value(trace: Trace, grad: object, like: Tensor, source: str) -> Value:
    """A gradient that the user's code returned for `like`, checked."""
    if not isinstance(grad, Tensor):
        raise TypeError(f"{source} must return a Tensor or None, not {type(grad).__name__}")
    value = trace.operand(convert(grad, like.dtype))
    if not may_equal(value.shape, _value(trace, like).shape):
        raise ValueError(f"{source} returned shape {grad.shape} for a tensor of {like.shape}")
    return value
