"""Calls: the user's functions are converted in turn, and the policy decides about all others."""

import functools
import sys
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from dy2stat import _ops, autograd
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.merging.values import (
    Choice,
    dynamic_length_error,
    is_dynamic,
    is_traced,
    narrowed,
)
from dy2stat._tracer.operators import dataclass_methods, gradients, lists, opaque, polyfills
from dy2stat._tracer.operators.access import set_plainly
from dy2stat._tracer.operators.branches import dispatch
from dy2stat._tracer.operators.builtin import REPLACEMENTS
from dy2stat._tracer.operators.folding import call_constant, call_container_method, fold
from dy2stat._tracer.operators.generics import call_generic
from dy2stat._tracer.operators.unconverted import run_unconverted
from dy2stat._tracer.policy import Author, Kind, author_of, classify, is_users
from dy2stat._tracer.policy.authors import module_of
from dy2stat._tracer.policy.marks import CONSTANT, NOT_TO_STATIC
from dy2stat._tracer.state.attributes import guard_class_attribute, is_ours, lookup
from dy2stat._tracer.state.functions import admit_function
from dy2stat._tracer.state.guards import CONTAINERS
from dy2stat._tracer.state.places import MISSING
from dy2stat._tracer.state.session import Session, current
from dy2stat._transpiler import OPERATORS
from dy2stat._transpiler.convert import conversion_of, instantiate
from dy2stat.program.location import ConversionError

_BY_IDENTITY = {id(builtin): replacement for builtin, replacement in REPLACEMENTS.items()}
_SEE_THEIR_CALLER = (breakpoint, eval, exec, globals, locals)
_TENSOR_FUNCTIONS = (
    "dy2stat._core",
    "dy2stat._ops",
    "dy2stat.distribution",
    "dy2stat.linalg",
    "dy2stat.nn.functional",
)


def perform(callee: Any) -> Any:
    """`call`, for a statement that makes no use of the result."""
    return call(callee, is_discarded=True)


def call(callee: Any, is_discarded: bool = False) -> Any:
    """What converted code calls in place of `callee`."""
    session = state.trace or state.rerun
    if not isinstance(session, Session) or not session.converts():
        return callee
    if replacement := _BY_IDENTITY.get(id(callee)):
        return replacement if callee is super else functools.partial(_decided, replacement)
    kind = type(callee)
    if kind is FunctionType and (found := _function(session, callee)):
        return found
    if kind is opaque.OpaqueMethod:
        return functools.partial(callee.invoke, is_discarded)
    if kind is MethodType and (is_users(callee.__func__) or not session.is_opaque(callee.__self__)):
        return functools.partial(call(callee.__func__, is_discarded), callee.__self__)
    if kind is functools.partial:
        return functools.partial(call(callee.func, is_discarded), *callee.args, **callee.keywords)
    if kind is Choice:
        return lambda *args, **kwargs: dispatch(callee, lambda f: call(f)(*args, **kwargs))
    owner = callee.__self__ if kind in (BuiltinMethodType, MethodWrapperType) else None
    if session.is_opaque(callee) or session.is_opaque(owner):
        return _opaque(callee, is_discarded)
    if kind in (BuiltinMethodType, MethodWrapperType) and (unbound := _unbound(callee)):
        return functools.partial(call(unbound, is_discarded), callee.__self__)
    if isinstance(callee, type) and classify(callee) is not Kind.PLAIN:
        return functools.partial(_construct, callee)
    method = lookup(kind.__mro__, "__call__")
    if isinstance(method, FunctionType) and (is_users(kind) or is_ours(callee)):
        guard_class_attribute(session, kind.__mro__, "__call__")
        return functools.partial(call(method), callee)
    return callee if method is MISSING else functools.partial(_decided, _library(callee))


def _function(session: Session, function: FunctionType) -> Any:
    """How a Python function is called, unless its kind alone decides that."""
    author = author_of(function)
    if hasattr(function, CONSTANT):
        return functools.partial(call_constant, function)
    if author is Author.USER or function.__globals__ is vars(polyfills):
        return _converted(session, function)
    if hasattr(function, "registry"):  # Made by `functools.singledispatch`.
        return functools.partial(call_generic, function)
    if author is Author.PACKAGE:
        return functools.partial(_of_package, function)
    return function if module_of(function).startswith("dy2stat._tracer") else None


def _converted(session: Session, function: FunctionType) -> Any:
    if OPERATORS in function.__code__.co_freevars:
        return function
    conversion = None if hasattr(function, NOT_TO_STATIC) else conversion_of(function)
    if conversion is None:
        return functools.partial(run_unconverted, function)
    if function.__globals__ is not vars(polyfills):
        admit_function(session, function)
    return instantiate(conversion.code, function, sys.modules[__package__])


