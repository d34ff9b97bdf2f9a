"""Reading and checking the arguments that many of these functions share."""

from collections.abc import Sequence

from dy2stat._core.dispatch import sizes
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_ints, invalid, require
from dy2stat._ops.extents import Size, all_same, known
from dy2stat._ops.rearranging import permuted, reshaped

Ints = int | Sequence[int]

_LAYOUTS = {3: ("NCL", "NCW", "NLC", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


def one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise invalid(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def known_shape(x: Tensor) -> tuple[int | None, ...]:
    return known(sizes(x))


def check_shape(name: str, x: Tensor, expected: Sequence[Size | None]) -> None:
    """None stands for any size. A size that a trace does not know is checked by each call."""
    shape = sizes(x)
    wanted = [size if want is None else want for size, want in zip(shape, expected)]
    is_right = len(shape) == len(expected) and all_same(shape, wanted)
    require(is_right, name + " must have shape {}, not {}", expected, shape)


def per_axis(name: str, value: Ints, count: int, least: int = 1) -> tuple[int, ...]:
    """One int for each of `count` spatial axes."""
    values = tuple(as_ints(value))
    values *= count if len(values) == 1 else 1
    if len(values) != count or min(values) < least:
        raise invalid(f"{name} must be one int or {count}, each at least {least}, not {value!r}")
    return values


def is_channels_last(data_format: str | None) -> bool:
    if data_format in (None, "NC"):
        return False
    one_of("data_format", data_format, *[name for names in _LAYOUTS.values() for name in names])
    return str(data_format).endswith("C")


def to_channels_first(x: Tensor, data_format: str | None) -> Tensor:
    if not is_channels_last(data_format) or x.ndim < 3:
        return x
    return permuted(x, (0, x.ndim - 1, *range(1, x.ndim - 1)))


def from_channels_first(x: Tensor, data_format: str | None) -> Tensor:
    if not is_channels_last(data_format) or x.ndim < 3:
        return x
    return permuted(x, (0, *range(2, x.ndim), 1))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return reshaped(vector, (*sizes(vector), *[1] * (rank - 1 - axis)))
