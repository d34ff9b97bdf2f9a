"""Who wrote a function, a class or a module."""

import enum
import functools
import sys
import sysconfig
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dy2stat._tracer.policy.marks import REPLACES

_COMPILER = ("dy2stat._core.program_call", "dy2stat._tracer", "dy2stat.program")
_STATELESS = ("abc", "collections.abc", "contextlib", "typing")


class Author(enum.Enum):
    USER = enum.auto()
    """Also an installed package that builds on dy2stat, as DeepXDE does."""
    OURS = enum.auto()
    PACKAGE = enum.auto()
    """Any other installed package. Its Python functions may be handed tensors."""
    PLATFORM = enum.auto()
    """The standard library, numpy, scipy, and all code that is written in C."""


def author_of(code: Any) -> Author:
    """The author of a module, a function, a class, or the class of any other object."""
    if isinstance(code, ModuleType):
        return _author_of_module(_home(code))
    author = _author_of_module(module_of(code))
    is_python = isinstance(code, FunctionType | type)
    return author if is_python or author is Author.OURS else Author.PLATFORM


def is_users(code: Any) -> bool:
    return author_of(code) is Author.USER


def is_users_method(method: Any) -> bool:
    return is_users(unobserved(method))


def unobserved(member: Any) -> Any:
    """What a class holds in place of this member when no trace is running."""
    while type(member) is FunctionType and REPLACES in vars(member):
        member = vars(member)[REPLACES]
    return member


def is_internal(kind: type) -> bool:
    """Whether a class of ours is part of the compiler, not of the user's model."""
    return kind.__module__.startswith(_COMPILER) or hasattr(kind, "_stands_for_wrapped")


def authors_of_class(kind: type) -> set[Author]:
    """The authors of a class and of its bases, leaving out the bases that hold no state."""
    return {author_of(base) for base in kind.__mro__[:-1] if base.__module__ not in _STATELESS}


@functools.cache
def _author_of_module(name: str) -> Author:
    root = name.partition(".")[0]
    if root == "dy2stat":
        return Author.OURS
    path = getattr(sys.modules.get(root), "__file__", None) or ""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)
    # A user's own `code.py` has a standard module's name, but not its folder.
    is_standard = not path or path.startswith((sysconfig.get_path("stdlib"), sys.base_prefix))
    if root in ("numpy", "scipy") or (root in sys.stdlib_module_names and is_standard):
        return Author.PLATFORM
    is_library = is_installed and root != "__main__" and not _builds_on_us(root)
    return Author.PACKAGE if is_library else Author.USER


def _builds_on_us(package: str) -> bool:
    """Whether one of a package's modules has imported something of dy2stat's."""
    return any(
        _home(member).partition(".")[0] == "dy2stat"
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
        for member in list(getattr(module, "__dict__", {}).values())
    )


def _home(member: Any) -> str:
    if issubclass(type(member), ModuleType):
        maker = type(member).__module__  # Ours makes the modules that stand for Paddle's.
        return maker if maker.startswith("dy2stat.") else str(member.__name__)
    return str(member.__module__) if issubclass(type(member), FunctionType | type) else ""


def module_of(code: Any) -> str:
    """The module that defines a callable."""
    kind = type(code)
    if kind is FunctionType:
        # Not `__module__`, which `functools.wraps` copies from the wrapped function.
        name = code.__globals__.get("__name__") or ""
        return "collections" if name.startswith("namedtuple_") else name
    if kind is MethodType:
        return module_of(code.__func__)
    if issubclass(kind, type) or kind is type(np.sum):
        return str(code.__module__)
    if kind.__name__ == "cython_function_or_method":
        return code.__module__ or ""
    if kind is BuiltinFunctionType and not isinstance(code.__self__, ModuleType | None):
        return defining_class(code).__module__
    if kind is BuiltinFunctionType:
        return code.__module__ or "builtins"
    return (code.__objclass__ if "__objclass__" in vars(kind) else kind).__module__


def defining_class(method: BuiltinFunctionType) -> type:
    """The class from which a bound method that is written in C comes."""
    owner = method.__self__
    kind = owner if isinstance(owner, type) else type(owner)
    return next((base for base in kind.__mro__ if method.__name__ in vars(base)), kind)


def name_of(callee: Any) -> str:
    """What messages call a callable: "time.time", "numpy.Generator.normal", "Net.forward"."""
    is_named = isinstance(callee, FunctionType | BuiltinFunctionType | MethodType | type)
    name = getattr(callee, "__qualname__" if is_named else "__name__", type(callee).__name__)
    package = module_of(callee).partition(".")[0].lstrip("_")
    if package in ("builtins", "") or _author_of_module(package) is Author.USER:
        return name.rpartition("<locals>.")[2]
    return name if isinstance(callee, np.ufunc) else f"{package}.{name}"
