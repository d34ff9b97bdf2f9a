"""Rules for the primitives that combine or order the elements along axes."""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2stat.executor.xla.lowering import Lowering, lowers
from dy2stat.executor.xla.padded import Padded, Traced
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Primitive
from dy2stat.program.types import BOOL, INT64, DType


def _least(dtype: DType) -> float:
    return False if dtype == BOOL else -np.inf if dtype.kind == "f" else np.iinfo(dtype).min


def _greatest(dtype: DType) -> float:
    return True if dtype == BOOL else np.inf if dtype.kind == "f" else np.iinfo(dtype).max


# Each reduction, and for a dtype the padding that leaves its result as it is.
_REDUCTIONS: dict[Primitive, tuple[Callable[..., Traced], Callable[[DType], float]]] = {
    prim.sum_: (functools.partial(jnp.sum, promote_integers=False), lambda _: 0),
    prim.prod: (functools.partial(jnp.prod, promote_integers=False), lambda _: 1),
    prim.max_: (jnp.max, _least),
    prim.min_: (jnp.min, _greatest),
    prim.argmax: (lambda x, axes: jnp.argmax(x, *axes), _least),
    prim.argmin: (lambda x, axes: jnp.argmin(x, *axes), _greatest),
}


@lowers(*_REDUCTIONS)
def _reduce(
    at: Lowering, x: Padded, *, axes: Sequence[int] = (), axis: int | None = None
) -> Padded:
    reduce, neutral = _REDUCTIONS[at.op.primitive]
    axes = axes if axis is None else (axis,)
    if neutral in (_least, _greatest):
        for each in axes:
            at.require(x.extents[each].size > 0)
    kept = [extent for each, extent in enumerate(x.extents) if each not in axes]
    return Padded.of(reduce(x.filled(neutral(x.dtype), axes), axes), kept)


# A scan reaches the padding only after the live elements.


@lowers(prim.cumsum)
def _cumsum(at: Lowering, x: Padded, *, axis: int) -> Padded:
    return x.holding(lax.cumsum(x.array, axis))


@lowers(prim.cummax)
def _cummax(at: Lowering, x: Padded, *, axis: int) -> Padded:
    return x.holding(lax.associative_scan(lax.max, jnp.asarray(x.array), axis=axis))


@lowers(prim.recurrence)
def _recurrence(at: Lowering, factor: Padded, term: Padded, *, axis: int) -> Padded:
    def compose(earlier: Sequence[Traced], later: Sequence[Traced]) -> list[Traced]:
        carried = jnp.where(earlier[1] == 0, earlier[1], later[0] * earlier[1])
        return [earlier[0] * later[0], later[1] + carried]

    extents = [*map(at.same, factor.extents, term.extents)]
    steps = [jnp.asarray(x.fitted(extents).array) for x in (factor, term)]
    return Padded.of(lax.associative_scan(compose, steps, axis=axis)[1], extents)


@lowers(prim.argsort)
def _argsort(at: Lowering, x: Padded, *, axis: int) -> Padded:
    last = np.nan if x.dtype.kind == "f" else _greatest(x.dtype)
    return x.holding(jnp.argsort(x.filled(last, [axis]), axis, stable=True).astype(INT64))
