"""Checks that the type rules share."""

from dy2stat.program.types import DType, Shape, TensorType, format_shape, real_dtype

FLOATS, NUMBERS, INTEGERS, BITS, ANY_KIND = "f", "fiu", "iu", "biu", "fiub"
_KIND_NAMES = {
    FLOATS: "a float",
    NUMBERS: "a numeric",
    INTEGERS: "an integer",
    BITS: "a bool or integer",
}


def common_dtype(*types: TensorType, kinds: str = ANY_KIND) -> DType:
    """The one dtype that all operands must have, since casts are explicit.

    A complex dtype counts as a float: `Primitive.takes_complex` says where it is allowed.
    """
    dtype = types[0].dtype
    for other in types:
        if other.dtype != dtype:
            raise TypeError(f"dtypes differ: {', '.join(type.dtype.name for type in types)}")
    if real_dtype(dtype).kind not in kinds:
        raise TypeError(f"needs {_KIND_NAMES[kinds]} dtype, not {dtype.name}")
    return dtype


def check_axes(x: TensorType, *axes: int) -> None:
    if not all(0 <= axis < x.ndim for axis in axes) or list(axes) != sorted(set(axes)):
        raise ValueError(f"axes {list(axes)} do not fit shape {format_shape(x.shape)}")


def check_sizes(sizes: Shape, count: int | None = None) -> None:
    if count not in (None, len(sizes)) or any(size is not None and size < 0 for size in sizes):
        raise ValueError(f"{format_shape(sizes)} are not valid sizes here")
