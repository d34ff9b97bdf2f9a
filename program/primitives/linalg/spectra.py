"""Eigenvalues and singular values, their vectors, and the pseudo-inverse."""

import numpy as np

from dy2stat.program.primitive import History, Operand, Primitive, sample
from dy2stat.program.primitives.checks import common_dtype
from dy2stat.program.primitives.elementwise import abs_, and_, eq, where
from dy2stat.program.primitives.linalg.matrices import (
    DEFINITE,
    ON_BAD_MATRIX,
    REGULAR,
    Operands,
    as_row,
    diagonal,
    each_matrix,
    largest_magnitude,
    per_column,
    square_type,
    symmetric_part,
    tall_type,
    times,
    transposed,
)
from dy2stat.program.primitives.linalg.ties import DividedDifferences, differences, over_gaps, sums
from dy2stat.program.primitives.shapes import full_like
from dy2stat.program.types import Array, TensorType, may_equal


def orientation_weight(position: Operand) -> Operand:
    """An oriented vector has a positive product with these, for ints of any kind.

    They follow no pattern, so the vectors of a structured matrix are not orthogonal to them.
    """
    mixed = (position + 1) * 2654435761
    return ((mixed ^ (mixed >> 16)) & 65535) + 1


def _orientations(vectors: Array) -> Array:
    weights = orientation_weight(np.arange(vectors.shape[-2])).astype(vectors.dtype)
    return np.where(weights[None] @ vectors < 0, -1, 1).astype(vectors.dtype)


def _check_finite(a: Array) -> None:
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("the matrix cannot be factorised: it holds NaN or infinity")


def _recomposed(left: Operand, weights: Operand, right: Operand) -> Operand:
    return times(left * as_row(weights), right, transpose_b=True)


def _is_unused(*turns: Operand) -> Operand:
    """For each pair of vectors, whether neither has a gradient along the other."""
    return eq(symmetric_part(sum(map(abs_, turns[1:]), abs_(turns[0]))), 0)


def _total(*terms: Operand | None) -> Operand:
    first, *others = (term for term in terms if term is not None)
    return sum(others, first)


# Symmetric matrices


def _eigh_type(a: TensorType, *, oriented: bool) -> list[TensorType]:
    return [per_column(square_type(a)), a]


def _eigh(a: Array, *, oriented: bool) -> tuple[Array, Array]:
    if not np.isfinite(a).all():
        _check_finite(np.tril(a))
    values, vectors = np.linalg.eigh(a)
    return values, vectors * _orientations(vectors) if oriented else vectors


def _eigh_vjp(
    grads: Operands, out: Operands, a: Operand, *, oriented: bool, history: History
) -> Operand:
    (slopes, grad_vectors), (values, vectors) = grads, out
    by_values = by_vectors = None
    if slopes is not None and isinstance(a, np.ndarray):  # no further derivative can follow
        by_values = _recomposed(vectors, slopes, vectors)
    elif slopes is not None:
        by_values = from_eigenvalues(a, values, slopes, exposed=history.is_exposed(0))
    if grad_vectors is not None:
        turns = times(vectors, grad_vectors, transpose_a=True)
        inner = over_gaps(turns, differences, values, slopes is None or _is_unused(turns))
        by_vectors = times(times(vectors, inner), vectors, transpose_b=True)
    return _total(by_values, by_vectors)


# The ascending eigenvalues, and the eigenvectors as columns. Unless they are `oriented`, their
# signs are those that LAPACK happens to give.
eigh: Primitive = Primitive(
    "eigh",
    _eigh_type,
    _eigh,
    vjp=[_eigh_vjp],
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    symmetric=True,
    reads_history=True,
    samples=[sample(DEFINITE, oriented=True), sample(DEFINITE[0], oriented=False)],
)


def _recomposition_type(a: TensorType, values: TensorType, slopes: TensorType) -> TensorType:
    common_dtype(a, values, slopes)
    if not all(may_equal(x.shape, per_column(a).shape) for x in (values, slopes)):
        raise ValueError(f"{values} and {slopes} do not have one number for each column of {a}")
    return a


def _from_eigenvalues_type(
    a: TensorType, values: TensorType, slopes: TensorType, *, exposed: bool
) -> TensorType:
    return _recomposition_type(square_type(a), values, slopes)


def _from_eigenvalues(a: Operand, _values: Operand, slopes: Operand, *, exposed: bool) -> Operand:
    _, vectors = eigh(a, oriented=True)
    return _recomposed(vectors, slopes, vectors)


def _from_eigenvalues_vjp(
    grad: Operand,
    _: Operand,
    a: Operand,
    _values: Operand,
    slopes: Operand,
    *,
    exposed: bool,
    history: History,
) -> Operands:
    values, vectors = eigh(a, oriented=True)
    inner = times(vectors, times(symmetric_part(grad), vectors), transpose_a=True)
    quotients = DividedDifferences(values, slopes, history, exposed, at_zero=False)
    left = times(vectors, quotients.between(differences) * inner)
    return [times(left, vectors, transpose_b=True), None, diagonal(inner)]


# `V diag(slopes) V^T` for the eigenvectors V of `a`: the gradient of a function of the eigenvalues.
# `values` is not read. It marks what the slopes were computed from, which `ties.py` needs; and if
# `exposed`, a part of that computation lies beyond a region's boundary.
from_eigenvalues: Primitive = Primitive(
    "from_eigenvalues",
    _from_eigenvalues_type,
    _from_eigenvalues,
    vjp=_from_eigenvalues_vjp,
    decomposition=_from_eigenvalues,
    linear=[2],
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    symmetric=True,
    reads_history=True,
    samples=[sample(DEFINITE, (2, 3), (2, 3), exposed=False)],
)

