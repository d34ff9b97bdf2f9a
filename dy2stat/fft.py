"""Discrete Fourier transforms, as in `paddle.fft`. See docs/complex.md."""

from collections.abc import Sequence
from typing import Literal

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.dtypes import DTypeLike, default_float
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    Axes,
    as_axes,
    as_inexact,
    as_size,
    as_sizes,
    check_ndim,
    dtype_or,
    invalid,
    require,
)
from dy2stat._ops.calling import public
from dy2stat._ops.extents import Size, are_same, least
from dy2stat._ops.rearranging import distinct, positions, window
from dy2stat._ops.shapes import roll
from dy2stat.program import primitives as prim
from dy2stat.program.types import FLOAT64, complex_dtype, real_dtype

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft",
    "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Lengths = Sequence[int] | None
# Which side of a transform is real. The other then holds half the spectrum along the last axis.
_RealSide = Literal["input", "output", None]

# The power of n that a forward transform is divided by. The inverse is divided by the rest.
_NORMS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0, None: 0.0}


def _along(x: Tensor, n: Size, axis: int, power: float, inverse: bool, side: _RealSide) -> Tensor:
    length, is_real = sizes(x)[axis], side == "output"
    if n is None:
        n = 2 * (length - 1) if is_real else length
        kept = length
    else:
        kept = least(length, n // 2 + 1 if is_real else n)
    require(n >= 1, f"needs at least one point along axis {axis}")
    x = x if are_same(kept, length) else window(x, axis, 0, kept)
    count = n // 2 + 1 if side == "input" else n
    kind = {"inverse": inverse, "real": is_real, "mirrored": is_real, "norm": power}
    return apply(prim.fourier, x, axis=axis, sizes=(n, count), **kind)


def _transform(
    x: Tensor, s: Sequence[Size] | None, axes: Axes, norm: str, inverse: bool, side: _RealSide
) -> Tensor:
    if norm not in _NORMS:
        raise invalid(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    power, x = 1 - _NORMS[norm] if inverse else _NORMS[norm], as_inexact(x)
    check_ndim(x, 1 if s is None else len(s))
    if side == "input" and x.dtype.kind == "c":
        raise invalid(f"needs a real tensor, not {x.dtype}: use the full transform", TypeError)
    dtype = complex_dtype(x.dtype)
    x = convert(x, real_dtype(dtype) if side == "input" else dtype)
    axes = as_axes(range(-len(s), 0) if axes is None and s is not None else axes, x.ndim)
    lengths = [None] * len(axes) if s is None else s
    if len(lengths) != len(axes) or not axes:
        raise invalid(f"needs one length for each of some axes, not {len(lengths)} for {len(axes)}")
    steps: list[tuple[Size, int, _RealSide]] = [(n, axis, None) for n, axis in zip(lengths, axes)]
    steps[-1] = lengths[-1], axes[-1], side
    for n, axis, real_side in steps if side == "output" else reversed(steps):
        x = _along(x, n, axis, power, inverse, real_side)
    return x


def _one(x: Tensor, n: Size, axis: int, norm: str, inverse: bool, side: _RealSide) -> Tensor:
    return _transform(x, [None if n is None else as_size(n)], [axis], norm, inverse, side)


def _many(x: Tensor, s: Lengths, axes: Axes, norm: str, inverse: bool, side: _RealSide) -> Tensor:
    return _transform(x, None if s is None else as_sizes(s), axes, norm, inverse, side)


def _two(x: Tensor, s: Lengths, axes: Axes, norm: str, inverse: bool, side: _RealSide) -> Tensor:
    x = as_tensor(x)
    check_ndim(x, 2)
    pair = as_axes((-2, -1) if axes is None else axes, x.ndim)
    if len(pair) != 2:
        raise invalid(f"needs two axes, not {list(pair)}")
    return _many(x, s, pair, norm, inverse, side)


@public
def fft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The transform along one axis, which is first cut or padded with zeros to `n` points."""
    return _one(x, n, axis, norm, inverse=False, side=None)


@public
def ifft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _one(x, n, axis, norm, inverse=True, side=None)


@public
def rfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The `n // 2 + 1` modes of `fft` that are not mirror images, for a real tensor."""
    return _one(x, n, axis, norm, inverse=False, side="input")


@public
def irfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `rfft`: `n` real points, by default `2 * (modes - 1)`."""
    return _one(x, n, axis, norm, inverse=True, side="output")


@public
def hfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """`fft` of a Hermitian signal that is given by its first half: `n` real points."""
    return _one(x, n, axis, norm, inverse=False, side="output")


@public
def ihfft(x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return _one(x, n, axis, norm, inverse=True, side="input")


@public
def fft2(x: Tensor, s: Lengths = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """`fft` along two axes, at the lengths `s`."""
    return _two(x, s, axes, norm, inverse=False, side=None)


@public
def ifft2(x: Tensor, s: Lengths = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """The inverse of `fft2`."""
    return _two(x, s, axes, norm, inverse=True, side=None)


@public
def rfft2(x: Tensor, s: Lengths = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the other."""
    return _two(x, s, axes, norm, inverse=False, side="input")


@public
def irfft2(x: Tensor, s: Lengths = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """The inverse of `rfft2`."""
    return _two(x, s, axes, norm, inverse=True, side="output")


@public
def hfft2(x: Tensor, s: Lengths = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """`hfft` along the last of the axes, and `fft` along the other."""
    return _two(x, s, axes, norm, inverse=False, side="output")


@public
def ihfft2(x: Tensor, s: Lengths = None, axes: Axes = (-2, -1), norm: str = "backward") -> Tensor:
    """The inverse of `hfft2`."""
    return _two(x, s, axes, norm, inverse=True, side="input")


@public
def fftn(x: Tensor, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """`fft` along any axes, by default all, at the lengths `s`."""
    return _many(x, s, axes, norm, inverse=False, side=None)


@public
def ifftn(x: Tensor, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _many(x, s, axes, norm, inverse=True, side=None)


@public
def rfftn(x: Tensor, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _many(x, s, axes, norm, inverse=False, side="input")


@public
def irfftn(x: Tensor, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    return _many(x, s, axes, norm, inverse=True, side="output")


@public
def hfftn(x: Tensor, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """`hfft` along the last of the axes, and `fft` along the others."""
    return _many(x, s, axes, norm, inverse=False, side="output")


@public
def ihfftn(x: Tensor, s: Lengths = None, axes: Axes = None, norm: str = "backward") -> Tensor:
    """The inverse of `hfftn`."""
    return _many(x, s, axes, norm, inverse=True, side="input")


def _frequencies(modes: Tensor, n: Size, d: float, dtype: DTypeLike | None) -> Tensor:
    require(n >= 1, "needs at least one point")
    require(d != 0, "the spacing d cannot be zero")
    return convert(convert(modes, FLOAT64) / (n * d), dtype_or(dtype, default_float()))


@public
def fftfreq(n: Size, d: float = 1.0, dtype: DTypeLike | None = None) -> Tensor:
    """The frequency of each mode of `fft`, for `n` points that are `d` apart."""
    n = as_size(n)
    modes = positions(n)
    return _frequencies(prim.where(2 * modes < n, modes, modes - n), n, d, dtype)


@public
def rfftfreq(n: Size, d: float = 1.0, dtype: DTypeLike | None = None) -> Tensor:
    """The frequency of each mode of `rfft`."""
    n = as_size(n)
    return _frequencies(positions(n // 2 + 1), n, d, dtype)


def _shifted(x: Tensor, axes: Axes, direction: int) -> Tensor:
    x = as_tensor(x)
    chosen = as_axes(axes, x.ndim)
    shifts = [direction * (sizes(x)[axis] // 2) for axis in chosen]
    return roll(x, shifts, chosen) if chosen else distinct(x, x)


@public
def fftshift(x: Tensor, axes: Axes = None) -> Tensor:
    """A spectrum with the frequency 0 moved to the middle of these axes, by default of all."""
    return _shifted(x, axes, 1)


@public
def ifftshift(x: Tensor, axes: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
