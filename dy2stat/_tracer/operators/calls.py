"""Calls: the user's functions are converted in turn, and library code is guarded or refused."""

import functools
import sys
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

from dy2stat import _ops, autograd
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._tracer.library import NOT_TO_STATIC, Origin, impure, is_users, origin_of
from dy2stat._tracer.merging.values import Choice, dynamic_length_error, is_dynamic, narrowed
from dy2stat._tracer.operators import gradients, lists, numbers, polyfills
from dy2stat._tracer.operators.access import set_plainly
from dy2stat._tracer.operators.branches import dispatch
from dy2stat._tracer.operators.builtin import REPLACEMENTS
from dy2stat._tracer.operators.foreign import (
    call_container_method,
    call_pure,
    with_converted_cells,
)
from dy2stat._tracer.operators.generics import call_generic
from dy2stat._tracer.operators.unconverted import run_unconverted
from dy2stat._tracer.state.attributes import guard_class_attribute, is_ours, lookup
from dy2stat._tracer.state.functions import admit_function
from dy2stat._tracer.state.guards import CONTAINERS
from dy2stat._tracer.state.places import MISSING
from dy2stat._tracer.state.session import Session, current
from dy2stat._transpiler import OPERATORS
from dy2stat._transpiler.convert import conversion_of, instantiate

_BY_IDENTITY = {id(builtin): replacement for builtin, replacement in REPLACEMENTS.items()}


def call(callee: Any) -> Any:
    """What converted code calls in place of `callee`."""
    session = state.trace
    if not isinstance(session, Session):
        return callee
    if replacement := _BY_IDENTITY.get(id(callee)):
        return replacement if callee is super else functools.partial(_decided, replacement)
    kind = type(callee)
    if kind is FunctionType:
        if is_users(callee) or callee.__globals__ is vars(polyfills):
            return _converted(session, callee)
        if hasattr(callee, "registry"):  # Made by `functools.singledispatch`.
            return functools.partial(call_generic, callee)
        if callee.__globals__["__name__"].startswith("dy2stat._tracer"):
            return callee
    if kind is MethodType:
        return functools.partial(call(callee.__func__), callee.__self__)
    if kind is functools.partial:
        return functools.partial(call(callee.func), *callee.args, **callee.keywords)
    if kind is Choice:
        return lambda *args, **kwargs: dispatch(callee, lambda f: call(f)(*args, **kwargs))
    if kind in (BuiltinMethodType, MethodWrapperType) and (unbound := _unbound(callee)):
        return functools.partial(call(unbound), callee.__self__)
    if hasattr(kind, "cache_info") and is_users(getattr(callee, "__wrapped__", len)):
        return functools.partial(_cached, callee)
    if isinstance(callee, type) and (is_users(callee) or origin_of(callee) is Origin.OURS):
        return functools.partial(_construct, callee)
    method = lookup(kind.__mro__, "__call__")
    if isinstance(method, FunctionType) and (is_users(kind) or is_ours(callee)):
        guard_class_attribute(session, kind.__mro__, "__call__")
        return functools.partial(call(method), callee)
    return callee if method is MISSING else functools.partial(_decided, _library(callee))


def _converted(session: Session, function: FunctionType) -> Any:
    if OPERATORS in function.__code__.co_freevars:
        return function
    conversion = None if hasattr(function, NOT_TO_STATIC) else conversion_of(function)
    if conversion is None:
        return functools.partial(run_unconverted, function)
    if function.__globals__ is not vars(polyfills):
        admit_function(session, function)
    return instantiate(conversion.code, function, sys.modules[__package__])


def _unbound(method: Any) -> Any:
    """The class's form of a method that is written in C, if it belongs to an instance."""
    owner = method.__self__
    if owner is None or isinstance(owner, ModuleType | type):
        return None
    for kind in type(owner).__mro__:
        candidate = vars(kind).get(method.__name__)
        if hasattr(candidate, "__objclass__") and candidate.__get__(owner) == method:  # type: ignore[union-attr]
            return candidate
    return None


