"""What a tensor tells about itself: its kind, its sizes and its rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dy2stat._core.dispatch import constant, sizes
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Shape, Tensor, tensor_method
from dy2stat._core.traced import TracedNumber
from dy2stat._ops.arguments import TensorLike, as_axis
from dy2stat._ops.calling import method, public
from dy2stat._ops.concat_split import known_length
from dy2stat._ops.creation import to_tensor
from dy2stat._ops.extents import product
from dy2stat.program.types import INT64

__all__ = ["is_floating_point", "is_integer", "is_tensor", "numel", "rank", "shape"]


def is_tensor(x: object) -> bool:
    """Whether `x` is a Tensor."""
    return isinstance(x, Tensor)


@method
def is_floating_point(x: Tensor) -> bool:
    """Whether the dtype is a float type."""
    return x.dtype.kind == "f"


@method
def is_integer(x: Tensor) -> bool:
    """Whether the dtype is an integer type."""
    return x.dtype.kind in "iu"


@public
def shape(input: Tensor) -> Tensor:
    """The shape as an int64 tensor."""
    return to_tensor(sizes(as_tensor(input)), INT64)


@method
def numel(x: Tensor) -> Tensor:
    """The number of elements, as a 0-d tensor."""
    return convert(product(sizes(as_tensor(x))), INT64)


@public
def rank(input: Tensor) -> Tensor:
    """The number of axes, as a 0-d tensor."""
    return constant(np.asarray(as_tensor(input).ndim, np.int32))


@tensor_method
def dim(x: Tensor) -> int:
    """The number of axes."""
    return x.ndim


tensor_method(dim, "ndimension")


@tensor_method
def element_size(x: Tensor) -> int:
    """The number of bytes per element."""
    return x.dtype.itemsize


class _ElementCount(int):
    """Called, it gives the shape or one size, as PyTorch's `size` does."""

    shape: Shape

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[as_axis(dim, len(self.shape))]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _size(x: Tensor) -> Any:
    """The number of elements."""
    count = product(sizes(x))
    if isinstance(count, int):
        count = _ElementCount(count)
        count.shape = x.shape
    else:
        count._counted_shape = x.shape
    return count


def _call_traced_count(count: TracedNumber, dim: int | None = None) -> Any:
    shape = vars(count).get("_counted_shape")
    if shape is None:
        raise TypeError("a number is not callable")
    return shape if dim is None else shape[as_axis(dim, len(shape))]


Tensor.size = property(_size)
TracedNumber.__call__ = _call_traced_count  # type: ignore[method-assign]


@tensor_method
def __len__(x: Tensor) -> int:
    if x.ndim == 0:
        raise TypeError("a 0-d tensor has no length")
    return known_length(x, 0, "len()")


@tensor_method
def __iter__(x: Tensor) -> Iterator[Tensor]:
    if x.ndim == 0:
        raise TypeError("cannot iterate over a 0-d tensor")
    return (x[i] for i in range(known_length(x, 0, "iterating here")))


@tensor_method
def __contains__(x: Tensor, value: TensorLike) -> bool:
    return bool((x == value).any())
