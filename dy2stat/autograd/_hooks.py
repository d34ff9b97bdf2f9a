"""The Tensor methods that watch, change and clear gradients."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.graph.accumulation import AccumulationNode, edge_to
from dy2stat._core.graph.hooks import HookHandle, Hooks
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, tensor_method, wrap
from dy2stat.program import primitives as prim
from dy2stat.program.location import ConversionError
from dy2stat.program.types import DIFFERENTIABLE, Array


def _refuse(what: str) -> NoReturn:
    raise ConversionError(
        f"{what} cannot be part of a static program", hint="do it outside the compiled function"
    )


@tensor_method
def register_hook(self: Tensor, hook: Callable[[Tensor], Any]) -> HookHandle:
    """Call `hook(grad)` with this tensor's summed gradient. A tensor it returns replaces that."""
    if self.stop_gradient or self.dtype.kind not in DIFFERENTIABLE:
        raise RuntimeError("register_hook: this tensor takes no gradient; set stop_gradient=False")
    if state.trace is not None:
        handle: HookHandle = state.trace.register_hook(self, hook)
        return handle
    node = edge_to(self)
    assert node is not None
    node.prepare_for_hook()
    if node.hooks is None:
        node.hooks = Hooks()
    return node.hooks.add(hook)


@tensor_method
def _register_backward_hook(self: Tensor, hook: Callable[[], Any]) -> HookHandle:
    """Call `hook()` in each backward pass, once this leaf's `.grad` has been updated."""
    if state.trace is not None:
        _refuse("registering a backward hook")
    node = edge_to(self)
    if not isinstance(node, AccumulationNode):
        raise ValueError("a backward hook needs a leaf with stop_gradient=False")
    if node.reduce_hooks is None:
        node.reduce_hooks = Hooks()
    return node.reduce_hooks.add(hook)


@tensor_method
def retain_grads(self: Tensor) -> None:
    """Give this intermediate a `.grad`, which each pass overwrites."""
    if self.is_leaf or self.stop_gradient:
        return
    if state.trace is not None:
        register_hook(self, functools.partial(_keep_gradient, self))
        return
    reference = weakref.ref(self)

    def keep(grad: Tensor) -> None:
        if (tensor := reference()) is not None:
            tensor._grad = wrap(grad._data)

    register_hook(self, keep)


def _keep_gradient(tensor: Tensor, grad: Tensor) -> None:
    tensor.grad = grad.detach()


@tensor_method
def clear_gradient(self: Tensor, set_to_zero: bool = True) -> None:
    """Fill `.grad` with zeros, or without `set_to_zero`, make it None."""
    if state.trace is None:
        if self._grad is not None:
            like = self._data
            self._grad = wrap(np.zeros(like.shape, like.dtype)) if set_to_zero else None
    else:
        state.trace.clear_grad(self, lambda: _zeros(self) if set_to_zero else None)


tensor_method(clear_gradient, "clear_grad")


def _zeros(tensor: Tensor) -> Tensor:
    return apply(prim.broadcast, np.zeros((), tensor.dtype), sizes=sizes(tensor))


def dense_grad(tensor: Tensor) -> Any:
    """`tensor.grad`, but zeros where the path that a compiled call takes makes that None."""
    return tensor._grad if state.trace is None else state.trace.dense_grad(tensor)


def if_it_has_grad(tensor: Tensor, act: Callable[[], None]) -> None:
    """Under a trace: act on those paths on which the tensor's `.grad` is not None."""
    state.trace.with_grad(tensor, lambda grad: None if grad is None else act())


@tensor_method
def gradient(self: Tensor) -> Array | None:
    """`.grad` as a numpy array, or None."""
    return None if self.grad is None else self.grad.numpy()
