"""Random tensors. The generator's state is a tensor, so compiled functions advance it too."""

import math
import os
import threading
from collections.abc import Callable, Sequence

import numpy as np

from dy2stat._core import writes
from dy2stat._core.dispatch import apply, constant, sizes
from dy2stat._core.dtypes import DTypeLike, default_float
from dy2stat._core.promotion import as_tensor, convert, result_dtype
from dy2stat._core.state import at_once, state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._ops.arguments import (
    Scalar,
    ShapeLike,
    as_float,
    as_int,
    as_shape,
    as_size,
    check_ndim,
    common_shape,
    dtype_or,
    invalid,
    require,
)
from dy2stat._ops.calling import method, public, spread_sizes
from dy2stat._ops.extents import Size, surely
from dy2stat._ops.rearranging import window, with_axis
from dy2stat._ops.storage import fitted, update
from dy2stat.program import primitives as prim
from dy2stat.program.primitives.random import RANDOM_STRIDE
from dy2stat.program.types import FLOAT32, FLOAT64, INT64, Array, DType, real_dtype

__all__ = [
    "bernoulli", "get_rng_state", "multinomial", "normal", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "seed", "set_rng_state", "standard_normal",
    "uniform",
]  # fmt: skip


def _key_for(seed: int) -> Array:
    """Each draw adds 1 to the key, so neighbouring seeds must start far apart."""
    return np.asarray(seed * RANDOM_STRIDE % 2**64, np.uint64).astype(INT64)


generator_key = wrap(_key_for(int.from_bytes(os.urandom(8))))
_lease = threading.RLock()

Run = Callable[[Sequence[Tensor]], list[Tensor]]


def with_leased_key(run: Run, position: int) -> Run:
    """Wraps a run that reads the generator's key, and gives the next as result `position`.

    One thread at a time draws from that key. Others do not wait: they start from a random one.
    """

    def leased(tensors: Sequence[Tensor]) -> list[Tensor]:
        is_ours = _lease.acquire(blocking=False)
        try:
            if not is_ours:
                fresh = wrap(_key_for(int.from_bytes(os.urandom(8))))
                tensors = [fresh if x is generator_key else x for x in tensors]
            results = run(tensors)
            generator_key._data = results[position]._data
            return results
        finally:
            if is_ours:
                _lease.release()

    return leased


def _advance(keys: Sequence[Tensor]) -> list[Tensor]:
    key = prim.copy(keys[0])
    return [key, prim.add(key, 1)]


_next_key = with_leased_key(_advance, 1)


@at_once()
def seed(seed: int) -> None:
    """Restart the generator, so that the draws from here on can be repeated."""
    writes.overwrite(generator_key, constant(_key_for(as_int(seed))))


@public
def get_rng_state() -> list[Tensor]:
    """The generator's state, for `set_rng_state`."""
    return [prim.copy(generator_key)]


@public
def set_rng_state(state_list: Sequence[Tensor]) -> None:
    """Put the generator back to where `get_rng_state` found it."""
    writes.overwrite(generator_key, fitted(as_tensor(state_list[0]), generator_key))


def _fractions(shape: tuple[Size, ...], dtype: DType, seed: int = 0) -> Tensor:
    """Uniform on [0, 1), in float64 if that is asked for and otherwise in float32."""
    if dtype.kind != "f":
        raise invalid(f"draws floats, not {dtype}", TypeError)
    if seed:
        key = constant(_key_for(seed))
    elif state.trace is None:
        key, _ = _next_key([generator_key])
    else:
        key, following = _advance([generator_key])
        writes.overwrite(generator_key, following)
    return apply(prim.random, key, sizes=shape, dtype=FLOAT64 if dtype == FLOAT64 else FLOAT32)


def _scaled(x: Tensor, scale: Scalar, shift: Scalar) -> Tensor:
    if isinstance(scale, Tensor) or scale != 1:
        x = x * scale
    return x + shift if isinstance(shift, Tensor) or shift != 0 else x


@public
def uniform(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    min: Scalar = 0,
    max: Scalar = 1.0,
    seed: int = 0,
) -> Tensor:
    """Numbers spread evenly from `min` to `max`. A nonzero `seed` always gives the same ones."""
    wanted = dtype_or(dtype, default_float())
    if wanted.kind == "c":
        pairs = uniform((*as_shape(shape), 2), real_dtype(wanted), min, max, seed)
        return apply(prim.as_complex, pairs)
    return convert(_scaled(_fractions(as_shape(shape), wanted, seed), max - min, min), wanted)