# General matrices, no wider than high


def _svd_type(a: TensorType, *, oriented: bool) -> list[TensorType]:
    return [tall_type(a), per_column(a), per_column(a, axes=2)]


def _svd(a: Array, *, oriented: bool) -> tuple[Array, Array, Array]:
    _check_finite(a)
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    signs = _orientations(vh.swapaxes(-1, -2)) if oriented else 1
    return u * signs, values, vh.swapaxes(-1, -2) * signs


def _may_be_tall(a: Operand) -> bool:
    return a.shape[-1] is None or a.shape[-1] != a.shape[-2]


def _svd_vjp(
    grads: Operands, out: Operands, a: Operand, *, oriented: bool, history: History
) -> Operand:
    (grad_u, slopes, grad_v), (u, values, v) = grads, out
    by_values = by_vectors = None
    if slopes is not None and isinstance(a, np.ndarray):  # no further derivative can follow
        by_values = _recomposed(u, slopes, v)
    elif slopes is not None:
        by_values = from_singular_values(a, values, slopes, exposed=history.is_exposed(1))
    if grad_u is not None or grad_v is not None:
        by_vectors = _through_singular_vectors(grad_u, grad_v, out, slopes is None)
    return _total(by_values, by_vectors)


def _through_singular_vectors(
    grad_u: Operand | None, grad_v: Operand | None, out: Operands, are_values_unused: bool
) -> Operand:
    u, values, v = out
    turns_u, turns_v = (
        full_like(v, 0) if grad is None else times(vectors, grad, transpose_a=True)
        for vectors, grad in ((u, grad_u), (v, grad_v))
    )
    is_unused = are_values_unused or _is_unused(turns_u, turns_v)
    together = over_gaps(turns_u + turns_v, differences, values, is_unused)
    apart = over_gaps(turns_u - turns_v, sums, values, is_unused)
    left = times(u, together + apart)
    if grad_u is not None and _may_be_tall(u):
        outside, row = grad_u - times(u, turns_u), as_row(values)  # what leaves the span of U
        left = left + outside / where(and_(eq(row, 0), eq(outside, 0)), 1, row)
    return times(left, v, transpose_b=True)


# U, the descending singular values, and V. If `oriented`, the columns of V are as those of `eigh`.
svd: Primitive = Primitive(
    "svd",
    _svd_type,
    _svd,
    vjp=[_svd_vjp],
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    reads_history=True,
    samples=[sample(REGULAR[..., :2], oriented=True), sample(REGULAR[1], oriented=True)],
)


def _from_singular_values_type(
    a: TensorType, values: TensorType, slopes: TensorType, *, exposed: bool
) -> TensorType:
    return _recomposition_type(tall_type(a), values, slopes)


def _from_singular_values(
    a: Operand, _values: Operand, slopes: Operand, *, exposed: bool
) -> Operand:
    u, _, v = svd(a, oriented=True)
    return _recomposed(u, slopes, v)


def _from_singular_values_vjp(
    grad: Operand,
    _: Operand,
    a: Operand,
    _values: Operand,
    slopes: Operand,
    *,
    exposed: bool,
    history: History,
) -> Operands:
    u, values, v = svd(a, oriented=True)
    along_v = times(grad, v)
    inner = times(u, along_v, transpose_a=True)
    symmetric = symmetric_part(inner)
    quotients = DividedDifferences(values, slopes, history, exposed, at_zero=True)
    mixed = quotients.between(differences) * symmetric
    left = times(u, mixed + quotients.between(sums) * (inner - symmetric))
    if _may_be_tall(u):
        left = left + (along_v - times(u, inner)) * quotients.from_zero()
    return [times(left, v, transpose_b=True), None, diagonal(inner)]


# `U diag(slopes) V^T`, which is to `svd` what `from_eigenvalues` is to `eigh`.
from_singular_values: Primitive = Primitive(
    "from_singular_values",
    _from_singular_values_type,
    _from_singular_values,
    vjp=_from_singular_values_vjp,
    decomposition=_from_singular_values,
    linear=[2],
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    reads_history=True,
    samples=[sample(REGULAR[..., :2], (2, 2), (2, 2), exposed=False)],
)


def _pinv_type(a: TensorType, cutoff: TensorType) -> TensorType:
    common_dtype(tall_type(a), cutoff)
    if not may_equal(cutoff.shape, (*a.shape[:-2], 1, 1)):
        raise ValueError(f"{cutoff} is not one number for each matrix of {a}")
    return TensorType(a.dtype, (*a.shape[:-2], a.shape[-1], a.shape[-2]))


def _pinv(a: Operand, cutoff: Operand) -> Operand:
    u, values, v = svd(a, oriented=True)
    row = as_row(values)
    counts = row > cutoff * largest_magnitude(row)
    return times(v * where(counts, 1 / row, 0), u, transpose_b=True)


def _pinv_vjp(grad: Operand, out: Operand, a: Operand, _cutoff: Operand) -> Operand:
    """The rule holds while the rank stays, and unlike that of `svd` also where values tie."""
    near = times(grad, out, transpose_b=True)
    left = times(grad, times(out, out, transpose_b=True), transpose_a=True)
    right = times(out, transposed(near), transpose_a=True)
    outside_columns = left - times(a, times(out, left))
    outside_rows = right - times(right, times(out, a))
    return outside_columns + outside_rows - times(out, near, transpose_a=True)


# The pseudo-inverse, where singular values up to `cutoff` times the largest count as 0.
pinv = Primitive(
    "pinv",
    _pinv_type,
    _pinv,
    vjp=[_pinv_vjp],
    decomposition=_pinv,
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    samples=[sample(REGULAR[..., :2], np.full((2, 1, 1), 1e-3))],
)
