"""Complex tensors: putting them together, and taking them apart."""

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import as_tensor, convert, promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import TensorLike, as_float, check_ndim, fits, invalid, shown
from dy2stat._ops.calling import method, public
from dy2stat._ops.rearranging import distinct
from dy2stat.program import primitives as prim
from dy2stat.program.types import complex_dtype, real_dtype

__all__ = [
    "angle", "as_complex", "as_real", "complex", "conj", "imag", "is_complex", "polar", "real",
    "sgn",
]  # fmt: skip


@method
def is_complex(x: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return x.dtype.kind == "c"


def _parts(x: TensorLike, y: TensorLike) -> list[Tensor]:
    parts = promote(x, y, floating=True)
    return [convert(part, real_dtype(complex_dtype(part.dtype))) for part in parts]


@public
def complex(real: TensorLike, imag: TensorLike) -> Tensor:
    """`real + 1j * imag`, from two real tensors that broadcast."""
    return apply(prim.complex_, *_parts(real, imag))


@public
def polar(abs: TensorLike, angle: TensorLike) -> Tensor:
    """`abs * exp(1j * angle)`, from two real tensors that broadcast."""
    abs, angle = _parts(abs, angle)
    return apply(prim.complex_, abs * prim.cos(angle), abs * prim.sin(angle))


@method
def real(x: Tensor) -> Tensor:
    """The real part. As in Paddle, `x.real()` is a method."""
    x = as_tensor(x)
    return apply(prim.real if is_complex(x) else prim.copy, x)


@method
def imag(x: Tensor) -> Tensor:
    """The imaginary part, which is zeros for a real tensor."""
    x = as_tensor(x)
    return apply(prim.imag, x) if is_complex(x) else x.new_zeros(sizes(x))


@method
def conj(x: Tensor) -> Tensor:
    """The complex conjugate."""
    x = as_tensor(x)
    return apply(prim.conj, x) if is_complex(x) else distinct(x, x)


@method
def angle(x: Tensor) -> Tensor:
    """The phase, above -pi and at most pi. At 0, it and its gradient are 0."""
    x = as_tensor(x)
    z = x if is_complex(x) else complex(x, 0)
    return apply(prim.imag, prim.log(prim.where(z == 0, 1, z)))


@method
def sgn(x: Tensor) -> Tensor:
    """`x / abs(x)`, and 0 at 0."""
    x = as_tensor(x)
    if not is_complex(x):
        return x.sign()
    nonzero = prim.where(x == 0, 1, x)
    return apply(prim.where, x == 0, 0, nonzero / abs(nonzero))


@method
def as_real(x: Tensor) -> Tensor:
    """The real and the imaginary part, along a new last axis."""
    return apply(prim.as_real, as_tensor(x))


@method
def as_complex(x: Tensor) -> Tensor:
    """Undo `as_real`: the last axis must have size 2."""
    x = as_float(x)
    check_ndim(x, 1)
    if not fits(sizes(x)[-1:], [2]):
        raise invalid(f"needs a last axis of size 2, for the two parts, not shape {shown(x)}")
    return apply(prim.as_complex, x)


def real_view(x: Tensor) -> Tensor:
    """For code that treats a complex number as two real ones, as an optimizer does."""
    return apply(prim.as_real, x) if is_complex(x) else x


def from_real_view(view: Tensor, like: Tensor) -> Tensor:
    return apply(prim.as_complex, view) if is_complex(like) else view
