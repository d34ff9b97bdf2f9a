"""The one function that classifies every value that a trace meets."""

import enum
import functools
import inspect
import weakref
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.policy.allowed import is_allowed
from dy2stat._tracer.policy.authors import Author, author_of, module_of

BY_VALUE = (int, float, complex, str, bytes, range, slice, frozenset, np.generic, np.dtype)

# Our own code that deals with files, data sets, the eager graph or the whole process.
_OURS_OPAQUE = (
    "dy2stat._checkpoint.",
    "dy2stat._core.graph.hooks.",
    "dy2stat._tracer.callbacks.objects.",
    "dy2stat._tracer.merging.live.",
    "dy2stat._core.dtypes.set_default_dtype",
    "dy2stat.distributed._collectives.barrier",
    "dy2stat.executor.",
    "dy2stat.io.",
    "dy2stat.jit._load.load",
    "dy2stat.jit._save.",
    "dy2stat.onnx.",
)


class Kind(enum.Enum):
    TENSOR = enum.auto()
    """An input or a value of the program."""
    PLAIN = enum.auto()
    """Data that is compared by value, or library code on the allow-list."""
    STRUCTURE = enum.auto()
    """A container, a module, or an object or a function of the user's: read through guards."""
    OURS = enum.auto()
    """dy2stat's own code and objects, which are traced as they are."""
    OPAQUE = enum.auto()
    """All else. Every use of it, be it only an operator, runs on every call."""


def classify(value: Any) -> Kind:
    kind = type(value)
    if issubclass(kind, Tensor):
        return Kind.TENSOR
    if value is None or kind is np.ndarray or issubclass(kind, (*BY_VALUE, enum.Enum)):
        return Kind.PLAIN
    if issubclass(kind, ModuleType):
        return Kind.STRUCTURE
    if kind in (MethodType, BuiltinMethodType, MethodWrapperType):
        if classify(value.__self__) is Kind.OPAQUE:
            return Kind.OPAQUE
        return classify(value.__func__) if kind is MethodType else _of_code(value)
    return _of_code(value) if _is_code(kind) else _of_instances(kind)


def _is_code(kind: type) -> bool:
    return (
        issubclass(kind, type)
        or kind in (FunctionType, np.ufunc, type(np.sum))
        or ("__objclass__" in vars(kind) and "__call__" in vars(kind))
        or kind.__name__ == "cython_function_or_method"
    )


def _of_code(code: Any) -> Kind:
    author = author_of(code)
    if author is Author.USER:
        return Kind.STRUCTURE
    if author is Author.OURS:
        is_opaque = f"{module_of(code)}.{code.__qualname__}".startswith(_OURS_OPAQUE)
        return Kind.OPAQUE if is_opaque else Kind.OURS
    # A listed wrapper, such as `contextmanager`'s, does not vouch for what it wraps.
    wrapped = inspect.unwrap(code) if type(code) is FunctionType else code
    is_sound = wrapped is code or classify(wrapped) is not Kind.OPAQUE or is_allowed(wrapped)
    return Kind.PLAIN if is_allowed(code) and is_sound else Kind.OPAQUE


_MEMOISED = type(functools.cache(len))  # It is `functools`', but what it remembers is hidden.
_instances: weakref.WeakKeyDictionary[type, tuple[int, Kind]] = weakref.WeakKeyDictionary()


def _of_instances(kind: type) -> Kind:
    """An instance is opaque if any of its classes is, unless it is also one of our layers."""
    bases, found = _instances.get(kind, (0, Kind.OPAQUE))
    if bases != id(kind.__mro__):
        kinds = {_of_code(base) for base in kind.__mro__}
        found = next((each for each in (Kind.OURS, Kind.OPAQUE) if each in kinds), Kind.STRUCTURE)
        if _of_code(kind) is Kind.OPAQUE or kind is _MEMOISED:
            found = Kind.OPAQUE
        _instances[kind] = id(kind.__mro__), found
    return found
