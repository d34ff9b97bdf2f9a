"""Matches a call of a loaded model to the arguments that it was saved with."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dy2stat._core.dispatch import constant, sizes
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, as_supported_array
from dy2stat._ops.arguments import require
from dy2stat._ops.extents import Size, are_same
from dy2stat.program import primitives as prim
from dy2stat.program.file import Method
from dy2stat.program.file.nest import Nest, as_key, leaves
from dy2stat.program.types import TensorType, may_equal, type_of


class SignatureError(TypeError, ValueError):
    """A call does not fit the saved signature."""


def bind_arguments(
    inputs: Nest, method: Method, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Tensor]:
    """The program's arguments, from a call like the saved one, or from just its tensors."""
    expected = method.arguments
    if kwargs or len(args) != len(expected) or not all(map(_is_array, args)):
        found: dict[int, Any] = {}
        for name, nest, value in _by_name(inputs, method, args, kwargs):
            _collect(nest, value, name, found)
        args = [found[position] for position in range(len(expected))]
    tensors = []
    for position, (argument, value) in enumerate(zip(args, expected)):
        try:
            tensors.append(_fitted(argument, value.type))
        except TypeError as error:
            name = method.input_names[position]
            raise SignatureError(f"input `{name}` must be {value.type}, not {error}") from None
    if state.trace is not None:  # in eager mode, the program's own call checks them
        _require_named_sizes(method, tensors)
    return tensors


def _require_named_sizes(method: Method, tensors: Sequence[Tensor]) -> None:
    first: dict[str, tuple[str, Size]] = {}
    for label, value, tensor in zip(method.input_names, method.arguments, tensors):
        for name, size in zip(value.size_names, sizes(tensor)):
            if name and not are_same(size, (seen := first.setdefault(name, (label, size)))[1]):
                problem = f"the size `{name}` differs between inputs `{seen[0]}` and `{label}`"
                require(size == seen[1], problem)


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def _by_name(
    inputs: Nest, method: Method, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[tuple[str, Nest, Any]]:
    nests: dict[str, Nest] = dict(inputs["dict"])
    given = dict(zip(nests, args))
    # An argument also answers to the name that its InputSpec gave it.
    aliases = {method.input_names[n["tensor"]]: name for name, n in nests.items() if "tensor" in n}
    kwargs = {key if key in nests else aliases.get(key, key): x for key, x in kwargs.items()}
    needed = [path[0] for path, tag, _ in leaves(inputs) if tag != "constant"]
    missing = [name for name in needed if name not in given and name not in kwargs]
    if len(args) > len(nests):
        problem = f"got {len(args)} inputs"
    elif extra := [name for name in kwargs if name in given or name not in nests]:
        problem = f"got {'a second' if extra[0] in given else 'the unknown'} input `{extra[0]}`"
    elif missing:
        problem = f"input `{missing[0]}` is missing"
    else:
        return [(name, nests[name], value) for name, value in (given | dict(kwargs)).items()]
    listed = ", ".join(f"{n}: {v.type}" for n, v in zip(method.input_names, method.arguments))
    raise SignatureError(f"{problem}: the saved model takes {len(method.arguments)} ({listed})")


def _collect(nest: Nest, value: Any, name: str, found: dict[int, Any]) -> None:
    ((tag, content),) = nest.items()
    if tag == "constant":
        if _is_array(value) or value != content:
            raise SignatureError(
                f"input `{name}` was fixed at {content!r} when the model was saved, "
                f"and cannot be {reprlib.repr(value)}"
            )
    elif tag in ("list", "tuple"):
        if not isinstance(value, list | tuple) or len(value) != len(content):
            raise SignatureError(f"input `{name}` must be a {tag} of length {len(content)}")
        for position, (item, each) in enumerate(zip(content, value)):
            _collect(item, each, f"{name}[{position}]", found)
    elif tag == "dict":
        items = {as_key(key): item for key, item in content}
        if not isinstance(value, Mapping) or value.keys() != items.keys():
            raise SignatureError(f"input `{name}` must be a dict with the keys {list(items)}")
        for key, item in items.items():
            _collect(item, value[key], f"{name}[{key!r}]", found)
    else:
        found[content] = value


def _fitted(argument: Any, expected: TensorType) -> Tensor:
    """Raises a TypeError that holds just a description of what does not fit."""
    tensor = argument if isinstance(argument, Tensor) else _as_tensor(argument, expected)
    if state.trace is None:
        if not expected.admits(actual := type_of(tensor._data)):
            raise TypeError(actual)
        return tensor
    actual = state.trace.stand_in(tensor)._symbol.value.type
    if expected.admits(actual):
        return tensor
    if actual.dtype != expected.dtype or not may_equal(actual.shape, expected.shape):
        raise TypeError(actual)
    # A size that the trace does not know is checked when the call runs.
    shape = [given if size is None else size for size, given in zip(expected.shape, sizes(tensor))]
    checked: Tensor = prim.reshape(tensor, sizes=tuple(shape))
    return checked


def _as_tensor(argument: Any, expected: TensorType) -> Tensor:
    if isinstance(argument, np.ndarray | np.generic):
        if argument.dtype.name != expected.dtype.name:
            raise TypeError(type_of(argument))
        return constant(as_supported_array(argument))
    if (
        isinstance(argument, int | float | complex)
        and np.result_type(expected.dtype, argument) == expected.dtype
    ):
        return constant(np.asarray(argument, expected.dtype))
    raise TypeError(f"a {type(argument).__name__}")
