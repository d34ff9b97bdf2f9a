"""The decorators."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any

from dy2stat._core.state import state
from dy2stat._tracer.policy.marks import CONSTANT, NOT_TO_STATIC
from dy2stat.jit._function import Options, StaticFunction


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = None,
    *,
    full_graph: bool = False,
) -> Any:
    """Compile a function, a method or a layer. It may be used as a decorator, bare or called.

    A layer is converted in place and returned. The code is traced on the first call, and again
    when something that it read has changed. `input_spec` holds an `InputSpec` per argument, whose
    None sizes may change without a new trace. `backend` is "native", "interpreter" or "xla". What
    no static program can express raises `ConversionError` with `full_graph`; without it, it gives a
    `ConversionWarning` and runs eagerly. `build_strategy` is accepted and has no effect.
    """
    options = Options(input_spec, None if backend == "CINN" else backend, full_graph)

    def decorate(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if not callable(target) or isinstance(target, type):
            raise TypeError(f"to_static takes a function or a Layer, not {target!r}")
        if state.trace is not None:
            return target  # It is being converted already, as part of its caller.
        if hasattr(target, "forward") and hasattr(target, "sublayers"):
            target.forward = StaticFunction(target.forward, options)
            return target
        return StaticFunction(target, options)

    return decorate if function is None else decorate(function)


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Leave a function's code as it is when a compiled function calls it.

    Its tensor ops still join the program if they can. If it branches on a tensor, reads one's data
    or calls a library, Python runs all of it on every call, and gradients flow through it.
    """
    if func is None:
        return not_to_static
    inner = getattr(func, "__func__", func)
    if not isinstance(inner, FunctionType):
        raise TypeError(f"not_to_static takes a function or a method, not {func!r}")
    setattr(inner, NOT_TO_STATIC, True)
    return func


def constant(func: Callable[..., Any]) -> Callable[..., Any]:
    """Vouch that a callable has no effect, and that its result depends on its arguments alone.

    A compiled function then calls it once, while compiling, if no argument is a tensor or an opaque
    object. Its result is a constant of the program, which can therefore be saved.
    """
    if not callable(func):
        raise TypeError(f"constant takes a function, not {func!r}")

    @functools.wraps(func, updated=())
    def vouched(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    setattr(vouched, CONSTANT, True)
    return vouched


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """Has no effect: library code needs no mark to be left as it is."""


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every compiled function runs eagerly, as if it had no decorator."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes True or False, not {enable_to_static_bool!r}")
    StaticFunction.enabled = enable_to_static_bool
