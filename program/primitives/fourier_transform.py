"""The discrete Fourier transform along one axis. Its adjoint is another use of it."""

from typing import Any

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, before_axis, sample
from dy2stat.program.primitives.checks import check_axes, check_sizes
from dy2stat.program.primitives.complex_parts import COMPLEX_SAMPLE, dtype_of_parts, parts_dtype
from dy2stat.program.primitives.elementwise import cast, eq, or_, where
from dy2stat.program.primitives.shapes import iota, reshape, size_of
from dy2stat.program.types import Array, Shape, TensorType, replace_axis

# scipy's names for a division by n to these powers, in a forward transform.
_NORMS = {0.0: "backward", 0.5: "ortho", 1.0: "forward"}


def _fourier_type(
    x: TensorType,
    *,
    axis: int,
    inverse: bool,
    real: bool,
    mirrored: bool,
    norm: float,
    sizes: Shape,
) -> TensorType:
    check_axes(x, axis)
    check_sizes(sizes, 2)
    (n, count), is_complex = sizes, x.dtype.kind == "c"
    if norm not in _NORMS or (mirrored and is_complex and not real):
        raise ValueError(f"no such transform of {x} has norm={norm} and mirrored={mirrored}")
    if type(n) is int:
        if n < 1:
            raise ValueError(f"a transform needs at least one point, not {n}")
        for size, is_half in ((x.shape[axis], real), (count, not is_complex)):
            if type(size) is int and size > (n // 2 + 1 if is_half else n):
                raise ValueError(f"{size} terms are too many for a transform of {n} points")
    dtype = parts_dtype(x) if real else x.dtype if is_complex else dtype_of_parts(x)
    return TensorType(dtype, replace_axis(x.shape, axis, count))


def mirror_counts(spectrum: Operand, axis: int, n: Operand) -> Operand:
    """For each mode of a real signal's spectrum: 2 if it has a mirror image, and otherwise 1."""
    count = size_of(spectrum, axis)
    mode = iota(sizes=(count,))
    counts = where(or_(eq(mode, 0), eq(mode + mode, n)), 1.0, np.float32(2))
    trailing = (1,) * (len(spectrum.shape) - 1 - axis)
    return reshape(cast(counts, dtype=np.finfo(spectrum.dtype).dtype), sizes=(count, *trailing))


def _fourier(x: Array, *, axis: int, sizes: tuple[int, int], **kind: Any) -> Array:
    from scipy import fft

    _fourier_type(TensorType(x.dtype, x.shape), axis=axis, sizes=sizes, **kind)
    (n, count), inverse = sizes, kind["inverse"]
    norm = _NORMS[1 - kind["norm"] if inverse else kind["norm"]]
    if kind["real"]:
        transform = fft.irfft if inverse else fft.hfft
        x = x if kind["mirrored"] else x * (1 / mirror_counts(x, axis, n))
    elif x.dtype.kind == "c":
        transform = fft.ifft if inverse else fft.fft
    else:
        transform = fft.ihfft if inverse else fft.rfft
    y: Array = transform(x, n, axis, norm)[(slice(None),) * axis + (slice(count),)]
    return y * mirror_counts(y, axis, n) if kind["mirrored"] and not kind["real"] else y


def _fourier_vjp(
    grad: Operand,
    _: Operand,
    x_type: Operand,
    axis: int,
    inverse: bool,
    real: bool,
    sizes: tuple[Operand, Operand],
    **scaling: Any,
) -> Operand:
    lengths, is_real = (sizes[0], size_of(x_type, axis)), x_type.dtype.kind != "c"
    return fourier(grad, axis=axis, inverse=not inverse, real=is_real, sizes=lengths, **scaling)


_PLAIN = {"inverse": False, "real": False, "mirrored": False, "norm": 0.0}

# sizes = (n, count): y[k] = n ** -norm * sum(x[j] * exp(-2 pi i j k / n)) for each k < count, along
# `axis`. An `inverse` has the other sign. `x` may be shorter than n, as if padded with zeros.
#
# Either `x` may be real, or with `real` the result is the real part. The other side then has at
# most n // 2 + 1 modes, each of which counts for its mirror image too if `mirrored`.
fourier: Primitive = Primitive(
    "fourier",
    _fourier_type,
    _fourier,
    vjp=[_fourier_vjp],
    linear=[0],
    rows=before_axis,
    takes_complex=True,
    samples=[
        sample((2, 5), axis=1, sizes=(6, 4), **_PLAIN),
        sample(COMPLEX_SAMPLE, axis=0, sizes=(3, 3), **_PLAIN | {"inverse": True, "norm": 0.5}),
        sample(COMPLEX_SAMPLE, axis=1, sizes=(5, 5), **_PLAIN | {"real": True, "mirrored": True}),
    ],
)
