"""Tells the user's code, which is converted, from library code, which is trusted or refused."""

import enum
import functools
import sys
import sysconfig
import types
from typing import Any

import numpy as np

from dy2stat.program.location import ConversionError

NOT_TO_STATIC = "_dy2stat_not_to_static"
"""The attribute that marks a function to be traced as it is."""

CONVERTING = "_dy2stat_converting"
"""The attribute of a method of ours that, during a trace, converts the user's that it replaces."""

_PURE_MODULES = frozenset(
    """abc ast bisect builtins cmath collections contextlib copy copyreg dataclasses enum fractions
    functools heapq inspect itertools json math numbers numpy operator posixpath re scipy
    statistics string struct textwrap types typing unicodedata warnings""".split()  # noqa: SIM905
)
_STATELESS_MODULES = ("abc", "collections.abc", "contextlib", "typing")
_IMPURE_BUILTINS = frozenset(
    "breakpoint eval exec exit globals input locals open print quit".split()  # noqa: SIM905
)
_IMPURE_NAMES = frozenset(
    """barrier dump fromfile genfromtxt load loadmat loadtxt memmap rvs save savemat savetxt savez
    savez_compressed set_default_dtype set_num_threads tofile""".split()  # noqa: SIM905
)


class Origin(enum.Enum):
    USER = enum.auto()
    OURS = enum.auto()
    PURE = enum.auto()
    """Its result depends on its arguments alone, and it changes nothing else."""
    IMPURE = enum.auto()


def origin_of(callee: Any) -> Origin:
    """Classify a function, a class or a callable object."""
    module, name = _module_of(callee), getattr(callee, "__name__", "")
    origin = origin_of_module(module)
    is_python = isinstance(callee, types.FunctionType | type)
    if origin is Origin.USER and not is_python:
        return Origin.IMPURE  # An extension module that we know nothing about.
    banned = _IMPURE_BUILTINS if module == "builtins" else _IMPURE_NAMES
    return Origin.IMPURE if origin is not Origin.USER and name in banned else origin


def is_users(callee: Any) -> bool:
    return origin_of(callee) is Origin.USER


def is_users_method(method: Any) -> bool:
    return is_users(method) or hasattr(method, CONVERTING)


@functools.cache
def origin_of_module(name: str) -> Origin:
    root = name.partition(".")[0]
    if root == "dy2stat":
        return Origin.IMPURE if name.startswith("dy2stat.io") else Origin.OURS
    if root not in ("numpy", "scipy") and not _is_standard(root):
        return Origin.USER
    is_pure = root.lstrip("_") in _PURE_MODULES or root in ("_collections_abc", "_sre")
    return Origin.PURE if is_pure and "random" not in name else Origin.IMPURE


def _is_standard(root: str) -> bool:
    """A user's own `code.py` has a standard module's name, but not its folder."""
    if root not in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(root), "__file__", None)
    return path is None or path.startswith((sysconfig.get_path("stdlib"), sys.base_prefix))


def _module_of(callee: Any) -> str:
    if isinstance(callee, types.FunctionType):
        # Not __module__, which functools.wraps copies from the wrapped function.
        name = callee.__globals__.get("__name__") or ""
        return "collections" if name.startswith("namedtuple_") else name
    if isinstance(callee, type):
        return callee.__module__
    if type(callee).__name__ == "cython_function_or_method":
        return callee.__module__ or ""
    if isinstance(callee, np.ufunc):
        return "numpy"
    owner = getattr(callee, "__self__", None)
    if isinstance(owner, types.ModuleType):
        return owner.__name__
    if owner is not None:
        kind = owner if isinstance(owner, type) else type(owner)
        name = getattr(callee, "__name__", "")
        return next((base for base in kind.__mro__ if name in vars(base)), kind).__module__
    if hasattr(callee, "__objclass__"):
        return callee.__objclass__.__module__
    if isinstance(callee, types.BuiltinFunctionType):
        return callee.__module__ or "builtins"
    return type(callee).__module__


def origins_of_class(kind: type) -> set[Origin]:
    """Where a class and its bases come from, leaving out those that hold no state."""
    bases = kind.__mro__[:-1]
    return {origin_of(base) for base in bases if base.__module__ not in _STATELESS_MODULES}


def name_of(callee: Any) -> str:
    name = getattr(callee, "__qualname__", type(callee).__name__)
    module = _module_of(callee)
    return name if module in ("builtins", "") else f"{module.partition('.')[0].lstrip('_')}.{name}"


def impure(callee: Any) -> ConversionError:
    return ConversionError(
        f"{name_of(callee)}() may give another result, or have an effect, on every call",
        hint="call it outside the compiled function and pass the result in; "
        "for random numbers, use dy2stat's own",
    )
