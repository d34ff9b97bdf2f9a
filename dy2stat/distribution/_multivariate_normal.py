"""The normal distribution of vectors."""

import math

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    ShapeLike,
    TensorLike,
    as_values,
    check_ndim,
    common_shape,
    fits,
    shown,
)
from dy2stat._ops.rearranging import stretched
from dy2stat.distribution._base import Distribution
from dy2stat.distribution._numerics import parameters
from dy2stat.linalg import cholesky, triangular_solve


def _half_log_determinant(factor: Tensor) -> Tensor:
    return ops.sum(ops.log(ops.diagonal(factor, 0, -2, -1)), -1)


def _whitened_square(factor: Tensor, columns: Tensor) -> Tensor:
    return ops.sum(triangular_solve(factor, columns, upper=False) ** 2, [-2, -1])


class MultivariateNormal(Distribution):
    """Normal vectors around `loc`. Give the covariance, its inverse, or its Cholesky factor."""

    def __init__(
        self,
        loc: TensorLike,
        covariance_matrix: TensorLike = None,
        precision_matrix: TensorLike = None,
        scale_tril: TensorLike = None,
    ) -> None:
        matrices = [covariance_matrix, precision_matrix, scale_tril]
        given = [matrix for matrix in matrices if matrix is not None]
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal takes one of covariance_matrix, precision_matrix and scale_tril"
            )
        self.loc, matrix = parameters(loc, *given)
        self.covariance_matrix, self.precision_matrix, self.scale_tril = (
            None if each is None else matrix for each in matrices
        )
        check_ndim(matrix, 2)
        event = sizes(matrix)[-1:]
        if not fits(sizes(matrix)[-2:], (sizes(self.loc)[-1:] or event) * 2):
            raise ValueError(
                f"MultivariateNormal: a loc of shape {shown(self.loc)} does not fit a matrix of "
                f"shape {shown(matrix)}"
            )
        super().__init__(common_shape(sizes(self.loc)[:-1], sizes(matrix)[:-2]), event)
        # A matrix that is not trained is factorised once.
        self._fixed_factor = self._factorised() if matrix.stop_gradient else None

    def _factorised(self) -> Tensor:
        if self.scale_tril is not None:
            return ops.tril(self.scale_tril)
        if self.covariance_matrix is not None:
            return cholesky(self.covariance_matrix)
        assert self.precision_matrix is not None
        # With rows and columns reversed, the factor of the precision is upper triangular.
        upper = ops.flip(cholesky(ops.flip(self.precision_matrix, [-2, -1])), [-2, -1])
        return triangular_solve(upper, ops.eye(sizes(upper)[-1], dtype=upper.dtype), transpose=True)

    def _factor(self) -> Tensor:
        return self._factorised() if self._fixed_factor is None else self._fixed_factor

    @property
    def mean(self) -> Tensor:
        return stretched(self.loc, self._extend_shape(()))

    @property
    def variance(self) -> Tensor:
        return stretched(ops.sum(self._factor() ** 2, -1), self._extend_shape(()))

    def rsample(self, shape: ShapeLike = ()) -> Tensor:
        noise = ops.randn(self._extend_shape(shape), self.loc.dtype)
        return (
            self.loc + ops.matmul(noise[..., None, :], self._factor(), transpose_y=True)[..., 0, :]
        )

    def log_prob(self, value: TensorLike) -> Tensor:
        factor, offset = self._factor(), as_values(value, self.loc.dtype) - self.mean
        return -_whitened_square(factor, offset[..., None]) / 2 - self._log_normaliser(factor)

    def _log_normaliser(self, factor: Tensor) -> Tensor:
        return _half_log_determinant(factor) + self._event_shape[0] * (math.log(math.tau) / 2)

    def entropy(self) -> Tensor:
        return self._for_each(self._log_normaliser(self._factor()) + self._event_shape[0] / 2)

    def _divergence(self, other: "MultivariateNormal") -> Tensor:
        own, factor, offset = self._factor(), other._factor(), self.mean - other.mean
        spread = _whitened_square(factor, own) + _whitened_square(factor, offset[..., None])
        volumes = _half_log_determinant(factor) - _half_log_determinant(own)
        return volumes + (spread - self._event_shape[0]) / 2
