"""The allow-list: the only library code that may run while compiling and not on each call.

An entry promises that the result depends on the arguments alone, and that nothing but an argument
is changed. For a class, it also promises that an instance is no more than its attributes or items.
"""

import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from dy2stat._tracer.policy.authors import defining_class, module_of

_MODULES = frozenset(
    """abc bisect cmath collections collections_abc copy copyreg dataclasses enum
    fractions functools heapq itertools math numbers operator re string struct types typing
    numpy.fft numpy.linalg""".split()  # noqa: SIM905
)
_NAMES = {
    "argparse": "Namespace",
    "builtins": """__build_class__ abs all any ascii bin callable chr delattr dir divmod format
        getattr hasattr hash hex id isinstance issubclass iter len max min next oct ord pow repr
        round setattr sorted sum vars""",
    "contextlib": """AbstractContextManager ContextDecorator ExitStack _BaseExitStack
        _GeneratorContextManager _GeneratorContextManagerBase contextmanager nullcontext
        suppress""",
    "inspect": "BoundArguments Parameter Signature isclass isfunction ismethod signature",
    "numpy": """IndexExpression
        all allclose any append arange argmax argmin argsort around array array_equal
        array_split asarray ascontiguousarray astype atleast_1d atleast_2d broadcast_to ceil clip
        column_stack concatenate copy copyto cross cumprod cumsum diag diff dot dtype einsum empty
        errstate expand_dims eye finfo flatiter flip frompyfunc full full_like geomspace hstack
        identity iinfo interp isclose isscalar issubdtype kron linspace logspace max mean meshgrid
        min moveaxis ndim nonzero ones ones_like outer pad prod ravel repeat reshape result_type
        roll round shape size sort split squeeze stack std sum swapaxes take tensordot tile trace
        transpose tril tril_indices triu triu_indices unique var vectorize vstack where zeros
        zeros_like""",
}
_LISTED = {package: frozenset(names.split()) for package, names in _NAMES.items()}
_ARRAY_METHODS = _LISTED["numpy"] | {"fill", "flatten", "item", "tobytes", "tolist", "view"}


def is_allowed(code: Any) -> bool:
    """Whether a library's function, method or class is on the list."""
    if isinstance(code, np.ufunc):
        return True
    name, owner = getattr(code, "__name__", ""), _class_of(code)
    if owner is np.ufunc:
        return True
    if owner is not None and issubclass(owner, np.ndarray | np.generic):
        return name in _ARRAY_METHODS or name.startswith("__")
    if isinstance(code, type) and _is_basic(code):
        return True
    if owner is not None:
        return is_allowed(owner)
    home = module_of(code).lstrip("_")
    package = home.partition(".")[0]
    if package in _MODULES or ".".join(home.split(".")[:2]) in _MODULES:
        return True
    # A wrapper's own name is that of its code.
    qualified = code.__code__.co_qualname if type(code) is FunctionType else code.__qualname__
    outermost, is_member, _ = qualified.partition(".")
    if outermost not in _LISTED.get(package, ()):
        return False
    return bool(is_member) or getattr(sys.modules[package], outermost) is code


def _is_basic(kind: type) -> bool:
    """Python's own classes, exceptions, and those of numpy's arrays, numbers and `s_`."""
    if kind.__module__ == "numpy" and issubclass(kind, np.generic):
        return not issubclass(kind, np.datetime64)  # It can read the clock.
    is_numpys = kind in (np.ndarray, type(np.s_))
    return is_numpys or kind.__module__ == "builtins" or issubclass(kind, BaseException)


def _class_of(code: Any) -> type | None:
    """The class of a method that is written in C."""
    if type(code) is BuiltinFunctionType and not isinstance(code.__self__, ModuleType | None):
        return defining_class(code)
    return code.__objclass__ if "__objclass__" in vars(type(code)) else None
