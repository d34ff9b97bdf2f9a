"""Complex numbers in emitted code, and arrays of them. Each lane belongs to another line."""

from __future__ import annotations

from dataclasses import dataclass

from dy2stat.executor.native.llvm import Numeric, Pointer
from dy2stat.executor.native.matrix import Index


@dataclass(frozen=True)
class Complex:
    re: Numeric
    im: Numeric

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re
        )

    def scaled(self, factor: Numeric | float) -> Complex:
        return Complex(self.re * factor, self.im * factor)

    def conj(self) -> Complex:
        return Complex(self.re, -self.im)

    def times_minus_i(self) -> Complex:
        return Complex(self.im, -self.re)


@dataclass(frozen=True)
class Points:
    """An array in which a vector of real parts and one of imaginary parts take turns."""

    data: Pointer
    lanes: int = 1

    def at(self, position: Index) -> Pointer:
        return self.data + position * (2 * self.lanes)

    def __add__(self, offset: Index) -> Points:
        return Points(self.at(offset), self.lanes)

    def load(self, width: int = 1) -> Complex:
        """The first point. Of a single line, `width` points may fill the lanes."""
        if width == 1:
            return Complex(self.data.load(self.lanes), (self.data + self.lanes).load(self.lanes))
        pairs = self.data.load(2 * width)
        return Complex(*[pairs.shuffle(range(part, 2 * width, 2)) for part in range(2)])

    def store(self, z: Complex) -> None:
        if (width := z.re.lanes) > self.lanes:
            picks = [lane + part for lane in range(width) for part in (0, width)]
            return self.data.store(z.re.shuffle(picks, z.im))
        self.data.store(z.re.splat(self.lanes))
        (self.data + self.lanes).store(z.im.splat(self.lanes))

    def __getitem__(self, position: Index) -> Complex:
        return (self + position).load()

    def __setitem__(self, position: Index, z: Complex) -> None:
        (self + position).store(z)