def _of_package(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """An installed package may be generic over tensors, as one for nested containers is."""
    session, whole = current(), Request.of(function, args, kwargs)
    return session.traced_if_possible(
        function.__code__, lambda: _converted(session, function)(*args, **kwargs), whole
    )


def _opaque(callee: Any, is_discarded: bool) -> Any:
    if any(callee is each for each in _SEE_THEIR_CALLER):
        if state.trace is None:
            return callee
        raise ConversionError(
            f"{callee.__name__}() works on the variables of its caller, which a program has not",
            hint="name the variables that you need",
        )
    is_memoised = hasattr(type(callee), "cache_info")

    def run(*args: Any, **kwargs: Any) -> Any:
        session = current()
        if is_memoised and any(map(is_traced, [*args, *kwargs.values()])):
            session.guards.fix_key(callee)  # Tensors are keys by identity, which no trace keeps.
            return session.call(callee.__wrapped__, *args, **kwargs)
        options = {"is_discarded": is_discarded, "is_read": is_memoised}
        return opaque.call_python(callee, args, kwargs, **options)

    return run


def _unbound(method: Any) -> Any:
    """The class's form of a method that is written in C, if it belongs to an instance."""
    owner = method.__self__
    if owner is None or isinstance(owner, ModuleType | type):
        return None
    for kind in type(owner).__mro__:
        candidate: Any = vars(kind).get(method.__name__)
        if hasattr(candidate, "__objclass__") and candidate.__get__(owner) == method:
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
        if dataclass_methods.has_generated_init(kind):
            dataclass_methods.initialise(instance, *args, **kwargs)
        elif kind.__init__ is not object.__init__ or kind.__new__ is object.__new__:
            call(kind.__init__)(instance, *args, **kwargs)
        session.meet(instance)
    return instance


def _new_tensor(value: Any, stop_gradient: bool = True, name: str = "") -> Tensor:
    tensor: Tensor = _ours(_ops.to_tensor, value, stop_gradient=stop_gradient)
    return tensor


def _library(callee: Any) -> Callable[..., Any]:
    if getattr(callee, "__name__", "") in ("__setattr__", "__delattr__"):
        return functools.partial(set_plainly, callee)
    if classify(callee) is Kind.OURS:
        return functools.partial(_ours, callee)
    if issubclass(getattr(callee, "__objclass__", object), CONTAINERS):
        return functools.partial(call_container_method, callee)
    return functools.partial(fold, callee)


def _ours(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = getattr(function, "__name__", "")
    if function is _ops.from_dlpack and opaque.holds_opaque([*args, *kwargs.values()]):
        return opaque.call_python(function, args, kwargs)
    if _takes_tensors(function, args):
        if name == "to_tensor" and args:
            args = _as_data(args[0], args[1] if args[1:] else kwargs.get("dtype")), *args[1:]
        args = tuple(map(opaque.as_tensors, args))
        kwargs = {key: opaque.as_tensors(value) for key, value in kwargs.items()}
    if any(map(is_dynamic, [*args, *kwargs.values()])) and not (args and is_ours(args[0])):
        if name in lists.JOINS:
            return lists.JOINS[name](*args, **kwargs)
        if name == "to_tensor":
            return function(lists.as_data(args[0]), *args[1:], **kwargs)
        raise dynamic_length_error()
    if function is autograd.grad and state.trace is not None:
        return gradients.grad(*args, **kwargs)
    if args and is_ours(args[0]):
        return function(*args, **kwargs)
    return function(*map(_callback, args), **{k: _callback(v) for k, v in kwargs.items()})


def _takes_tensors(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether an array is as good as a tensor to it, as it may not be to the user's own layer."""
    is_leaf_layer = getattr(function, "__name__", "") == "forward" and is_ours(args[0])
    return module_of(function).startswith(_TENSOR_FUNCTIONS) or (
        is_leaf_layer and not args[0]._sub_layers
    )


def _as_data(data: Any, dtype: Any) -> Any:
    """Python makes the tensor of any opaque data that is more than an array."""
    if opaque.kind_of(data) is np.ndarray or not opaque.holds_opaque(data):
        return data
    return opaque.call_python(_ops.to_tensor, [data, dtype], is_read=True)


def _callback(value: Any) -> Any:
    """A function for library code to call back. Those that it keeps go through `Tracer.call`."""
    return call(value) if type(value) is FunctionType and is_users(value) else value
