"""A value of the mapped function, for all lanes at once."""

from typing import NamedTuple

from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value, current_origin
from dy2stat.program.location import ConversionError

Count = int | Value
"""A size, which may be known only at run time."""


class NotBatchable(ConversionError):
    """No one program does for all lanes what this op does for each."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(reason, at=current_origin().location, hint=hint)


class Lanes(NamedTuple):
    value: Value
    is_batched: bool = False
    """Whether axis 0 numbers the lanes. Otherwise they all share the value."""
    is_ragged: bool = False
    """Whether it stacks the trips of a loop that lanes leave at different times."""

    @property
    def ndim(self) -> int:
        return self.value.ndim - self.is_batched

    @property
    def sizes(self) -> tuple[Count, ...]:
        """The shape in one lane."""
        return prim.shape_of(self.value)[self.is_batched :]

    def spread(self, count: Count) -> Value:
        """The value with an axis of lanes."""
        if self.is_batched:
            return self.value
        return broadcast(self.value, count, *self.sizes)

    def with_rank(self, ndim: int) -> Value:
        """The value, such that it broadcasts against batched ones of that rank."""
        if not self.is_batched or ndim == self.ndim:
            return self.value
        count, *sizes = prim.shape_of(self.value)
        return reshape(self.value, count, *[1] * (ndim - self.ndim), *sizes)


def reshape(x: Value, *sizes: Count) -> Value:
    result: Value = prim.reshape(x, sizes=sizes)
    return result


def broadcast(x: Value, *sizes: Count) -> Value:
    result: Value = prim.broadcast(x, sizes=sizes)
    return result


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    result: Value = x if source == target else prim.transpose(x, perm=tuple(order))
    return result


def merge_axes(x: Value, axis: int, count: int = 2) -> Value:
    """Make one of that many axes, from `axis` on."""
    sizes = prim.shape_of(x)
    return reshape(x, *sizes[:axis], total(sizes[axis : axis + count]), *sizes[axis + count :])


def split_axis(x: Value, axis: int, *parts: Count) -> Value:
    sizes = prim.shape_of(x)
    return reshape(x, *sizes[:axis], *parts, *sizes[axis + 1 :])


def total(sizes: tuple[Count, ...]) -> Count:
    product: Count = 1
    for size in sizes:
        product = size if isinstance(product, int) and product == 1 else product * size
    return product