@public
@spread_sizes(0)
def rand(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """Numbers spread evenly over [0, 1)."""
    return uniform(shape, dtype)


@public
def standard_normal(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """Normal numbers with mean 0 and variance 1."""
    wanted, extent = dtype_or(dtype, default_float()), as_shape(shape)
    if wanted.kind == "c":  # each part has half of the variance
        pairs = standard_normal((*extent, 2), real_dtype(wanted))
        return apply(prim.as_complex, pairs * math.sqrt(0.5))
    radius = prim.sqrt(-2 * prim.log(1 - _fractions(extent, wanted)))  # Box and Muller's method
    return convert(radius * prim.cos(math.tau * _fractions(extent, wanted)), wanted)


@public
@spread_sizes(0)
def randn(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """Normal numbers with mean 0 and variance 1."""
    return standard_normal(shape, dtype)


@public
def normal(mean: Scalar = 0.0, std: Scalar = 1.0, shape: ShapeLike | None = None) -> Tensor:
    """Normal numbers. Without `shape`, they take the shape of `mean` and `std`."""
    if shape is None:
        shape = common_shape(*[sizes(as_tensor(x)) for x in (mean, std)])
    return _scaled(standard_normal(shape, result_dtype(mean, std, floating=True)), std, mean)


@public
def rand_like(x: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    """`rand` in the shape and by default the dtype of `x`."""
    return uniform(sizes(x), dtype_or(dtype, x.dtype))


@public
def randn_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """`randn` in the shape and by default the dtype of `x`."""
    return standard_normal(sizes(x), dtype_or(dtype, x.dtype))


@public
def randint(
    low: Size = 0, high: Size = None, shape: ShapeLike = (1,), dtype: DTypeLike | None = None
) -> Tensor:
    """Integers from `low` to just before `high`; or from 0 to before `low`."""
    low, high = (0, as_size(low)) if high is None else (as_size(low), as_size(high))
    if surely(low >= high):
        raise invalid(f"there is no integer from {low} to before {high}")
    offsets = convert(_fractions(as_shape(shape), FLOAT64) * (high - low), INT64)
    return convert(_scaled(offsets, 1, low), dtype_or(dtype, INT64))


@public
def randint_like(
    x: Tensor, low: Size = 0, high: Size = None, dtype: DTypeLike | None = None
) -> Tensor:
    """`randint` in the shape and by default the dtype of `x`."""
    return randint(low, high, sizes(x), dtype_or(dtype, x.dtype))


@public
def randperm(n: Size, dtype: DTypeLike = "int64") -> Tensor:
    """The integers below `n` in a random order."""
    order = prim.argsort(_fractions(as_shape([n]), FLOAT64), axis=0)
    return convert(order, dtype_or(dtype, INT64))


@public
def bernoulli(x: Tensor, p: float | None = None) -> Tensor:
    """Ones with the probabilities in `x`, or with probability `p`, and zeros otherwise."""
    x = as_float(x)
    return convert(_fractions(sizes(x), x.dtype) < (x if p is None else p), x.dtype)


@method
def multinomial(x: Tensor, num_samples: Size = 1, replacement: bool = False) -> Tensor:
    """Positions along the last axis, each drawn in proportion to its weight in `x`."""
    weights = convert(prim.detach(as_tensor(x)), FLOAT64)
    check_ndim(weights, 1, 2)
    (*rows, classes), last = sizes(weights), weights.ndim - 1
    (count,) = as_shape([num_samples])
    require(
        (weights >= 0).all() & weights.isfinite().all(), "weights must be finite and not negative"
    )
    choices = weights.count_nonzero(-1)
    require((choices >= (1 if replacement else count)).all(), "too few weights are above zero")
    if replacement:
        bounds = prim.cumsum(weights, axis=last)
        points = _fractions((*rows, count), FLOAT64) * window(bounds, last, classes - 1, 1)
        passed = convert(with_axis(bounds, -2) <= with_axis(points, -1), INT64)
        return apply(prim.sum_, passed, axes=(last + 1,))
    # A race of exponential clocks: each rings at the rate of its weight.
    times = _waiting_times(sizes(weights), FLOAT64) / weights
    return window(prim.argsort(times, axis=last), last, 0, count)


def _waiting_times(shape: tuple[Size, ...], dtype: DType) -> Tensor:
    return -apply(prim.log1p, -_fractions(shape, dtype))


@method
def uniform_(x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0) -> Tensor:
    """Fill the tensor with numbers spread evenly from `min` to `max`."""
    return update(x, lambda old: uniform(sizes(old), old.dtype, min, max, seed))


@method
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill the tensor with normal numbers."""
    return update(x, lambda old: _scaled(randn_like(old), std, mean))


@method
def exponential_(x: Tensor, lam: float = 1.0) -> Tensor:
    """Fill the tensor with exponential numbers of rate `lam`."""
    return update(x, lambda old: _waiting_times(sizes(old), old.dtype) / lam)
