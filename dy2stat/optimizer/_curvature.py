"""What L-BFGS remembers of the loss's curvature."""

import numpy as np

from dy2stat.program.types import Array, DType

# BLAS runs a product of this many elements on the calling thread. Waking its own threads would
# leave them spinning on the cores that the compiled closure is about to use.
_SERIAL_ELEMENTS = 400_000
_LEAST_COSINE = 1e-10


class Curvature:
    """The latest steps `s`, and the changes `y` of the gradient over them, as rows of a ring.

    Each loop of the usual two-loop recursion is a triangular solve with R, where R[i, j] is
    `s[i] @ y[j]` unless pair i is newer than pair j. Keeping the inverse of R up to date turns
    the loops into a few matrix-vector products (Byrd, Nocedal and Schnabel, 1994).
    """

    def __init__(self, capacity: int, size: int, dtype: DType) -> None:
        self._s, self._y = np.zeros((2, capacity, size), dtype)
        self._diagonal = np.zeros(capacity)
        self._inverse = np.zeros((capacity, capacity))
        self._scale = 1.0
        self._added = 0

    def add(self, s: Array, y: Array) -> None:
        """Remember a pair in place of the oldest, unless the loss is not convex along it."""
        sy, yy = dot(s, y), dot(y, y)
        if not (yy > 0 and sy > _LEAST_COSINE * (yy * dot(s, s)) ** 0.5):
            return
        row = self._added % len(self._s)
        self._added += 1
        self._s[row], self._y[row], self._diagonal[row], self._scale = s, y, sy, sy / yy
        used = self._used
        inverse = self._inverse[:used, :used]
        inverse[row] = inverse[:, row] = 0
        inverse[:, row] = inverse @ _project(self._s[:used], y) / -sy
        inverse[row, row] = 1 / sy

    def direction(self, grad: Array) -> Array:
        """Minus the estimated inverse Hessian, times the gradient."""
        used = self._used
        s, y, inverse = self._s[:used], self._y[:used], self._inverse[:used, :used]
        alpha = inverse @ _project(s, grad)
        scaled = self._scale * (grad - _combine(alpha, y))
        weights = (self._diagonal[:used] * alpha - _project(y, scaled)) @ inverse
        result: Array = -(scaled + _combine(weights, s))
        return result

    def pairs(self) -> tuple[Array, Array]:
        """Copies of the steps and the changes, oldest first."""
        rows = np.arange(self._added - self._used, self._added) % len(self._s)
        return self._s[rows], self._y[rows]

    @property
    def _used(self) -> int:
        return min(self._added, len(self._s))


def dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b, dtype=np.float64))


def _spans(rows: Array) -> list[slice]:
    width = max(_SERIAL_ELEMENTS // max(len(rows), 1), 1)
    return [slice(start, start + width) for start in range(0, rows.shape[1], width)]


def _project(rows: Array, vector: Array) -> Array:
    """`rows @ vector`."""
    return sum((rows[:, span] @ vector[span] for span in _spans(rows)), np.zeros(len(rows)))


def _combine(weights: Array, rows: Array) -> Array:
    """`weights @ rows`."""
    weights = weights.astype(rows.dtype)
    return np.concatenate([weights @ rows[:, span] for span in _spans(rows)])
