"""Rounding up, for Python's ints and for the integers of emitted code alike."""

from typing import TypeVar

from dy2stat.executor.native.llvm import Numeric
from dy2stat.program.sizes import Dim, greatest

_LEAST_PLANNED = 16

Integer = TypeVar("Integer", int, Numeric)


def ceil_div(count: Integer, size: int) -> Integer:
    return (count + (size - 1)) // size


def round_up(count: Integer, size: int) -> Integer:
    return ceil_div(count, size) * size


def even_block(total: int, largest: int, multiple: int = 1) -> int:
    """The size that cuts `total` into as few blocks as `largest` does, but more evenly."""
    return round_up(ceil_div(total, ceil_div(total, greatest(largest, 1))), multiple)


def planned_size(size: int) -> int:
    """The size to shape a kernel for. A free size that was first seen tiny will not stay so."""
    return max(size.hint, _LEAST_PLANNED) if isinstance(size, Dim) else size


def power_of_two_in(count: int) -> int:
    """The largest that is at most `count`."""
    return 1 << (count.bit_length() - 1)
