"""The ops that only a plan for free sizes holds. They are in no traced or saved program."""

from typing import Any, NoReturn

import numpy as np

from dy2stat.program.primitive import Primitive
from dy2stat.program.sizes.dim import Dim, SizeSymbol
from dy2stat.program.types import COUNT, INT64, Array, Shape, TensorType, format_shape


class PlanPrimitive(Primitive):
    def __post_init__(self) -> None:
        """A primitive that stays out of the table, so no file can name it."""


def _size_value_type(*, size: int) -> TensorType:
    return COUNT


# A size as an int64 scalar.
size_value = PlanPrimitive("size", _size_value_type, lambda *, size: np.asarray(size, INT64))


def _bind_size_type(size: TensorType, *, symbol: SizeSymbol, sizes: Shape) -> list[TensorType]:
    return []


def _bind_size(size: Array, *, symbol: SizeSymbol, sizes: Shape) -> NoReturn:
    if size < 0:
        raise ValueError(f"{format_shape(sizes or (int(size),))} are not valid sizes here")
    raise MemoryError(f"there is not enough memory for a size of {size}")


# From here to the end of its block, `symbol` is the scalar. Its kernel runs only after a fault,
# and then shows the `sizes` of which the scalar is one.
bind_size = PlanPrimitive("bind_size", _bind_size_type, _bind_size, effect=True)


def _require_sizes_type(**_: Any) -> list[TensorType]:
    return []


def _require_sizes(
    *,
    pair: tuple[int, int],
    rule: Primitive,
    types: tuple[TensorType, ...],
    settings: tuple[tuple[str, Any], ...],
) -> NoReturn:
    rule.infer(*types, **dict(settings))
    raise ValueError(f"{rule.name} needs sizes {pair[0]} and {pair[1]} to be equal")


# Faults unless two sizes are equal, with the error of the type rule that needs them to be.
require_sizes = PlanPrimitive("require_sizes", _require_sizes_type, _require_sizes, effect=True)


def _with_sizes_type(x: TensorType, *, shape: Shape) -> TensorType:
    return TensorType(x.dtype, shape)


# The same memory under another type, which an earlier op or a guard has shown that it has.
with_sizes = PlanPrimitive(
    "with_sizes", _with_sizes_type, lambda x, *, shape: x, takes_complex=True
)


def _forget_sizes_type(x: TensorType) -> TensorType:
    return TensorType(x.dtype, tuple(None if isinstance(n, Dim) else n for n in x.shape))


# A copy that keeps its shape beside its data, for a kernel that looks at shapes as it runs.
forget_sizes = PlanPrimitive("forget_sizes", _forget_sizes_type, lambda x: x, takes_complex=True)
