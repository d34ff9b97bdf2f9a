"""How NumPy's functions treat a tensor, and the exchange with other libraries through DLPack."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import invalid
from dy2stat._ops.calling import public
from dy2stat._ops.creation import to_tensor
from dy2stat.program.types import Array

__all__ = ["from_dlpack", "to_dlpack"]

_DLPACK_CPU = (1, 0)
# Many of NumPy's functions call their argument's method of the same name. These mean the same.
_LIKE_METHODS = frozenset(
    """all amax amin any argmax argmin clip cumprod cumsum flip max mean min moveaxis prod reshape
    round squeeze std sum swapaxes transpose var""".split()  # noqa: SIM905
)
_NUMPYS_OWN_KEYWORDS = frozenset({"initial", "mean", "where"})


@tensor_method
def __array__(x: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    array = x._read("converting to a numpy array")
    if copy is False:
        raise ValueError("a tensor does not share its elements with numpy; allow a copy")
    return np.array(array, dtype, order="C")


@tensor_method
def __array_function__(
    x: Tensor, function: Any, types: Collection[type], args: tuple[Any, ...], kwargs: Any
) -> Any:
    if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
        return NotImplemented
    if args and args[0] is x and _method_differs(function, kwargs):
        args = (np.asarray(x), *args[1:])
    return function.__wrapped__(*args, **kwargs)


def _method_differs(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> bool:
    if function.__name__ not in _LIKE_METHODS:
        return callable(getattr(Tensor, function.__name__, None))
    axis = kwargs.get("axis")
    has_no_axes = isinstance(axis, tuple) and not axis  # to us, that means all of them
    is_into_array = isinstance(kwargs.get("out"), np.ndarray)
    return has_no_axes or is_into_array or not _NUMPYS_OWN_KEYWORDS.isdisjoint(kwargs)


@tensor_method
def __dlpack__(x: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    if copy is False:
        raise BufferError("a tensor does not share its elements through DLPack; allow a copy")
    return np.array(x._read("DLPack"), order="C").__dlpack__(**options)


@tensor_method
def __dlpack_device__(x: Tensor) -> tuple[int, int]:
    return _DLPACK_CPU


@public
def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule with a copy of the elements. Whoever takes it uses it up."""
    if not isinstance(x, Tensor):
        raise invalid(f"needs a Tensor, not {type(x).__name__}", TypeError)
    return x.__dlpack__() if state.trace is None else state.trace.in_python(to_dlpack, x)


class _Capsule:
    """Gives a bare capsule the protocol that NumPy asks for."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


@public
def from_dlpack(dlpack: Any) -> Tensor:
    """A tensor with a copy of the data of a DLPack capsule, or of any object with `__dlpack__`."""
    if isinstance(dlpack, Tensor):
        return to_tensor(dlpack)
    if type(dlpack).__name__ == "PyCapsule":
        if '"used_dltensor' in repr(dlpack):
            raise invalid("this capsule has been used up; make a new one with to_dlpack")
        dlpack = _Capsule(dlpack)
    elif not hasattr(dlpack, "__dlpack__"):
        kind = type(dlpack).__name__
        raise invalid(f"needs a capsule or an object with __dlpack__, not {kind}", TypeError)
    return to_tensor(np.from_dlpack(dlpack))
