"""`grad` with `allow_unused`, where the path taken decides whether a gradient is None."""

import inspect
from typing import Any

from dy2stat import autograd
from dy2stat._core.tensor import Tensor
from dy2stat._tracer.merging.values import Choice
from dy2stat._tracer.state.session import current
from dy2stat.autograd._traced import reached_on_this_path
from dy2stat.program import primitives as prim
from dy2stat.program.types import INT64

_SIGNATURE = inspect.signature(autograd.grad)


def grad(*args: Any, **kwargs: Any) -> list[Any]:
    grads = autograd.grad(*args, **kwargs)
    given = _SIGNATURE.bind(*args, **kwargs).arguments
    if not given.get("allow_unused"):
        return grads
    session = current()
    outputs, inputs, blocked = map(_listed, map(given.get, ("outputs", "inputs", "no_grad_vars")))
    for position, x in enumerate(inputs):
        if grads[position] is None:
            continue
        reached = reached_on_this_path(session, outputs, x, blocked)
        if reached is not None:
            session.has_merged = True
            tag = prim.cast(reached, dtype=INT64)
            grads[position] = Choice(tag, [None, grads[position]], f"gradient {position}")
    return grads


def _listed(tensors: Any) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors or ())
