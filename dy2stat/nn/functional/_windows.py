"""The `padding` argument of convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from dy2stat._core.dispatch import sizes
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import invalid
from dy2stat._ops.extents import Size
from dy2stat.nn.functional._arguments import is_channels_last, one_of

Padding = int | str | Sequence[Any]
Margins = list[tuple[Size, Size]]


def margins(
    x: Tensor, padding: Padding, spans: Sequence[Size], strides: Sequence[int], data_format: str
) -> Margins:
    """(before, after) for each spatial axis of a channels-first `x`, for windows of these spans."""
    rank = len(spans)
    if isinstance(padding, str):
        one_of("padding", padding.upper(), "SAME", "VALID")
        if padding.upper() == "VALID":
            return [(0, 0)] * rank
        return [_same(*each) for each in zip(sizes(x)[2:], spans, strides)]
    items: list[Any] = list(padding) if isinstance(padding, Sequence) else [padding]
    if len(items) == rank + 2 and isinstance(items[0], Sequence):
        unpadded = [*items.pop(-1 if is_channels_last(data_format) else 1), *items.pop(0)]
        if any(unpadded):
            raise invalid(f"padding {padding} pads the batch or the channels")
    flat = [n for item in items for n in (item if isinstance(item, Sequence) else [item])]
    if len(flat) not in (1, rank, 2 * rank) or min(flat) < 0:
        raise invalid(f"padding takes 1, {rank} or {2 * rank} amounts of 0 or more, not {padding}")
    flat = [int(n) for n in flat for _ in range(2 * rank // len(flat))]
    return list(zip(flat[::2], flat[1::2]))


def _same(size: Size, span: Size, stride: int) -> tuple[Size, Size]:
    """Just enough for `ceil(size / stride)` windows, with the odd item at the end."""
    total = span - 1 if stride == 1 else span - 1 - (size - 1) % stride
    total = total * (total > 0)
    return total // 2, total - total // 2
