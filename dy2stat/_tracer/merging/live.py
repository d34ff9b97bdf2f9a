"""Stands for a Python object that exists only while the compiled call runs."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.callbacks.log import CallKey, CallLog
from dy2stat._tracer.callbacks.results import AnyObject
from dy2stat._tracer.merging.values import Unusable
from dy2stat._tracer.state.session import current
from dy2stat.program.location import ConversionError
from dy2stat.program.types import TensorType

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = "neg pos abs invert lt le gt ge eq ne getitem setitem"


class LiveType(NamedTuple):
    """All about a live object that two paths must agree on for it to merge."""

    expected: AnyObject
    path: tuple[int, ...] = ()
    """Where in its call's result it is."""
    is_of_tensor: bool = False


ARRAY_OF_TENSOR = LiveType(AnyObject(np.ndarray), is_of_tensor=True)


class Live(Unusable):
    """The result of the call with ticket `_source`, or the array of the tensor `_source`.

    Its own attributes are private, since all others are the object's.
    """

    def __init__(self, source: Any, type: LiveType, maker: CallKey | None = None) -> None:
        self._source, self._type, self._maker = source, type, maker

    def refusal(self) -> ConversionError:
        kind = class_of(self)
        return ConversionError(
            f"this {kind.__name__ if kind else 'object'} comes from Python anew on every call, "
            "and cannot be used in this way",
            hint="use it outside the compiled function, or vouch for its maker with jit.constant",
        )

    # Converted code asks the operators directly. These are for the code that is not converted.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return current().call(getattr, self, name)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        items: Iterator[Any] = current().call(zip, self)
        return (item for (item,) in items)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        callee = ufunc if method == "__call__" else getattr(ufunc, method)
        return current().call(callee, *args, **kwargs)


def _forward(name: str, function: Callable[..., Any], is_reflected: bool = False) -> None:
    def method(self: Live, *others: Any) -> Any:
        return current().call(function, *((*others, self) if is_reflected else (self, *others)))

    setattr(Live, name, method)


for _name in (*_BINARY.split(), *_OTHERS.split()):
    _forward(f"__{_name}__", getattr(operator, f"__{_name}__"))
for _name in _BINARY.split():
    _forward(f"__r{_name}__", getattr(operator, f"__{_name}__"), is_reflected=True)
    _forward(f"__i{_name}__", getattr(operator, f"__i{_name}__"))


def class_of(live: Live) -> type | None:
    """The class of a value, or None if it differs from call to call."""
    return live._type.expected.kind


def tensor_behind(value: Any) -> Tensor | None:
    """The tensor of which this is the array, if Python has not been given that array yet."""
    return value._source if type(value) is Live and value._type.is_of_tensor else None


def array_type(live: Live) -> TensorType | None:
    tensor = tensor_behind(live)
    return live._type.expected.array if tensor is None else tensor._symbol.value.type


def real_object(source: Any, type: LiveType, log: CallLog | None) -> Any:
    """What a live object is, once its source has a value."""
    if type.is_of_tensor:
        return source.numpy()
    assert log is not None
    return log.result(source, type.path)
