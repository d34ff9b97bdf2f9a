"""Branches and loops on tensors. They work in static mode, in eager mode and when compiled."""

from collections.abc import Callable, Sequence
from typing import Any

from dy2stat._core.state import call_user, state
from dy2stat._tracer.operators import polyfills
from dy2stat.static._control import append_cond, append_while
from dy2stat.static._program import in_dynamic_mode

__all__ = ["cond", "while_loop"]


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


def _nothing() -> None:
    return None
