"""Strings with tensors in them, and `print`."""

import re
import string
import sys
from collections.abc import Iterator
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.library import is_users_method
from dy2stat._tracer.merging.raising import message_operands
from dy2stat._tracer.merging.values import Choice, Field, Text, join_text, number, scalar
from dy2stat._tracer.operators.branches import dispatch
from dy2stat._tracer.operators.unconverted import expose
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import emit
from dy2stat.program.location import ConversionError
from dy2stat.program.types import FLOAT64, INT64

_CONVERSIONS = {"s": str, "r": repr, "a": ascii}
_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")"), dict: ("{", "}")}
_PERCENT = re.compile(r"%([-+ 0#]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


def text(*parts: Any) -> str | Text:
    return join_text(parts)


def field(value: Any, conversion: str, spec: Any) -> str | Text:
    """One `{value!conversion:spec}` of a formatted string."""
    if type(value) is Text and conversion in "s" and not spec:
        return value
    if isinstance(value, Tensor) and not (conversion and spec):
        sample = scalar(value).dtype.type(0).item()
        format(sample, spec)  # A wrong spec fails now, at the user's line.
        return Text((Field(value, None if conversion else spec),))
    if type(value) in (list, tuple, dict) and not spec:
        return join_text(_displayed(value))
    name = {"": "__format__", "s": "__str__"}.get(conversion, "__repr__")
    method = getattr(type(value), name)
    if is_users_method(method) and not (conversion and spec):
        result: str | Text = current().call(method, value, *([] if conversion else [spec]))
        return result
    if method in (object.__format__, object.__str__) and not spec:
        return field(value, "s" if name == "__format__" else "r", spec)
    expose([value])
    return format(_CONVERSIONS[conversion](value) if conversion else value, spec)


def _displayed(items: Any) -> Iterator[str | Text]:
    opening, closing = _BRACKETS[type(items)]
    yield opening
    for position, item in enumerate(items):
        yield ", " if position else ""
        yield field(item, "r", "")
        if opening == "{":
            yield from (": ", field(items[item], "r", ""))
    yield ",)" if opening == "(" and len(items) == 1 else closing


def format_method(template: str, /, *args: Any, **kwargs: Any) -> str | Text:
    parts: list[str | Text] = []
    formatter, unnumbered = string.Formatter(), iter(range(len(template)))
    for literal, name, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if name is not None:
            if name[:1] in ("", ".", "["):
                name = f"{next(unnumbered)}{name}"
            if "{" in (spec or "") or not name.replace("_", "a").isalnum():
                expose([*args, *kwargs.values()])
                return template.format(*args, **kwargs)
            value, _ = formatter.get_field(name, args, kwargs)
            parts.append(field(value, conversion or "", spec))
    return join_text(parts)


def percent(template: str, values: Any) -> str | Text:
    items = list(values) if isinstance(values, tuple) else [values]
    matches = [found for found in _PERCENT.finditer(template) if found[3] != "%"]
    if len(matches) != len(items) or not any(isinstance(item, Tensor | Text) for item in items):
        expose(items)
        result: str = template % values
        return result
    parts: list[str | Text] = []
    end = 0
    for found, item in zip(matches, items):
        parts += template[end : found.start()] % (), _percent_field(found, item)
        end = found.end()
    return join_text([*parts, template[end:] % ()])


def _percent_field(found: re.Match[str], value: Any) -> str | Text:
    flags, size, kind = found.groups()
    if not isinstance(value, Tensor | Text):
        return found[0] % (value,)
    if kind in "sr":
        return field(value, kind, size)
    is_integer = kind in "diuxXo"
    value = prim.cast(prim.reshape(scalar(value), sizes=()), dtype=INT64 if is_integer else FLOAT64)
    layout = "".join(to for flag, to in zip("-+ #0", "<+ #0") if flag in flags)
    return field(number(value), "", layout + size + ("d" if kind in "iu" else kind))


def print_(
    *values: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: bool = False
) -> None:
    if file not in (None, sys.stdout, sys.stderr):
        raise ConversionError(
            "a compiled function can print only to stdout and stderr",
            hint="return the values, and write them outside it",
        )
    for position, value in enumerate(values):
        if type(value) is Choice:
            before, after = values[:position], values[position + 1 :]
            options = {"sep": sep, "end": end, "file": file, "flush": flush}
            dispatch(value, lambda x: print_(*before, x, *after, **options))  # noqa: B023
            return
    pieces = [piece for value in values for piece in (" " if sep is None else sep, _str(value))]
    message = join_text([*pieces[1:], "\n" if end is None else end])
    operands, attrs = message_operands(message.parts if type(message) is Text else [message])
    emit(prim.print_, operands, {**attrs, "stderr": file is sys.stderr, "flush": bool(flush)})


def _str(value: Any) -> str | Text:
    return field(value, "" if type(value) is TracedNumber else "s", "")
