"""What a program expects of a call's result. Each surprise widens that, up to any object at all."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from dy2stat._core.promotion import number_dtype
from dy2stat._core.tensor import Tensor
from dy2stat._tracer.policy import Author, Kind, authors_of_class, classify
from dy2stat.program.types import DIFFERENTIABLE, DTYPES, DType, TensorType, type_of


@dataclass(frozen=True)
class Exactly:
    """A value that has never changed, and is a constant of the program."""

    kind: type
    value: Any


@dataclass(frozen=True)
class AnyNumber:
    dtype: DType
    numpy_dtype: DType | None = None
    """The dtype of a numpy scalar, which a Python number lacks."""


@dataclass(frozen=True)
class AnyTensor:
    type: TensorType
    takes_gradient: bool = False


@dataclass(frozen=True)
class Container:
    """A tuple, or a list or a dict that holds tensors."""

    kind: type
    keys: tuple[Any, ...] | None
    parts: tuple["Expected", ...]

    def assemble(self, parts: list[Any]) -> Any:
        if self.keys is not None:
            return dict(zip(self.keys, parts))
        return parts if self.kind is list else tuple.__new__(self.kind, parts)


@dataclass(frozen=True)
class AnyObject:
    """An object that stays in Python. The program holds only the ticket of its call."""

    kind: type | None = None
    array: TensorType | None = None


Expected = Exactly | AnyNumber | AnyTensor | Container | AnyObject


def observe(value: Any, exact: tuple[type, ...] = ()) -> Expected:
    """The narrowest expectation that a value meets. It is `Exactly` only for the classes given."""
    kind = type(value)
    if value is None or isinstance(value, exact):
        return Exactly(kind, value)
    if isinstance(value, Tensor):
        return AnyTensor(
            type_of(value._data), not value._stopped and value.dtype.kind in DIFFERENTIABLE
        )
    if kind in (bool, float, complex) or (kind is int and -(2**63) <= value < 2**63):
        return AnyNumber(number_dtype(value))
    is_supported = isinstance(value, np.ndarray | np.generic) and value.dtype in DTYPES.values()
    if is_supported and isinstance(value, np.generic):
        return AnyNumber(number_dtype(value), value.dtype)
    if kind is tuple or hasattr(kind, "_make") or holds_tensors(value):
        keys = tuple(value) if kind is dict else None
        return Container(kind, keys, tuple(observe(part, exact) for part in parts_of(value)))
    return AnyObject(kind, type_of(value) if is_supported and kind is np.ndarray else None)


def parts_of(container: Any) -> list[Any]:
    return [*(container.values() if type(container) is dict else container)]


def holds_tensors(value: Any) -> bool:
    if type(value) not in (list, tuple, dict):
        return False
    return any(isinstance(part, Tensor) or holds_tensors(part) for part in parts_of(value))


def has_structure(value: Any) -> bool:
    """Whether a trace should look into a result, as into a layer, not leave it to Python."""
    if type(value) in (list, dict):
        return holds_tensors(value) or any(classify(x) is Kind.OURS for x in parts_of(value))
    if isinstance(value, type | ModuleType | SimpleNamespace) or inspect.isroutine(value):
        return classify(value) is not Kind.OPAQUE or isinstance(value, type)
    authors = authors_of_class(type(value))
    return classify(value) is not Kind.OPAQUE and not authors.isdisjoint({Author.USER, Author.OURS})


def join(a: Expected, b: Expected) -> Expected:
    """The narrowest expectation that admits both."""
    if a == b:
        return a
    a, b = (observe(x.value) if isinstance(x, Exactly) else x for x in (a, b))
    match a, b:
        case AnyNumber(), AnyNumber():
            numpy_dtype = a.numpy_dtype if a.numpy_dtype is b.numpy_dtype else None
            return AnyNumber(np.result_type(a.dtype, b.dtype), numpy_dtype)
        case AnyTensor(), AnyTensor() if joined := _join_types(a.type, b.type):
            return AnyTensor(joined, a.takes_gradient or b.takes_gradient)
        case Container(), Container() if (a.kind, a.keys, len(a.parts)) == (
            b.kind,
            b.keys,
            len(b.parts),
        ):
            return Container(a.kind, a.keys, tuple(map(join, a.parts, b.parts)))
        case AnyObject(), AnyObject() if a.kind is b.kind:
            return AnyObject(a.kind, _join_types(a.array, b.array))
    return AnyObject()


def _join_types(a: TensorType | None, b: TensorType | None) -> TensorType | None:
    return a.join(b) if a and b and (a.dtype, a.ndim) == (b.dtype, b.ndim) else None


def admits(expected: Expected, value: Any) -> bool:
    if isinstance(expected, Exactly):
        return type(value) is expected.kind and repr(value) == repr(expected.value)
    if isinstance(expected, Container):
        keys = tuple(value) if type(value) is dict else None
        fits = (type(value), keys) == (expected.kind, expected.keys)
        parts = parts_of(value) if fits else []
        return (
            fits and len(parts) == len(expected.parts) and all(map(admits, expected.parts, parts))
        )
    return join(expected, observe(value)) == expected


def program_types(expected: Expected) -> Iterator[TensorType]:
    """The types of the numbers and tensors in a result, which become values of the program."""
    match expected:
        case AnyNumber():
            yield TensorType(expected.dtype, ())
        case AnyTensor():
            yield expected.type
        case Container():
            for part in expected.parts:
                yield from program_types(part)


def program_values(expected: Expected, value: Any) -> Iterator[Tensor]:
    """The numbers and tensors of a result, in the order of `program_types`."""
    match expected:
        case AnyNumber():
            yield Tensor(np.asarray(value, expected.dtype))
        case AnyTensor():
            yield value
        case Container():
            for part, item in zip(expected.parts, parts_of(value)):
                yield from program_values(part, item)
