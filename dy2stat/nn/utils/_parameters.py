"""Treating many parameters, or their gradients, as one vector."""

import math
from collections.abc import Iterable

from dy2stat import _ops as ops
from dy2stat import linalg
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import overwrite
from dy2stat._ops.complex_numbers import from_real_view, real_view
from dy2stat._ops.rearranging import reshaped, window
from dy2stat.autograd._hooks import dense_grad
from dy2stat.nn.functional._arguments import check_shape


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [grad for grad in map(dense_grad, dict.fromkeys(given)) if grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients in place to a joint norm of at most `max_norm`. Returns the old norm.

    `error_if_nonfinite` reads the norm, so it is for eager mode.
    """
    grads = _gradients(parameters)
    if not grads:
        return ops.zeros([])
    with recording(False):
        norms = [linalg.norm(ops.flatten(grad), float(norm_type)) for grad in grads]
        total = linalg.norm(ops.stack(norms), float(norm_type))
        if error_if_nonfinite and not math.isfinite(total._read("error_if_nonfinite=True")):
            raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {float(total)}")
        factor = ops.clip(max_norm / (total + 1e-6), max=1.0)
        for grad in grads:
            overwrite(grad, grad * convert(factor, grad.dtype))
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Keep every element of the gradients between `-clip_value` and `clip_value`, in place."""
    for grad in _gradients(parameters):
        overwrite(grad, from_real_view(ops.clip(real_view(grad), -clip_value, clip_value), grad))


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """All the parameters' elements in one vector, which gradients flow back through."""
    return ops.concat([ops.flatten(parameter) for parameter in parameters])


def vector_to_parameters(
    vec: Tensor, parameters: Iterable[Tensor], name: str | None = None
) -> None:
    """Undo `parameters_to_vector`: copy consecutive pieces of `vec` into the parameters."""
    counts = [(parameter, math.prod(parameter.shape)) for parameter in parameters]
    check_shape("vec", vec, [sum(count for _, count in counts)])
    start = 0
    for parameter, count in counts:
        piece = window(vec, 0, start, count)
        overwrite(parameter, convert(reshaped(piece, tuple(parameter.shape)), parameter.dtype))
        start += count
