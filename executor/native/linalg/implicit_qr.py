"""The implicitly shifted QR iteration, on a symmetric tridiagonal or an upper bidiagonal matrix.

Such a matrix is its diagonal `d` and the entries `e` beside that, in float64, with a 0 before the
first `e` and after the last. Its largest entry is near 1, so no square overflows.
"""

from collections.abc import Iterator
from typing import NamedTuple

from dy2stat.executor.native.linalg.rotations import Vectors
from dy2stat.executor.native.llvm import Function, Numeric, Pointer

_MOST_STEPS = 30  # for each value, on average; two or three do


class Band(NamedTuple):
    d: Pointer
    e: Pointer
    side: Numeric
    eps: float  # of the dtype that it came from


def diagonalise_tridiagonal(f: Function, band: Band, vectors: Vectors) -> None:
    d, e = band.d, band.e
    for low, high, _ in _unreduced_blocks(f, band):
        shift = _wilkinson_shift(f, d[high - 1], e[high - 1], d[high])
        with f.loop(high, low, carry=[d[low] - shift, e[low]]) as step:
            k = step.index
            c, s, length = _givens(f, *step.carried)
            e[k - 1] = f.select(k > low, length, 0)
            first, cross, second = d[k], e[k], d[k + 1]
            rotated = s * (second - first) + 2 * c * cross
            d[k], d[k + 1] = first + s * rotated, second - s * rotated
            e[k], bulge = c * rotated - cross, s * e[k + 1]
            e[k + 1] *= c
            vectors.rotate(f, k, k + 1, c, s)
            step.next(e[k], bulge)
    vectors.flush(f)


def diagonalise_bidiagonal(f: Function, band: Band, left: Vectors, right: Vectors) -> None:
    for low, high, tolerance in _unreduced_blocks(f, band):
        with f.loop(high, low, carry=[high]) as search:
            is_zero = abs(band.d[search.index]) <= tolerance
            search.next(f.select(is_zero, search.index, search.carried[0]))
        branch = f.branch(search.results[0] < high, rare=True)
        with branch.then():
            _clear_row(f, band, left, search.results[0], high)
        with branch.otherwise():
            _golub_kahan_step(f, band, left, right, low, high)
    left.flush(f)
    right.flush(f)


def _clear_row(f: Function, band: Band, left: Vectors, row: Numeric, high: Numeric) -> None:
    """A zero on the diagonal would stop the iteration, but it lets the matrix be split there."""
    d, e, beside = band.d, band.e, band.e[row]
    d[row] = e[row] = 0
    with f.loop(high + 1, row + 1, carry=[beside]) as step:
        j = step.index
        c, s, d[j] = _givens(f, d[j], step.carried[0])
        step.next(-s * e[j])
        e[j] *= c
        left.rotate(f, j, row, c, s)


def _golub_kahan_step(
    f: Function, band: Band, left: Vectors, right: Vectors, low: Numeric, high: Numeric
) -> None:
    """A QR step on the matrix's transpose times itself, which is never formed."""
    d, e = band.d, band.e
    first, second = (d[k] * d[k] + e[k - 1] * e[k - 1] for k in (high - 1, high))
    shift = _wilkinson_shift(f, first, d[high - 1] * e[high - 1], second)
    with f.loop(high, low, carry=[d[low] * d[low] - shift, d[low] * e[low]]) as step:
        k = step.index
        c, s, length = _givens(f, *step.carried)
        e[k - 1] = f.select(k > low, length, 0)
        diagonal, beside = c * d[k] + s * e[k], c * e[k] - s * d[k]
        bulge, following = s * d[k + 1], c * d[k + 1]
        right.rotate(f, k, k + 1, c, s)
        c, s, d[k] = _givens(f, diagonal, bulge)
        e[k], d[k + 1] = c * beside + s * following, c * following - s * beside
        step.next(e[k], s * e[k + 1])
        e[k + 1] *= c
        left.rotate(f, k, k + 1, c, s)


def _unreduced_blocks(f: Function, band: Band) -> Iterator[tuple[Numeric, Numeric, Numeric]]:
    """Yields the ends of the last block with no negligible `e`, and what counts as negligible.

    If the iteration does not converge, an `e` is left that is not 0.
    """
    d, e = band.d, band.e
    with f.loop(band.side, carry=[f.const(0, "float64")]) as each:
        each.next(f.maximum(each.carried[0], abs(d[each.index]) + abs(e[each.index])))
    tolerance = each.results[0] * (band.eps / 2)
    with f.while_([band.side - 1, band.side * _MOST_STEPS]) as iteration:
        high, steps_left = iteration.carried
        iteration.proceed_if((high > 0) & (steps_left > 0))
        with f.while_([high]) as search:
            search.proceed_if(abs(e[search.carried[0] - 1]) > tolerance)
            search.next(search.carried[0] - 1)
        (low,) = search.results
        e[low - 1] = 0
        with f.when(low < high):
            yield low, high, tolerance
        iteration.next(high - (low == high).cast("int64"), steps_left - (low < high).cast("int64"))


def _wilkinson_shift(f: Function, first: Numeric, cross: Numeric, second: Numeric) -> Numeric:
    """The eigenvalue of [[first, cross], [cross, second]] that is nearer to `second`."""
    half = (first - second) * 0.5
    root = f.intrinsic("copysign", f.intrinsic("sqrt", half * half + cross * cross), half)
    return second - cross * cross / (half + root)


def _givens(f: Function, x: Numeric, y: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """The cosine and sine that turn (x, y) into (length, 0), and that length."""
    with f.when(abs(x) + abs(y) < 2.0**-400, default=[x, y, x.like(1)], rare=True) as scaled:
        is_zero = (x == 0) & (y == 0)
        unit = f.select(is_zero, x.like(0), 2.0**-600)
        scaled.give(f.select(is_zero, 1, x * 2.0**600), y * 2.0**600, unit)
    x, y, unit = scaled.results
    length = f.intrinsic("sqrt", x * x + y * y)
    return x / length, y / length, length * unit
