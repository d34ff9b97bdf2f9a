"""Derivatives in eager mode and inside compiled functions."""

import typing as _typing

from dy2stat._core import lazy as _lazy
from dy2stat.autograd import _hooks  # noqa: F401  (it attaches methods to Tensor)
from dy2stat.autograd._grad import backward, grad
from dy2stat.autograd._modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled

if _typing.TYPE_CHECKING:
    from dy2stat.autograd._jacobian import Jacobian, hessian, jacobian
    from dy2stat.autograd._pylayer import PyLayer, PyLayerContext

_lazy.defer(
    __name__,
    Jacobian="_jacobian",
    hessian="_jacobian",
    jacobian="_jacobian",
    PyLayer="_pylayer",
    PyLayerContext="_pylayer",
)

__all__ = [
    "Jacobian",
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "set_grad_enabled",
]
