"""Sizes as symbols, so that one plan serves every size. See docs/sizes.md."""

from dy2stat.program.sizes.dim import (
    Derived,
    Dim,
    SizeSymbol,
    as_python,
    assume,
    at_most,
    greatest,
    has_outgrown,
    is_concrete,
    isqrt,
    least,
    likely_at_least,
    symbols_in,
    typical,
    value_of,
)
from dy2stat.program.sizes.equations import Equations
from dy2stat.program.sizes.scope import Caution, SizeMismatch, SizeScope, UndecidedSize

__all__ = [
    "Caution",
    "Derived",
    "Dim",
    "Equations",
    "SizeMismatch",
    "SizeScope",
    "SizeSymbol",
    "UndecidedSize",
    "as_python",
    "assume",
    "at_most",
    "greatest",
    "has_outgrown",
    "is_concrete",
    "isqrt",
    "least",
    "likely_at_least",
    "symbols_in",
    "typical",
    "value_of",
]
