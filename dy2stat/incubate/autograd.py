"""Products of a function's Jacobian with a vector. Both can be differentiated again."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat._core.state import call_user, recording
from dy2stat._core.tensor import Tensor
from dy2stat._ops.creation import clone, zeros_like
from dy2stat.autograd._grad import Tensors, grad
from dy2stat.autograd._jacobian import or_zeros

__all__ = ["jvp", "vjp"]


def vjp(func: Callable[..., Any], xs: Tensors, v: Tensors | None = None) -> tuple[Any, Any]:
    """`func(*xs)`, and `v` times its Jacobian. `v` is like the result, and by default ones."""
    with recording(True):
        inputs, ys = _evaluated(func, xs)
        return ys, _like(xs, _pulled_back(_listed(ys), inputs, v))


def jvp(func: Callable[..., Any], xs: Tensors, v: Tensors | None = None) -> tuple[Any, Any]:
    """`func(*xs)`, and its Jacobian times `v`. `v` is like `xs`, and by default ones."""
    with recording(True):
        inputs, ys = _evaluated(func, xs)
        # The gradient is linear in its seed, and differentiating it by that transposes it.
        seeds = [zeros_like(y).requires_grad_() for y in _listed(ys)]
        return ys, _like(ys, _pulled_back(_pulled_back(_listed(ys), inputs, seeds), seeds, v))


def _listed(tensors: Any) -> list[Tensor]:
    items = list(tensors) if isinstance(tensors, Sequence) else [tensors]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(f"expected a Tensor or a sequence of them, not {type(item).__name__}")
    return items


def _like(given: Any, tensors: list[Tensor]) -> Any:
    return tuple(tensors) if isinstance(given, Sequence) else tensors[0]


def _evaluated(func: Callable[..., Any], xs: Tensors) -> tuple[list[Tensor], Any]:
    # Copies, so that each argument's derivative is its own even if they depend on each other.
    inputs = [clone(x).requires_grad_() for x in _listed(xs)]
    return inputs, call_user(func, *inputs)


def _pulled_back(ys: list[Tensor], xs: list[Tensor], seeds: Tensors | None) -> list[Tensor]:
    grads = grad([clone(y) for y in ys], xs, seeds, create_graph=True, allow_unused=True)
    return [or_zeros(each, x) for each, x in zip(grads, xs)]
