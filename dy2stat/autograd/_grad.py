"""`grad` and `backward`: their arguments, and their eager form."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from dy2stat._core.dispatch import sizes
from dy2stat._core.graph.accumulation import edge_to
from dy2stat._core.graph.node import Node
from dy2stat._core.graph.traversal import propagate
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Tensor, tensor_method, wrap
from dy2stat._core.traced import TracedTensor
from dy2stat._ops.arguments import fits
from dy2stat.program import primitives as prim
from dy2stat.program.collector import collector_paused
from dy2stat.program.types import Array, DType, format_shape

Tensors = Tensor | Sequence[Tensor]
Cotangents = Tensor | Sequence[Tensor | None] | None


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Cotangents = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Collection[Tensor] | None = None,
) -> list[Any]:
    """The gradient of the sum of `outputs` with respect to each of `inputs`, as a list.

    `grad_outputs` weights the outputs. With `create_graph` the results can be differentiated
    again. An input that no output depends on is an error, or None with `allow_unused`.
    `no_grad_vars` count as constants. No `.grad` is touched, and the graph stays usable.
    """
    flags = {"create_graph": create_graph, "allow_unused": allow_unused, "only_inputs": only_inputs}
    for name, flag in (flags | {"retain_graph": retain_graph is None or retain_graph}).items():
        _require(isinstance(flag, bool), f"{name} must be True or False, not {flag!r}")
    _require(only_inputs, "only_inputs=False is not supported; use backward() to fill in .grad")
    outputs, inputs = _distinct(outputs, "outputs"), _distinct(inputs, "inputs")
    blocked = [] if no_grad_vars is None else _tensor_list(no_grad_vars, "no_grad_vars")
    with recording(create_graph):
        cotangents = _cotangents(outputs, grad_outputs, "grad_outputs")
        if state.trace is None:
            grads = _eager_grad(outputs, inputs, cotangents, blocked, create_graph)
        elif state.trace.is_single_use and not any(isinstance(y, TracedTensor) for y in outputs):
            # As in `vmap(lambda v: grad(y, x, v))`: the eager graph's rules run on traced tensors.
            found = _eager_grad(outputs, inputs, cotangents, blocked, create_graph=True)
            grads = [each if each is None or create_graph else each.detach() for each in found]
        else:
            from dy2stat.autograd._traced import traced_grad  # eager mode needs no compiler

            grads = traced_grad(
                state.trace, outputs, inputs, cotangents, blocked, create_graph, allow_unused
            )
    for position, each in enumerate(grads):
        if each is None and not allow_unused:
            reason = (
                "has stop_gradient=True; set it to False before computing the outputs"
                if inputs[position].stop_gradient
                else "is not among the tensors that the outputs were computed from"
            )
            raise ValueError(f"grad: input {position} {reason}, or pass allow_unused=True")
    return grads


def backward(tensors: Tensors, grad_tensors: Cotangents = None, retain_graph: bool = False) -> None:
    """Add the gradient of the sum of `tensors` to the `.grad` of every leaf they come from."""
    _require(isinstance(retain_graph, bool), "retain_graph must be True or False")
    roots = _distinct(tensors, "tensors")
    cotangents = _cotangents(roots, grad_tensors, "grad_tensors")
    if state.trace is None:
        propagate(_seeds(roots, cotangents), retain_graph=retain_graph)
    else:
        from dy2stat.autograd._traced import traced_backward

        traced_backward(state.trace, roots, cotangents)


def _backward(self: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add this tensor's gradient to the `.grad` of every leaf it comes from.

    It starts from `grad_tensor`, or from ones, and releases the graph unless `retain_graph`.
    """
    if state.trace is None and grad_tensor is None and retain_graph is False:  # nothing to check
        node = edge_to(self)
        if node is not None and not node.finish_pass():
            propagate([(node, _ones_like(self._data))])
    else:
        backward([self], [grad_tensor], retain_graph)


tensor_method(_backward, "backward")


@collector_paused()
def _eager_grad(
    outputs: list[Tensor],
    inputs: list[Tensor],
    cotangents: list[Tensor | None],
    blocked: list[Tensor],
    create_graph: bool,
) -> list[Tensor | None]:
    nodes = [edge_to(x) for x in inputs]
    found = propagate(
        _seeds(outputs, cotangents),
        targets=set(filter(None, nodes)),
        blocked=set(filter(None, map(edge_to, blocked))),
        retain_graph=True,
        create_graph=create_graph,
    )
    # Each result is a tensor of its own, even where the pass handed one gradient on unchanged.
    grads = [prim.copy(found[node]) if node in found else None for node in nodes]
    for each in grads:
        if each is not None:
            each.stop_gradient = not create_graph
    return grads


def _seeds(roots: list[Tensor], cotangents: list[Tensor | None]) -> list[tuple[Node, Tensor]]:
    return [
        (node, _ones_like(root._data) if given is None else given)
        for root, given in zip(roots, cotangents)
        if (node := edge_to(root))
    ]


def _check_real(dtype: DType) -> None:
    """A seed of ones would give the gradient of the real part, and drop the rest in silence."""
    if dtype.kind == "c":
        raise TypeError(
            f"a {dtype} output has no gradient unless its cotangent is given: "
            "differentiate a real loss, or real() and imag() each on its own"
        )


def _ones_like(array: Array) -> Tensor:
    _check_real(array.dtype)
    return wrap(np.ones(array.shape, array.dtype) if array.ndim else np.asarray(1, array.dtype))


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _tensor_list(given: Any, name: str) -> list[Tensor]:
    tensors = list(given) if isinstance(given, list | tuple | set) else [given]
    for each in tensors:
        if not isinstance(each, Tensor):
            raise AssertionError(f"{name} must be Tensors, not {type(each).__name__}")
    return tensors


def _distinct(given: Any, name: str) -> list[Tensor]:
    tensors = _tensor_list(given, name)
    if not tensors:
        raise AssertionError(f"{name} must not be empty")
    if len({id(tensor._current()) for tensor in tensors}) < len(tensors):
        raise RuntimeError(f"{name} holds one tensor twice; list each only once")
    return tensors


def _cotangents(roots: list[Tensor], given: Any, name: str) -> list[Tensor | None]:
    cotangents = list(given) if isinstance(given, list | tuple) else [given]
    if given is None or not cotangents:
        cotangents = [None] * len(roots)
    if len(cotangents) != len(roots):
        raise AssertionError(f"{name} has {len(cotangents)} entries for {len(roots)} outputs")
    for root, cotangent in zip(roots, cotangents):
        if cotangent is None:
            _check_real(root.dtype)
    return [
        None if each is None else _fitted(each, root, name) for each, root in zip(cotangents, roots)
    ]


def _fitted(cotangent: Any, root: Tensor, name: str) -> Tensor:
    _require(isinstance(cotangent, Tensor), f"{name} must be Tensors or None")
    shapes = [tuple(n if isinstance(n, int) else None for n in sizes(x)) for x in (cotangent, root)]
    if {*shapes} == {(), (1,)}:  # Paddle's scalars once had the shape [1].
        return convert(prim.reshape(cotangent, sizes=shapes[1]), root.dtype)
    _require(
        fits(sizes(cotangent), sizes(root)),
        f"{name} has shape {format_shape(shapes[0])} for an output of {format_shape(shapes[1])}",
    )
    return convert(cotangent, root.dtype)
