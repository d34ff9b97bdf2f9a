"""`grad`, `backward` and hooks under a trace, where they append to the Program."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat._core.graph.accumulation import AccumulationNode
from dy2stat._core.graph.traversal import ancestors
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedTensor, tracked_symbol
from dy2stat._core.tracing import Trace
from dy2stat.program import primitives as prim
from dy2stat.program.gradients import gradients
from dy2stat.program.gradients.dependence import depends_on_every_path
from dy2stat.program.gradients.hidden_paths import check_companions
from dy2stat.program.gradients.reached_inputs import is_reached
from dy2stat.program.gradients.reverse import before_hooks
from dy2stat.program.ir import Value, current_builder
from dy2stat.program.location import ConversionError, user_location
from dy2stat.program.regions import Replay, custom_vjp
from dy2stat.program.types import may_equal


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
    for tensor, value in zip(inputs, _gradients(trace, outputs, inputs, cotangents, blocked)):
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
    if depends_on_every_path(values, target, constants):
        return None
    return is_reached(values, target, constants)


def traced_backward(
    trace: Trace, roots: Sequence[Tensor], cotangents: Sequence[Tensor | None]
) -> None:
    for root in roots:
        trace.stand_in(root)
    visible = current_builder().visible
    leaves = [leaf for leaf in trace.leaves if leaf._symbol.value.block in visible]
    outputs = [_value(trace, root) for root in roots]
    with recording(False):
        for leaf, value in zip(leaves, _gradients(trace, roots, leaves, cotangents, ())):
            if value is None:
                continue
            _check_ends_here(trace, leaf)
            if not leaf.is_leaf:
                continue
            grad: Tensor = TracedTensor(Symbol(prim.detach(value)))
            if leaf.grad is None and not depends_on_every_path(outputs, _target(trace, leaf)):
                raise ConversionError(
                    f"the path taken decides whether backward() gives {leaf.name} a gradient",
                    hint="give it a gradient of zeros before the first call, as clear_grad() "
                    "leaves one, or call backward() outside the compiled function",
                )
            trace.write_grad(leaf, grad if leaf.grad is None else leaf.grad + grad)


def _is_tracked(tensor: Tensor) -> bool:
    return not tensor.stop_gradient and tensor.dtype.kind == "f"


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
) -> list[Value | None]:
    seeds = [(y, given) for y, given in zip(outputs, cotangents) if _is_tracked(y)]
    targets = [_value(trace, x) for x in inputs if _is_tracked(x)]
    if not seeds or not targets:
        return [None] * len(inputs)
    constants = [_value(trace, x) for x in blocked]
    trace.check_query([_value(trace, y) for y, _ in seeds], [*targets, *constants])
    grads = iter(
        gradients(
            [_value(trace, y) for y, _ in seeds],
            targets,
            [None if given is None else trace.operand(given) for _, given in seeds],
            constants,
        )
    )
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
    if node.hooks or node.reduce_hooks:
        raise ConversionError(
            f"this backward() would have to run the hooks of {leaf.name}",
            hint="call backward() outside the compiled function",
        )


def traced_hook(trace: Trace, tensor: Tensor, hook: Callable[[Tensor], Any]) -> None:
    target = trace.stand_in(tensor)
    symbol = target._symbol
    if symbol.is_leaf or trace.outside(target) is not None:
        raise ConversionError(
            "a hook on a leaf or an argument outlives the call, and would be added again each time",
            hint="register it once, outside the compiled function",
        )
    block = current_builder().block
    if symbol.value.block is not block or _is_used(symbol.value):
        raise ConversionError(
            "this hook is registered after its tensor was used, or in another block than made it",
            hint="register it on the line after the one that computes the tensor",
        )

    def rule(_: list[Value], grads: list[Value]) -> list[Value | None]:
        given = TracedTensor(tracked_symbol(grads[0]))
        with trace.deferred("a hook"):
            returned = trace.call(hook, given)
            return [
                gradient_value(trace, given if returned is None else returned, tensor, "a hook")
            ]

    # Hooks run in the order of registration, so each new one goes under those before it.
    earlier = []
    value = symbol.value
    while (op := value.made_by(prim.custom_vjp)) and op.attrs["hook"]:
        earlier.append(op)
        value = op.operands[1]
    trace.check_hook(value)
    block.hooked.append((value, user_location()))
    (value,) = custom_vjp([symbol.value], [value], rule, hook=True)
    for op in reversed(earlier):
        (value,) = Replay().custom_vjp(op, [value, value, *op.operands[2:]])
    trace.store(target, "_symbol", symbol._replace(value=value))


def _is_used(value: Value) -> bool:
    for op in reversed(value.block.ops):
        if op is value.producer:
            break
        if value in op.operands and op.primitive is not prim.detach:
            return True
    return False


def gradient_value(trace: Trace, grad: object, like: Tensor, source: str) -> Value:
    """A gradient that the user's code returned for `like`, checked."""
    if not isinstance(grad, Tensor):
        raise TypeError(f"{source} must return a Tensor or None, not {type(grad).__name__}")
    value = trace.operand(convert(grad, like.dtype))
    if not may_equal(value.shape, _value(trace, like).shape):
        raise ValueError(f"{source} returned shape {grad.shape} for a tensor of {like.shape}")
    return value
