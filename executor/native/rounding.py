"""Rounding up, for Python's ints and for the integers of emitted code alike."""

from typing import TypeVar

from dy2stat.executor.native.llvm import Numeric

Integer = TypeVar("Integer", int, Numeric)


def ceil_div(count: Integer, size: int) -> Integer:
    return (count + (size - 1)) // size


def round_up(count: Integer, size: int) -> Integer:
    return ceil_div(count, size) * size


def power_of_two_in(count: int) -> int:
    """The largest that is at most `count`."""
    return 1 << (count.bit_length() - 1)