def _decided(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Code that is not converted cannot take a `Choice`, so we branch on it first."""
    facts = current().facts
    for key, value in [*enumerate(args), *kwargs.items()]:
        for position, part in enumerate(value if type(value) in (list, tuple) else [value]):
            if type(part) is Choice and not _only_stores(function):

                def use(
                    option: Any, key: Any = key, value: Any = value, position: int = position
                ) -> Any:
                    if type(value) is not Choice:
                        option = type(value)([*value[:position], option, *value[position + 1 :]])
                    if isinstance(key, str):
                        return _decided(function, *args, **kwargs | {key: option})
                    return _decided(function, *args[:key], option, *args[key + 1 :], **kwargs)

                known = narrowed(part, facts)
                return dispatch(part, use) if known is part else use(known)
    return function(*args, **kwargs)


def _only_stores(function: Any) -> bool:
    return getattr(function, "func", None) is call_container_method


def _cached(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `lru_cache` remembers outlives the trace, so it is computed for real."""
    session = current()
    if any(isinstance(value, Tensor) for value in [*args, *kwargs.values()]):
        return session.call(function.__wrapped__, *args, **kwargs)
    state.trace = None
    try:
        result = function(*args, **kwargs)
    finally:
        state.trace = session
    session.guards.admit(session.guards.script.constant(result), f"{function.__name__}()", result)
    session.guards.open(result)
    return result


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    session = current()
    if kind is Tensor:
        return _new_tensor(*args, **kwargs)
    create = lookup(type(kind).__mro__, "__call__")
    if isinstance(create, FunctionType):
        return call(create)(kind, *args, **kwargs)
    if kind.__new__ is object.__new__:
        instance = object.__new__(kind)
    else:
        instance = call(kind.__new__)(kind, *args, **kwargs)
    if isinstance(instance, kind):
        guard_class_attribute(session, kind.__mro__, "__init__")
        if kind.__init__ is not object.__init__ or kind.__new__ is object.__new__:
            call(kind.__init__)(instance, *args, **kwargs)
        session.meet(instance)
    return instance


def _new_tensor(value: Any, stop_gradient: bool = True, name: str = "") -> Tensor:
    return _ops.to_tensor(value, stop_gradient=stop_gradient)


def _library(callee: Any) -> Callable[..., Any]:
    origin, name = origin_of(callee), getattr(callee, "__name__", "")
    if origin is Origin.IMPURE:
        raise impure(callee)
    if name in ("__setattr__", "__delattr__"):
        return functools.partial(set_plainly, callee)
    if origin is Origin.OURS:
        return functools.partial(_ours, callee)
    if issubclass(getattr(callee, "__objclass__", object), CONTAINERS):
        return functools.partial(call_container_method, callee)
    return functools.partial(call_pure, with_converted_cells(callee))


def _ours(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = getattr(function, "__name__", "")
    if function is getattr(Tensor, "item", None) and len(args) == 1:
        return numbers.item(*args)
    if any(map(is_dynamic, [*args, *kwargs.values()])) and not (args and is_ours(args[0])):
        if name in ("stack", "concat"):
            return getattr(lists, name)(*args, **kwargs)
        if name == "to_tensor":
            return function(lists.as_data(args[0]), *args[1:], **kwargs)
        raise dynamic_length_error()
    if function is autograd.grad:
        return gradients.grad(*args, **kwargs)
    if args and is_ours(args[0]):
        return function(*args, **kwargs)
    return function(*map(_callback, args), **{k: _callback(v) for k, v in kwargs.items()})


def _callback(value: Any) -> Any:
    """A function for library code to call back. Those that it keeps go through `Tracer.call`."""
    return call(value) if type(value) is FunctionType and is_users(value) else value
