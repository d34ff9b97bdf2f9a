"""Bluestein's FFT, for a length with a large prime factor.

Since 2 j k = j * j + k * k - (k - j) ** 2, the transform is a convolution with a chirp. That can be
done by transforms of any longer length.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dy2stat.executor.native.fourier import stockham
from dy2stat.executor.native.fourier.lines import Complex, Points
from dy2stat.executor.native.llvm import Function, Numeric

LARGEST_FACTOR = 31  # that is cheaper as a pass of its own
MOST_PADDING = 3  # the longer length is at most this many times n
_RADICES = (8, 4, 2, 3, 5)


def is_needed(n: int) -> bool:
    for factor in range(2, LARGEST_FACTOR + 1):
        while n % factor == 0 and n > 0:
            n //= factor
    return n > 1


def padded_length(f: Function, n: Numeric) -> Numeric:
    """The length of the convolution, or 0 if none `is_needed`."""
    with f.while_([n, f.const(2)]) as dividing:
        left, factor = dividing.carried
        dividing.proceed_if((left > 1) & (factor <= LARGEST_FACTOR))
        quotient = left // factor
        divides = quotient * factor == left
        dividing.next(f.select(divides, quotient, left), f.select(divides, factor, factor + 1))
    with f.while_([f.const(1)]) as doubling:
        doubling.proceed_if(doubling.carried[0] * 8 < 2 * n)
        doubling.next(doubling.carried[0] * 2)
    (eighth,) = doubling.results
    length = eighth * 8
    for count in (6, 5):
        length = f.select(eighth * count < 2 * n, length, eighth * count)
    padded: Numeric = f.select(dividing.results[0] > 1, length, 0)
    return padded


class ChirpConvolution(NamedTuple):
    """`roots` are those of order 2 n, and `padded_roots` those of order 2 `padded`."""

    n: Numeric
    roots: Points
    padded: Numeric
    padded_roots: Points
    response: Points  # the transform of the chirp, divided by `padded`

    def fill_response(self, f: Function, data: Points, spare: Points) -> None:
        f.zero(data.data, self.padded * (2 * data.lanes))
        scale = 1 / self.padded.cast(data.data.dtype)
        with self._each_chirp(f) as (j, chirp):
            data[j] = data[f.select(j > 0, self.padded - j, j)] = chirp.conj().scaled(scale)
        spectrum, _ = self._transform_padded(f, data, spare)
        with f.loop(self.padded) as mode:
            z = spectrum[mode.index]
            self.response[mode.index] = Complex(z.re.lane(0), z.im.lane(0))

    def transform(self, f: Function, data: Points, spare: Points) -> tuple[Points, Points]:
        """Like `stockham.transform`. An inverse is a transform between two conjugations."""
        with self._each_chirp(f) as (j, chirp):
            data[j] = data[j] * chirp
        f.zero(data.at(self.n), (self.padded - self.n) * (2 * data.lanes))
        data, spare = self._transform_padded(f, data, spare)
        with f.loop(self.padded) as mode:
            data[mode.index] = (data[mode.index] * self.response[mode.index]).conj()
        data, spare = self._transform_padded(f, data, spare)
        with self._each_chirp(f) as (j, chirp):
            data[j] = data[j].conj() * chirp
        return data, spare

    def _transform_padded(self, f: Function, data: Points, spare: Points) -> tuple[Points, Points]:
        return stockham.transform(f, data, spare, self.padded_roots, self.padded, _RADICES)

    @contextmanager
    def _each_chirp(self, f: Function) -> Iterator[tuple[Numeric, Complex]]:
        """Yields j and exp(-pi i j * j / n). The square is kept modulo 2 n."""
        with f.loop(self.n, carry=[f.const(0)]) as loop:
            (square,) = loop.carried
            yield loop.index, self.roots[square]
            square += 2 * loop.index + 1
            loop.next(f.select(square < 2 * self.n, square, square - 2 * self.n))
