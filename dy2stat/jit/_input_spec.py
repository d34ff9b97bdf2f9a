"""The type of an argument, with sizes that may be left open."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program.types import DIFFERENTIABLE, Array, TensorType, is_size_name, type_of


class InputSpec:
    """The shape and dtype of a tensor argument. A size of None or -1 stands for any size.

    So does a name, as in `["atoms", 3]`. All sizes of one name must be equal in a call.
    """

    def __init__(
        self,
        shape: Sequence[int | str | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not isinstance(shape, list | tuple):
            raise TypeError(f"shape must be a list or a tuple, not {type(shape).__name__}")
        for size in shape:
            is_number = isinstance(size, int | np.integer) and size >= -1
            if not (size is None or is_number or is_size_name(size)):
                raise ValueError(
                    "a size must be None, -1, a whole number from 0, or a name that is an "
                    f"identifier, not {size!r}"
                )
        self.shape = tuple(-1 if n is None or isinstance(n, str) else int(n) for n in shape)
        self.size_names = tuple(size if isinstance(size, str) else None for size in shape)
        self.dtype = as_dtype(dtype)
        self.name = name
        self.stop_gradient = stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> "InputSpec":
        """The spec that this tensor fits exactly."""
        return cls(tensor.shape, tensor.dtype, name or tensor._name or None, tensor.stop_gradient)

    @classmethod
    def from_numpy(cls, ndarray: Array, name: str | None = None) -> "InputSpec":
        """The spec that this array fits exactly."""
        return cls(ndarray.shape, ndarray.dtype, name)

    @property
    def type(self) -> TensorType:
        """The type of the program's input."""
        return TensorType(self.dtype, tuple(None if size == -1 else size for size in self.shape))

    @property
    def named_shape(self) -> tuple[int | str, ...]:
        """The shape, with its name in place of each -1 that has one."""
        return tuple(name or size for name, size in zip(self.size_names, self.shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return (
            f"InputSpec(shape={self.named_shape}, dtype={self.dtype.name}, name={self.name}, "
            f"stop_gradient={self.stop_gradient})"
        )


def map_nest(function: Callable[[Any], Any], nest: Any) -> Any:
    """Apply a function to all that is in nested lists, tuples and dicts."""
    if type(nest) is dict:
        return {key: map_nest(function, item) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        items = [map_nest(function, item) for item in nest]
        return nest._make(items) if hasattr(nest, "_make") else type(nest)(items)
    return function(nest)


def flat(nest: Any) -> list[Any]:
    """All that is in nested lists, tuples and dicts, in order."""
    items: list[Any] = []
    map_nest(items.append, nest)
    return items


def example(spec: Any) -> Any:
    """A tensor to trace with in place of a spec. Anything else stands for itself."""
    if isinstance(spec, np.ndarray):
        return Tensor(spec)
    if not isinstance(spec, InputSpec):
        return spec
    tensor = wrap(np.broadcast_to(np.zeros((), spec.dtype), [abs(size) for size in spec.shape]))
    tensor._stopped = spec.stop_gradient or spec.dtype.kind not in DIFFERENTIABLE
    return tensor


def described(specs: Any, given: Any, label: str) -> Iterator[tuple[str, Tensor, InputSpec]]:
    """The tensors in an argument, each with its label and the spec that it must fit."""
    if isinstance(specs, InputSpec) and isinstance(given, Tensor):
        if not specs.type.admits(type_of(given._data)):
            actual = type_of(given._data)
            raise ValueError(f"{label} is {actual}, but input_spec says {specs.type}")
        yield label, given, specs
    elif isinstance(specs, dict) and isinstance(given, dict):
        for key in specs:
            yield from described(specs[key], given.get(key), f"{label}[{key!r}]")
    elif isinstance(specs, list | tuple) and isinstance(given, list | tuple):
        for position, (spec, item) in enumerate(zip(specs, given)):
            yield from described(spec, item, f"{label}[{position}]")
