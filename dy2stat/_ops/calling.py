"""The calling conventions that all public functions share, so that none spells them out."""

import functools
from collections.abc import Callable
from typing import Any, cast

from dy2stat._core.tensor import Function, Tensor, tensor_method
from dy2stat._ops.arguments import is_integer
from dy2stat._ops.storage import store
from dy2stat.device import check_cpu

# A keyword that a function lacks means the first of these that it has.
_ALIASES = {
    "input": ("x", "arr"),
    "tensors": ("x", "input"),
    "x": ("input",),
    "other": ("y",),
    "exponent": ("y",),
    "mat2": ("y",),
    "vec2": ("y",),
    "A": ("x",),
    "B": ("y",),
    "ord": ("p",),
    "dim": ("axis", "axes"),
    "dims": ("axis", "axes", "perm", "repeat_times"),
    "axis": ("dim",),
    "ddof": ("correction",),
    "keepdims": ("keepdim",),
    "size": ("shape",),
    "source": ("value",),
    "src": ("values",),
    "steps": ("num",),
    "end": ("stop",),
    "start_dim": ("start_axis",),
    "end_dim": ("stop_axis",),
    "dim0": ("perm",),
    "dim1": ("axis",),
    "n": ("num_rows",),
    "m": ("num_columns",),
}
# PyTorch's functions of these names return something else, so its keyword would mislead.
_WITHOUT_DIM = frozenset({"max", "min", "sort", "split", "median", "unique"})


def public(function: Function) -> Function:
    """Also accept `name`, `out`, `device`, `requires_grad`, and keywords by PyTorch's names."""
    parameters = frozenset(_parameters(function))

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs or parameters.issuperset(kwargs):
            return function(*args, **kwargs)
        return _call_with_extras(function, parameters, args, kwargs)

    return cast(Function, _call)


def method(function: Function) -> Function:
    """A public function that is also a method of its first argument."""
    return tensor_method(public(function))


def spread_sizes(position: int) -> Callable[[Function], Function]:
    """Let the list of sizes at this position be written as separate arguments too."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def _call(*args: Any, **kwargs: Any) -> Any:
            if len(args) > position + 1 and is_integer(args[position + 1]):
                args = (*args[:position], args[position:])
            return function(*args, **kwargs)

        return cast(Function, _call)

    return decorate


def _parameters(function: Callable[..., object]) -> tuple[str, ...]:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = function.__code__
    return tuple(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _call_with_extras(
    function: Callable[..., Any],
    parameters: frozenset[str],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if "dim" in kwargs and function.__name__ in _WITHOUT_DIM:
        raise TypeError(f"{function.__name__} differs from PyTorch's, and takes axis=, not dim=")
    kwargs.pop("name", None)
    kwargs.pop("pin_memory", None)
    check_cpu(kwargs.pop("device", None))
    out = kwargs.pop("out", None)
    requires_grad = "requires_grad" not in parameters and kwargs.pop("requires_grad", False)
    for alias in kwargs.keys() - parameters:
        meant = next((name for name in _ALIASES.get(alias, ()) if name in parameters), alias)
        if meant not in kwargs:
            kwargs[meant] = kwargs.pop(alias)
    result = function(*args, **kwargs)
    if requires_grad:
        result.stop_gradient = False
    if out is None:
        return result
    return store(out, result) if isinstance(out, Tensor) else tuple(map(store, out, result))
