"""Branches and loops on tensors, for static, eager and compiled code, and a dense layer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2stat._core.state import call_user, state
from dy2stat._core.tensor import Tensor
from dy2stat._ops import add_n, flatten
from dy2stat._tracer.operators import polyfills
from dy2stat.nn import functional
from dy2stat.nn._parameter import AttrLike, create_parameter
from dy2stat.static._control import append_cond, append_while
from dy2stat.static._program import in_dynamic_mode

__all__ = ["cond", "fc", "while_loop"]


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    name: str | None = None,
) -> Any:
    """`true_fn()` if the one element of `pred` holds, else `false_fn()`. Only that one is run.

    In static mode both must return the same nest of tensors, alike in dtype and rank.
    """
    branches = true_fn or _nothing, false_fn or _nothing
    if state.trace is None or in_dynamic_mode():
        return call_user(polyfills.cond, pred, *branches)
    return append_cond(state.trace, pred, *branches)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`, and then the list of them.

    It is differentiable to any order, for any number of trips.
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise TypeError("while_loop: loop_vars must be a list or tuple that is not empty")
    if state.trace is None or in_dynamic_mode():
        return list(call_user(polyfills.while_loop, cond, body, list(loop_vars)))
    return append_while(state.trace, cond, body, list(loop_vars))


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: AttrLike | list[AttrLike] = None,
    bias_attr: AttrLike = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """A dense layer with new parameters, on all axes but the first `num_flatten_dims`.

    Several inputs get a weight each, and are summed. `activation` names one of `nn.functional`.
    """
    if activation is not None and activation not in functional.__all__:
        raise ValueError(f"fc: nn.functional has no activation {activation!r}")
    inputs = [x] if isinstance(x, Tensor) else x
    attrs = weight_attr if isinstance(weight_attr, list) else [weight_attr] * len(inputs)
    if len(attrs) != len(inputs):
        raise ValueError(f"fc: weight_attr has {len(attrs)} entries for {len(inputs)} inputs")
    terms = []
    for each, attr in zip(inputs, attrs):
        features = each.shape[num_flatten_dims:]
        if not features or -1 in features:
            raise ValueError(
                f"fc: shape {each.shape} needs known sizes from axis {num_flatten_dims} on"
            )
        weight = create_parameter([math.prod(features), size], each.dtype, attr=attr)
        terms.append(flatten(each, num_flatten_dims) @ weight)
    out: Tensor = add_n(terms)
    if bias_attr is not False:
        out = out + create_parameter([size], out.dtype, attr=bias_attr, is_bias=True)
    return out if activation is None else getattr(functional, activation)(out)


def _nothing() -> None:
    return None
