"""Derivatives in eager mode and inside compiled functions."""

from dy2stat.autograd import _hooks  # noqa: F401  (it attaches methods to Tensor)
from dy2stat.autograd._grad import backward, grad
from dy2stat.autograd._jacobian import Jacobian, hessian, jacobian
from dy2stat.autograd._modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from dy2stat.autograd._pylayer import PyLayer, PyLayerContext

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
