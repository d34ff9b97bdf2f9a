"""The type of a value: a dtype, and a shape whose dimensions may be unknown.

In a plan for free sizes, a dimension may also be a `Dim`: known before the op runs, but not now.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dy2stat.program.sizes import Dim

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]
Shape = tuple[int | None, ...]
SizeNames = tuple[str | None, ...]
Item = TypeVar("Item")

BOOL = np.dtype("bool")
INT64 = np.dtype("int64")
FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")
COMPLEX64 = np.dtype("complex64")
COMPLEX128 = np.dtype("complex128")
DIFFERENTIABLE = "fc"  # the kinds of dtype that have gradients
_LONGEST_NAME = 100
_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
DTYPES: dict[str, DType] = {name: np.dtype(name) for name in _NAMES.split()}


def real_dtype(dtype: DType) -> DType:
    """The dtype of a complex number's parts. Any other dtype stays."""
    return dtype if dtype.kind != "c" else FLOAT32 if dtype == COMPLEX64 else FLOAT64


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that holds this float or complex one."""
    return COMPLEX128 if real_dtype(dtype) == FLOAT64 else COMPLEX64


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    @property
    def is_concrete(self) -> bool:
        """Whether every size is a plain int."""
        return None not in self.shape and Dim not in map(type, self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, if it is known."""
        shape: Any = self.shape
        return None if None in shape else math.prod(shape)

    def admits(self, other: "TensorType") -> bool:
        """Whether every value of type `other` has this type too."""
        return (
            self.dtype == other.dtype
            and self.ndim == other.ndim
            and all(mine in (None, theirs) for mine, theirs in zip(self.shape, other.shape))
        )

    def join(self, other: "TensorType") -> "TensorType":
        """The narrowest type that admits both."""
        if self.dtype != other.dtype or self.ndim != other.ndim:
            raise TypeError(f"one value cannot be both {self} and {other}")
        shape = tuple(a if a == b else None for a, b in zip(self.shape, other.shape))
        return TensorType(self.dtype, shape)

    def __str__(self) -> str:
        return f"{self.dtype.name}{format_shape(self.shape)}"


COUNT = TensorType(INT64, ())
FLAG = TensorType(BOOL, ())


def type_of(value: Any) -> TensorType:
    """The type of an array, or of anything else with a dtype and a shape."""
    return tuple.__new__(TensorType, (value.dtype, tuple(value.shape)))  # at half the cost


def is_size_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and len(name) <= _LONGEST_NAME


def check_named_sizes(tensors: Iterable[tuple[str, SizeNames, Sequence[int]]]) -> None:
    """Each tensor is given by how to call it, the names of its sizes, and its shape."""
    first: dict[str, tuple[str, int, int]] = {}
    for label, names, shape in tensors:
        for axis, (name, size) in enumerate(zip(names, shape)):
            if name and (seen := first.setdefault(name, (label, axis, size)))[2] != size:
                raise ValueError(
                    f"the size `{name}` is {seen[2]} on axis {seen[1]} of {seen[0]}, "
                    f"but {size} on axis {axis} of {label}"
                )


def format_shape(shape: Shape) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Numpy's rule. An unknown dimension is taken to fit, and is checked once it is known."""
    if len(distinct := set(shapes) - {()}) <= 1:
        return distinct.pop() if distinct else ()
    rank = max(len(shape) for shape in shapes)
    result: list[int | None] = []
    for sizes in zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes]):
        stretched = set(sizes) - {1, None}
        if len(stretched) > 1 and Dim in map(type, stretched):
            stretched = _doubtful_stretch(stretched)
        if len(stretched) > 1:
            listed = " and ".join(format_shape(shape) for shape in shapes)
            raise ValueError(f"shapes {listed} do not broadcast")
        result.append(stretched.pop() if stretched else None if None in sizes else 1)
    return tuple(result)


def _doubtful_stretch(sizes: set[int | None]) -> set[int | None]:
    """The known sizes among several that broadcast, or else None."""
    first, *others = sorted(sizes, key=lambda size: (type(size) is not Dim, str(size)))
    for other in others:
        may_stretch(first, other)
    return {size for size in sizes if type(size) is not Dim} or {None}


def may_stretch(small: int | None, large: int | None) -> bool:
    """Whether a size can turn out to be 1, or the same as another."""
    if small is None or large is None or small in (1, large):
        return True
    free = small if isinstance(small, Dim) else large
    if isinstance(free, Dim):
        free.scope.stretches.append((small, large))
    return isinstance(free, Dim)


def may_equal(a: Shape, b: Shape) -> bool:
    """Whether two shapes can turn out to be the same."""
    return len(a) == len(b) and all(p == q or _may_be(p, q) for p, q in zip(a, b))


def _may_be(p: int | None, q: int | None) -> bool:
    if p is None or q is None:
        return True
    free = p if isinstance(p, Dim) else q
    if isinstance(free, Dim):
        free.scope.doubts.append((p, q))
    return isinstance(free, Dim)


def replace_axis(shape: Sequence[Item], axis: int, *sizes: Item) -> tuple[Item, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
