"""Between the cotangents of a backward pass and the tensors that the user's code sees."""

import numpy as np

from dy2stat._core.graph.node import Gradient
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat.program import primitives as prim
from dy2stat.program.types import DType


def as_tensor(grad: Gradient) -> Tensor:
    return grad if isinstance(grad, Tensor) else wrap(np.asarray(grad))


def checked_gradient(
    grad: object, shape: tuple[int, ...], dtype: DType, source: str, create_graph: bool
) -> Gradient:
    """A gradient that the user's code returned, in the form that the pass uses."""
    if not isinstance(grad, Tensor):
        raise TypeError(f"{source} must return a Tensor or None, not {type(grad).__name__}")
    if (grad._data.shape if state.trace is None else tuple(grad.shape)) != shape:
        raise ValueError(f"{source} returned shape {grad.shape} for a tensor of {list(shape)}")
    result = prim.cast(grad, dtype=dtype)
    return result if create_graph else result._data
