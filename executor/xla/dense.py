"""Rules for matmuls, convolutions and factorisations."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from dy2stat.executor.xla.lowering import Lowering, lowers
from dy2stat.executor.xla.padded import Padded, Traced, positions
from dy2stat.executor.xla.shapes import Sizes
from dy2stat.program import primitives as prim
from dy2stat.program.primitives.convolution import Ints
from dy2stat.program.primitives.linalg.spectra import orientation_weight
from dy2stat.program.types import INT64

_EXACT = lax.Precision.HIGHEST  # by default a GPU would round float32 operands to fewer bits


@lowers(prim.matmul)
def _matmul(at: Lowering, a: Padded, b: Padded, *, transpose_a: bool, transpose_b: bool) -> Padded:
    batch = [*map(at.same, a.extents[:-2], b.extents[:-2])]
    turn_a, turn_b = (-1 if flag else 1 for flag in (transpose_a, transpose_b))
    (rows, inner_a), (inner_b, columns) = a.extents[-2:][::turn_a], b.extents[-2:][::turn_b]
    inner = at.same(inner_a, inner_b)
    summed = [a.ndim - 1 - transpose_a], [a.ndim - 2 + transpose_b]
    left = a.fitted([*batch, *[rows, inner][::turn_a]]).filled(0, summed[0])
    right = b.fitted([*batch, *[inner, columns][::turn_b]]).filled(0, summed[1])
    product = lax.dot_general(left, right, (summed, (range(len(batch)),) * 2), _EXACT)
    return Padded.of(product, [*batch, rows, columns])


def _convolved(
    x: Traced, w: Traced, *, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Traced:
    edges = [(padding[0], padding[1]), (padding[2], padding[3])]
    return lax.conv_general_dilated(
        x, w, stride, edges, rhs_dilation=dilation, feature_group_count=groups, precision=_EXACT
    )


def _transposed(linear: Callable[[Traced], Traced], sizes: Sizes, y: Padded) -> Padded:
    (x,) = jax.linear_transpose(linear, jax.ShapeDtypeStruct(sizes, y.dtype))(y.array)
    return Padded.of(x)


@lowers(prim.conv)
def _conv(at: Lowering, x: Padded, w: Padded, **settings: Any) -> Padded:
    at.refuse_padding()
    return Padded.of(_convolved(x.array, w.array, **settings))


@lowers(prim.conv_input)
def _conv_input(at: Lowering, y: Padded, w: Padded, *, sizes: Sizes, **settings: Any) -> Padded:
    at.refuse_padding()
    return _transposed(lambda x: _convolved(x, w.array, **settings), sizes, y)


@lowers(prim.conv_weight)
def _conv_weight(at: Lowering, x: Padded, y: Padded, *, sizes: Sizes, **settings: Any) -> Padded:
    at.refuse_padding()
    return _transposed(lambda w: _convolved(x.array, w, **settings), sizes, y)


def _on_matrices(rule: Callable[..., list[Traced]]) -> Callable[..., list[Padded]]:
    """For a rule on plain arrays."""

    @functools.wraps(rule)
    def unpadded(at: Lowering, *operands: Padded, **attrs: Any) -> list[Padded]:
        at.refuse_padding()
        if not operands[0].array.size:
            return [Padded.of(jnp.zeros(y.static_shape, y.dtype)) for y in at.op.results]
        return [*map(Padded.of, rule(at, *(jnp.asarray(x.array) for x in operands), **attrs))]

    return unpadded


def _diagonal(a: Traced) -> Traced:
    return jnp.diagonal(a, 0, -2, -1)


@lowers(prim.lu)
@_on_matrices
def _lu(at: Lowering, a: Traced) -> list[Traced]:
    factors, pivots, _ = lax.linalg.lu(a)
    return [factors, pivots.astype(INT64)]


@lowers(prim.cholesky)
@_on_matrices
def _cholesky(at: Lowering, a: Traced, *, check: bool) -> list[Traced]:
    """XLA does not tell where it stopped, so a status other than 0 counts as a fault too."""
    factor = lax.linalg.cholesky(a, symmetrize_input=False)
    at.require(jnp.all(_diagonal(factor) > 0))
    return [factor, jnp.zeros(a.shape[:-2], INT64)]


@lowers(prim.qr)
@_on_matrices
def _qr(at: Lowering, a: Traced) -> list[Traced]:
    return [*lax.linalg.qr(a, full_matrices=False)]


def _finite(at: Lowering, a: Traced) -> Traced:
    """An iteration on NaN need not end."""
    is_finite = jnp.isfinite(a)
    at.require(jnp.all(is_finite))
    return jnp.where(is_finite, a, 0)


def _orientations(vectors: Traced) -> Traced:
    weights = orientation_weight(positions(vectors.shape, vectors.ndim - 2)).astype(vectors.dtype)
    return jnp.where(jnp.sum(weights * vectors, -2, keepdims=True) < 0, -1, 1).astype(vectors.dtype)


@lowers(prim.eigh)
@_on_matrices
def _eigh(at: Lowering, a: Traced, *, oriented: bool) -> list[Traced]:
    vectors, values = lax.linalg.eigh(_finite(at, jnp.tril(a)), symmetrize_input=False)
    return [values, vectors * _orientations(vectors) if oriented else vectors]


@lowers(prim.svd)
@_on_matrices
def _svd(at: Lowering, a: Traced, *, oriented: bool) -> list[Traced]:
    u, values, vh = lax.linalg.svd(_finite(at, a), full_matrices=False)
    signs = _orientations(vh.mT) if oriented else 1
    return [u * signs, values, vh.mT * signs]


@lowers(prim.solve_triangular)
@_on_matrices
def _solve_triangular(
    at: Lowering, a: Traced, b: Traced, *, lower: bool, transpose: bool, unit: bool, check: bool
) -> list[Traced]:
    if check and not unit:
        at.require(jnp.all(_diagonal(a) != 0))
    elif not unit:
        a = jnp.where(jnp.eye(a.shape[-1], dtype=bool) & (a == 0), 1, a)
    return [
        lax.linalg.triangular_solve(
            a, b, left_side=True, lower=lower, transpose_a=transpose, unit_diagonal=unit
        )
    ]


@lowers(prim.swap_rows)
@_on_matrices
def _swap_rows(at: Lowering, x: Traced, pivots: Traced, *, reverse: bool) -> list[Traced]:
    rows, own = x.shape[-2], positions(pivots.shape, pivots.ndim - 1)
    pivots = jnp.where((own < pivots) & (pivots < rows), pivots, own)
    order = lax.linalg.lu_pivots_to_permutation(pivots.astype(jnp.int32), rows)
    order = jnp.argsort(order, -1) if reverse else order
    return [jnp.take_along_axis(x, order[..., None], -2, mode="clip")]
