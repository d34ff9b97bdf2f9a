"""Many eager tensors as one numpy vector, and back."""

from collections.abc import Iterator, Sequence

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat.program import primitives as prim
from dy2stat.program.types import Array


def real_array(array: Array) -> Array:
    """A complex array as its parts, side by side. Any other stays."""
    return prim.as_real(array) if array.dtype.kind == "c" else array


def joined_gradients(tensors: Sequence[Tensor]) -> Array:
    """A new vector of all the gradients, with zeros for a tensor that has none or is frozen."""
    grads = [
        np.zeros_like(x._data) if x._grad is None or x._stopped else x._grad._data for x in tensors
    ]
    return np.concatenate([*map(real_array, grads)], axis=None)


def pieces(vector: Array, tensors: Sequence[Tensor]) -> Iterator[Array]:
    """Consecutive parts of the vector, with the shapes and dtypes of the tensors."""
    end = 0
    for tensor in tensors:
        like = real_array(tensor._data)
        start, end = end, end + like.size
        piece = vector[start:end].reshape(like.shape).astype(like.dtype, copy=False)
        yield piece if like is tensor._data else prim.as_complex(piece)
