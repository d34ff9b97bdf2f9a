"""The quotients in the derivatives of `eigh` and `svd`, which are 0 / 0 where two values tie.

The gradient of a function g of the values alone is `V diag(g') V^T`, and its derivative holds
`(g'[i] - g'[j]) / (values[i] - values[j])`. At a tie that tends to `g''[i, i] - g''[i, j]`, which
no rule can see in `g'`. So the rule asks the engine for one product of `g''` with a probe vector.
As g treats tied values alike, the response differs between them by that limit times the probe's
difference.
"""

import contextvars
from collections.abc import Callable

import numpy as np

from dy2stat.program.primitive import History, Operand
from dy2stat.program.primitives.elementwise import abs_, and_, cast, detach, not_, or_, sqrt, where
from dy2stat.program.primitives.linalg.matrices import (
    as_row,
    count,
    largest_magnitude,
    on_diagonal,
    per_matrix,
    transposed,
    width,
)
from dy2stat.program.primitives.shapes import full_like, iota, reshape, shape_of

# From a row of one number for each value, a matrix of one number for each pair of values.
Pairing = Callable[[Operand], Operand]

_VALUES, _SLOPES = 1, 2  # among the operands of `from_eigenvalues` and `from_singular_values`
_is_probing = contextvars.ContextVar("is_probing", default=False)


def differences(row: Operand) -> Operand:
    return row - transposed(row)


def sums(row: Operand) -> Operand:
    """The differences from the negated values, which a singular value ties with at 0."""
    return row + transposed(row)


def _noise(x: Operand) -> float:
    """A relative size that rounding errors stay well below."""
    return float(np.finfo(x.dtype).eps) ** 0.75


def over_gaps(
    turns: Operand, pairing: Pairing, values: Operand, is_unused: Operand | bool
) -> Operand:
    """The skew part of `turns` over the gaps: how the gradient of vectors reaches their matrix.

    At a tie the vectors are one basis of many. If the skew part vanishes there and `is_unused`
    says that the values play no part, the result does not depend on which, and this gives 0.
    """
    skew, gaps = (turns - transposed(turns)) * 0.5, pairing(as_row(values))
    is_tie = abs_(gaps) <= _noise(gaps) * largest_magnitude(as_row(values))
    is_moot = and_(is_tie, abs_(skew) <= _noise(gaps) * largest_magnitude(turns))
    is_moot = or_(on_diagonal(skew), is_moot if is_unused is True else and_(is_moot, is_unused))
    return where(is_moot, 0, skew / where(is_moot, 1, gaps))


class DividedDifferences:
    """The divided differences of the slopes `g'` over the values, with their limits at ties."""

    def __init__(
        self, values: Operand, slopes: Operand, history: History, exposed: bool, at_zero: bool
    ) -> None:
        """With `at_zero`, a value also ties with 0."""
        self._values, self._slopes = as_row(values), as_row(slopes)
        self._scale = detach(largest_magnitude(self._values))
        self._reach = float(np.finfo(values.dtype).eps) ** 0.5 * self._scale
        is_near = abs_(differences(self._values)) <= self._reach
        ties = count(and_(is_near, not_(on_diagonal(is_near))), values, 2)
        if at_zero:
            ties = ties + count(self._values <= self._reach, values, 2)
        self._probe = cast(iota(sizes=(width(values),)), dtype=values.dtype) + 1
        self._probe = as_row(full_like(values, 0) + self._probe)
        masked = reshape(where(per_matrix(ties) > 0, self._probe, 0), sizes=shape_of(values))
        response = _response(history, detach(masked))
        self._is_known = response is not None and not exposed
        self._response = as_row(full_like(values, 0) if response is None else detach(response))

    def between(self, pairing: Pairing) -> Operand:
        """The quotient for each pair of values, with zeros on the diagonal."""
        return self._quotients(pairing, sums(abs_(self._slopes)), on_diagonal(self._values))

    def from_zero(self) -> Operand:
        """The row of each slope over its value."""
        return self._quotients(lambda row: row, abs_(self._slopes), np.False_)

    def _quotients(self, pairing: Pairing, size: Operand, is_skipped: Operand) -> Operand:
        gap, rise = pairing(self._values), pairing(self._slopes)
        limit = pairing(self._response) / where(is_skipped, 1, pairing(self._probe))
        # A function that tells tied values apart has slopes that the limit does not explain.
        is_explained = abs_(rise - limit * gap) <= _noise(gap) * (size + abs_(limit) * self._scale)
        reach = self._reach if self._is_known else _noise(gap) * self._scale
        is_tie = and_(and_(abs_(gap) <= reach, is_explained), not_(is_skipped))
        # The limit's own derivative is unknown. The root of a zero says so by its infinite slope.
        limit = limit + sqrt(where(is_tie, gap - detach(gap), 1))
        plain = rise / where(or_(is_tie, is_skipped), 1, gap)
        if not (self._is_known or _is_probing.get()):
            limit = limit * np.nan
        return where(is_skipped, 0, where(is_tie, limit, plain))


def _response(history: History, probe: Operand) -> Operand | None:
    """The product of `g''` with the probe.

    What a probe meets of other ties reaches the tied values alike, and cancels. So it needs no
    probes of its own, whose number would double with each.
    """
    if _is_probing.get():
        return None
    token = _is_probing.set(True)
    try:
        return history.pull_back(_SLOPES, _VALUES, probe)
    finally:
        _is_probing.reset(token)
