"""Dropout."""

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import update
from dy2stat._ops.arguments import as_axis, as_float, check_ndim, invalid
from dy2stat.nn.functional._arguments import Ints, is_channels_last, one_of
from dy2stat.program import primitives as prim


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Ints | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """In training, zero each element with probability `p` and divide the others by `1 - p`.

    With `axis`, the choice varies only along those axes. The mode "downscale_in_infer" multiplies
    by `1 - p` outside training instead of dividing in it.
    """
    one_of("mode", mode, "upscale_in_train", "downscale_in_infer")
    if not 0 <= p <= 1:
        raise invalid(f"p must be between 0 and 1, not {p}")
    upscales = mode == "upscale_in_train"
    if p == 0 or (upscales and not training):
        return x
    if inplace:
        return update(x, lambda old: dropout(old, p, axis, training, mode=mode))
    x = as_float(x)
    if not training:
        return x * (1 - p)
    given = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    axes = {as_axis(each, x.ndim) for each in given}
    draws = ops.rand([size if i in axes else 1 for i, size in enumerate(sizes(x))], "float32")
    return apply(prim.where, draws >= p, x * (1 / (1 - p)) if upscales and p < 1 else x, 0)


def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Dropout of whole channels of each image."""
    check_ndim(x, 4, 4)
    return dropout(x, p, [0, 3 if is_channels_last(data_format) else 1], training)


def dropout3d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Dropout of whole channels of each volume."""
    check_ndim(x, 5, 5)
    return dropout(x, p, [0, 4 if is_channels_last(data_format) else 1], training)
