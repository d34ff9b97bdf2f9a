"""Ops that run for what they do: printing, and raising an exception.

A message is plain data: `texts` with the operands set between them, each in one of `styles`.
"""

import builtins
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2stat.program.primitive import Attrs, Primitive, Raises
from dy2stat.program.types import FLAG, Array, TensorType

# What the operand is in Python, then the format spec if it is not shown by its repr.
_STYLE = re.compile(r"(number|tensor|tracked)(:(?!.*\d{5}).*)?", re.DOTALL)

Texts = tuple[str, ...]


def format_tensor(array: Array, stop_gradient: bool, spec: str | None = None) -> str:
    """A tensor's repr, or with a `spec`, what `format` gives."""
    if spec or (spec is not None and array.ndim == 0):
        if array.size != 1:
            raise TypeError(f"cannot format a tensor of shape {list(array.shape)} with {spec!r}")
        return format(array.item(), spec)
    data = np.array2string(array, separator=", ", prefix=" " * 7)
    return (
        f"Tensor(shape={list(array.shape)}, dtype={array.dtype.name}, "
        f"stop_gradient={stop_gradient},\n       {data})"
    )


def _format(array: Array, style: str) -> str:
    kind, colon, spec = style.partition(":")
    if kind == "number":
        return format(array.item(), spec)
    return format_tensor(array, kind == "tensor", spec if colon else None)


def _message(values: Sequence[Array], texts: Sequence[str], styles: Sequence[str]) -> str:
    fields = [_format(np.asarray(value), style) for value, style in zip(values, styles)]
    return "".join(text + field for text, field in zip(texts, [*fields, ""]))


def _check_message(count: int, texts: Sequence[str], styles: Sequence[str]) -> None:
    if not count == len(styles) == len(texts) - 1:
        raise ValueError(f"{len(texts)} texts and {len(styles)} styles for {count} values")
    for style in styles:
        if not _STYLE.fullmatch(style):
            raise ValueError(f"unknown style {style!r}")


def _print_type(
    *values: TensorType, texts: Texts, styles: Texts, stderr: bool, flush: bool
) -> list[TensorType]:
    _check_message(len(values), texts, styles)
    return []


def _print(*values: Array, texts: Texts, styles: Texts, stderr: bool, flush: bool) -> None:
    stream = sys.stderr if stderr else sys.stdout
    print(_message(values, texts, styles), end="", file=stream, flush=flush)


print_ = Primitive("print", _print_type, _print, effect=True, takes_complex=True)


def exception_class(name: str) -> type[Exception] | None:
    """The builtin exception of this name, if it can be made from a message alone."""
    found = getattr(builtins, name, None)
    is_plain = not name.startswith("Unicode") and not name.endswith("Group")
    return found if isinstance(found, type) and issubclass(found, Exception) and is_plain else None


def _raise_type(
    failed: TensorType,
    *values: TensorType,
    kind: str,
    site: str,
    texts: tuple[str, ...],
    styles: tuple[str, ...],
) -> list[TensorType]:
    if failed != FLAG:
        raise TypeError(f"the predicate must be {FLAG}, not {failed}")
    if exception_class(kind) is None:
        raise ValueError(f"{kind!r} is not a builtin exception")
    _check_message(min(len(values), len(styles)), texts, styles)
    return []


def _raise(
    failed: Array, *values: Array, kind: str, site: str, texts: Texts, styles: Texts
) -> None:
    if failed:
        error: Any = getattr(builtins, kind)(_message(values, texts, styles))
        error.raised_by = site, [np.array(value) for value in values[len(styles) :]]
        raise error


# operands: failed, *values of the message, *further values
# Raises the builtin exception `kind` if `failed`. Its `raised_by` holds `site` and the further
# values, from which a caller that knows the site can make the user's own exception.
raise_ = Primitive(
    "raise",
    _raise_type,
    _raise,
    raises=Raises(Exception, operand=0),
    effect=True,
    takes_complex=True,
)


def raise_attrs(error: Exception) -> Attrs:
    """The attributes of a `raise` of this builtin exception, with its message fixed."""
    return {"kind": type(error).__name__, "site": "", "texts": (str(error),), "styles": ()}
