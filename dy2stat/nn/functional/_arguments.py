"""Reading and checking the arguments that many of these functions share."""

import operator
from collections.abc import Sequence
from typing import Any

from dy2stat._core.dispatch import named, sizes
from dy2stat._core.promotion import is_number, promote
from dy2stat._core.tensor import Tensor
from dy2stat.program import primitives as prim
from dy2stat.program.types import format_shape, may_equal

Ints = int | Sequence[int]

_LAYOUTS = {3: ("NCL", "NCW", "NLC", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def invalid(problem: str) -> Exception:
    """A ValueError under the name of the function that the user called."""
    return named(ValueError(problem))


def one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise invalid(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_float(x: Any) -> Tensor:
    if isinstance(x, Tensor) and x.dtype.kind == "f" and not is_number(x):
        return x
    return promote(x, floating=True)[0]


def known_shape(x: Tensor) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in sizes(x))


def shape_text(x: Tensor) -> str:
    return format_shape(known_shape(x))


def check_shape(name: str, x: Tensor, expected: Sequence[Any]) -> None:
    wanted = tuple(size if isinstance(size, int) else None for size in expected)
    if not may_equal(known_shape(x), wanted):
        raise invalid(f"{name} must have shape {format_shape(wanted)}, not {shape_text(x)}")


def check_rank(x: Tensor, *ranks: int) -> None:
    if x.ndim not in ranks:
        expected = " or ".join(map(str, ranks))
        raise invalid(f"the input must have {expected} axes, not shape {shape_text(x)}")


def axis_of(x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise invalid(f"axis {axis} is out of range for shape {shape_text(x)}")
    return axis % x.ndim


def per_axis(name: str, value: Ints, count: int, least: int = 1) -> tuple[int, ...]:
    """One int for each of `count` spatial axes."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * count
    if len(values) != count or min(values) < least:
        raise invalid(f"{name} must be one int or {count}, each at least {least}, not {value!r}")
    return tuple(map(operator.index, values))


def is_channels_last(data_format: str | None) -> bool:
    if data_format in (None, "NC"):
        return False
    one_of("data_format", data_format, *[name for names in _LAYOUTS.values() for name in names])
    return str(data_format).endswith("C")


def to_channels_first(x: Tensor, data_format: str | None) -> Tensor:
    if not is_channels_last(data_format) or x.ndim < 3:
        return x
    result: Tensor = prim.transpose(x, perm=(0, x.ndim - 1, *range(1, x.ndim - 1)))
    return result


def from_channels_first(x: Tensor, data_format: str | None) -> Tensor:
    if not is_channels_last(data_format) or x.ndim < 3:
        return x
    result: Tensor = prim.transpose(x, perm=(0, *range(2, x.ndim), 1))
    return result


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    if axis == rank - 1:
        return vector
    result: Tensor = prim.reshape(vector, sizes=(*sizes(vector), *[1] * (rank - 1 - axis)))
    return result
