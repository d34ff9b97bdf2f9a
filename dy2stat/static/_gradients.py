"""Derivatives as further ops of the program. Both functions are `grad` under other names."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat.autograd import grad


def gradients(
    targets: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Collection[Tensor] | None = None,
) -> list[Any]:
    """The gradient of the sum of `targets` for each of `inputs`, or None if it is unused.

    The results can be differentiated again. The tensors in `no_grad_set` count as constants.
    """
    return grad(
        targets,
        inputs,
        target_gradients,
        create_graph=True,
        allow_unused=True,
        no_grad_vars=no_grad_set,
    )


def append_backward(
    loss: Tensor,
    parameter_list: Iterable[Tensor] | None = None,
    no_grad_set: Collection[Tensor] | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """A (parameter, gradient) pair for each trainable parameter that `loss` depends on."""
    if state.trace is None:
        raise RuntimeError("append_backward needs enable_static(); in eager mode use backward()")
    if parameter_list is None:
        parameter_list = [each.tensor for each in state.trace.inputs if each.tensor is not None]
    skipped = set(no_grad_set or ())
    chosen = [p for p in parameter_list if not p.stop_gradient and p not in skipped]
    grads = gradients(loss, chosen, no_grad_set=skipped) if chosen else []
    return [(parameter, each) for parameter, each in zip(chosen, grads) if each is not None]
