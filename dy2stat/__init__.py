"""A static-graph compiler for models that differentiate inside themselves."""

from dy2stat import autograd
from dy2stat._core import operators as _operators  # noqa: F401  (it attaches methods to Tensor)
from dy2stat._core.dtypes import get_default_dtype, set_default_dtype
from dy2stat._core.tensor import Tensor
from dy2stat.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled

__version__ = "0.1.0"

__all__ = [
    "Tensor",
    "autograd",
    "enable_grad",
    "get_default_dtype",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_default_dtype",
    "set_grad_enabled",
]
