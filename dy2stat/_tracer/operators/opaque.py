"""What converted code does with an opaque value: each use of it is a call into Python."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber, TracedTensor
from dy2stat._tracer.callbacks.calling import call_method
from dy2stat._tracer.callbacks.objects import Advancing
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.callbacks.results import AnyTensor
from dy2stat._tracer.merging.live import Live, array_type, class_of, tensor_behind
from dy2stat._tracer.operators import numpy_ops
from dy2stat._tracer.policy import Kind, classify, is_users, name_of
from dy2stat._tracer.state.attributes import guard_class_attribute, lookup
from dy2stat._tracer.state.session import current

_LAYOUT: dict[str, Callable[[Any], Any]] = {
    "dtype": lambda type: type.dtype,
    "ndim": lambda type: type.ndim,
    "shape": lambda type: type.shape if type.is_static else None,
    "size": lambda type: type.size,
}


def call_python(
    callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None, **options: Any
) -> Any:
    """`options` are fields of the `Request`."""
    given = [*args, *(kwargs or {}).values()]
    options.setdefault("is_pure", classify(callee) is Kind.PLAIN and all(map(_is_data, given)))
    return current().call_python(replace(Request.of(callee, args, kwargs or {}), **options))


def _is_data(value: Any) -> bool:
    kind = kind_of(value)
    return kind is not None and classify(kind) is not Kind.OPAQUE and not hasattr(kind, "__next__")


def kind_of(value: Any) -> type | None:
    """The class that a value has in eager mode, if that is always the same."""
    return class_of(value) if type(value) is Live else type(value)


def _member_name(owner: Any, name: str) -> str:
    kind = owner if isinstance(owner, type) else kind_of(owner)
    return f"{name_of(kind or object)}.{name}"


class OpaqueMethod(NamedTuple):
    """A method that is looked up and called in one call into Python."""

    owner: Any
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke(False, *args, **kwargs)

    def invoke(self, is_discarded: bool, /, *args: Any, **kwargs: Any) -> Any:
        owner, name = self
        if name == "item" and (tensor := tensor_behind(owner)) is not None and not args:
            return tensor.item()
        is_pure = _is_data(owner) and classify(getattr(kind_of(owner), name, None)) is Kind.PLAIN
        return call_python(
            call_method,
            [owner, name, *args],
            kwargs,
            name=_member_name(owner, name),
            is_discarded=is_discarded,
            is_pure=is_pure and all(map(_is_data, args)),
        )


def get_attribute(owner: Any, name: str) -> Any:
    kind = kind_of(owner)
    known = array_type(owner) if type(owner) is Live and name in _LAYOUT else None
    if known and (found := _LAYOUT[name](known)) is not None:
        return found
    member = lookup(owner.__mro__ if isinstance(owner, type) else (kind or object).__mro__, name)
    if kind is type(owner) and isinstance(member, FunctionType) and is_users(member):
        guard_class_attribute(current(), type(owner).__mro__, name)
        if not isinstance(owner, type):  # The user's method of a class with an opaque base.
            return MethodType(member, owner)
    if (callable(member) and not isinstance(member, type)) or isinstance(member, classmethod):
        return OpaqueMethod(owner, name)
    return call_python(getattr, [owner, name], name=_member_name(owner, name), is_read=True)


def set_attribute(owner: Any, name: str, *value: Any) -> None:
    label = f"setting {_member_name(owner, name)}"
    call_python(setattr if value else delattr, [owner, name, *value], name=label, is_discarded=True)


def get_item(container: Any, key: Any) -> Any:
    if (element := numpy_ops.element(container, key)) is not None:
        return element
    return call_python(operator.getitem, [container, key], is_read=type(container) is not Live)


def as_key_of(container: Any, key: Any) -> Any:
    """The key, with arrays in place of its tensors if the container is a numpy array."""
    if not issubclass(kind_of(container) or object, np.ndarray):
        return key
    if type(key) is tuple:
        return tuple(as_key_of(container, part) for part in key)
    is_array = isinstance(key, Tensor) and type(key) is not TracedNumber
    return key.numpy() if is_array and (key.ndim or key.dtype.kind == "b") else key


def set_item(container: Any, key: Any, *value: Any) -> None:
    function = operator.setitem if value else operator.delitem
    call_python(function, [container, key, *value], is_discarded=True)


def length(container: Any) -> Any:
    known = array_type(container) if type(container) is Live else None
    if known and known.ndim and known.shape[0] is not None:
        return known.shape[0]
    return call_python(len, [container], is_read=type(container) is not Live)


def is_sequence(value: Any) -> bool:
    kind = kind_of(value)
    return kind is not None and issubclass(kind, Sequence | np.ndarray)


class Stepper:
    """Goes through an iterable in two calls per item, so that each has results of one kind."""

    def __init__(self, iterable: Any) -> None:
        self._state = call_python(Advancing, [iterable], name="iter", is_read=True)

    def advance(self) -> Any:
        """Whether there is another item. A traced number, unless that is always the same."""
        return call_python(Advancing.advance, [self._state], name="next", is_read=True)

    def item(self) -> Any:
        return call_python(getattr, [self._state, "item"], name="the next item", is_read=True)


def as_tensors(value: Any) -> Any:
    """An argument for one of our tensor functions, with tensors in place of live arrays."""
    if type(value) in (list, tuple) and holds_opaque(value):
        return type(value)(map(as_tensors, value))
    if (tensor := tensor_behind(value)) is not None:
        return TracedTensor(tensor._symbol)
    kind = kind_of(value)
    if kind is None or not current().is_opaque(value):
        return value
    if issubclass(kind, np.ndarray):
        known = array_type(value) if type(value) is Live else None
        expected = known and AnyTensor(known)
        return call_python(Tensor, [value], name="to_tensor", expected=expected, is_read=True)
    if kind not in (list, tuple):
        return value
    return kind(as_tensors(item) for (item,) in current().call(zip, value))


def holds_opaque(value: Any) -> bool:
    """Whether a value is opaque, or an item of nested lists and tuples is."""
    if type(value) in (list, tuple):
        return any(holds_opaque(item) for item in value if type(item) not in (int, float))
    return current().is_opaque(value)
