"""The types of emitted values: numpy's dtypes as scalars, vectors and pointers."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache

import numpy as np


@dataclass(frozen=True, eq=False)
class Type:
    """Made by `vector` and `pointer`, which intern it: compare with `is`."""

    dtype: np.dtype
    lanes: int
    is_pointer: bool
    text: str

    def literal(self, number: float) -> str:
        """The text of a constant with `number` in every lane."""
        element = _scalar_literal(number, self.dtype)
        return element if self.lanes == 1 else f"splat ({vector(self.dtype).text} {element})"


TypeLike = Type | np.dtype | str


@cache
def vector(dtype: np.dtype | str, lanes: int = 1) -> Type:
    """`lanes` numbers in registers. One lane is a plain scalar."""
    if not isinstance(dtype, np.dtype):
        return vector(np.dtype(dtype), lanes)
    if dtype.kind == "f":
        element = {4: "float", 8: "double"}[dtype.itemsize]
    else:
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return _intern(dtype, lanes, False, element if lanes == 1 else f"<{lanes} x {element}>")


def pointer(dtype: np.dtype | str = "uint8") -> Type:
    """The address of an array of `dtype`."""
    return _intern(np.dtype(dtype), 1, True, "ptr")


def as_type(spec: TypeLike) -> Type:
    return spec if isinstance(spec, Type) else vector(spec)


_TYPES: dict[tuple[np.dtype, int, bool], Type] = {}


def _intern(dtype: np.dtype, lanes: int, is_pointer: bool, text: str) -> Type:
    return _TYPES.setdefault((dtype, lanes, is_pointer), Type(dtype, lanes, is_pointer, text))


def _scalar_literal(number: float, dtype: np.dtype) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "f":
        # LLVM writes a float as the bits of the double that equals it.
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", dtype.type(number)).hex()
    if number != int(number):
        raise TypeError(f"{number} is not a value of {dtype}")
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)
