"""Transforms of functions, with the signatures and the meaning of `torch.func`."""

from dy2stat.func._derivatives import grad, grad_and_value, jvp, vjp
from dy2stat.func._jacobians import hessian, jacfwd, jacrev
from dy2stat.func._layers import functional_call, stack_module_state
from dy2stat.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
