"""Strings with tensors in them, and `print`."""

import operator
import re
import string
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.merging.raising import message_operands
from dy2stat._tracer.merging.values import Choice, Field, Text, is_traced, join_text, number, scalar
from dy2stat._tracer.operators.branches import dispatch
from dy2stat._tracer.operators.folding import fold
from dy2stat._tracer.operators.opaque import call_python, holds_opaque
from dy2stat._tracer.policy import is_users_method
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import emit
from dy2stat.program.types import FLOAT64, INT64

_CONVERSIONS = {"s": str, "r": repr, "a": ascii}
_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")"), dict: ("{", "}")}
_PERCENT = re.compile(r"%([-+ 0#]*)(\d*(?:\.\d+)?)([a-zA-Z%])")


def text(*parts: Any) -> str | Text:
    return join_text(parts)


def field(value: Any, conversion: str, spec: Any) -> Any:
    """One `{value!conversion:spec}` of a formatted string."""
    if type(value) is Choice:
        return dispatch(value, lambda option: field(option, conversion, spec))
    if type(value) is Text and conversion in "s" and not spec:
        return value
    session = current()
    # How an array is shown depends on numpy's print options.
    if session.is_opaque(value) or isinstance(value, np.ndarray):
        return call_python(_formatted, [value, conversion, spec], name="format", is_read=True)
    if is_traced(value) and not (conversion and spec):
        sample = scalar(value).dtype.type(0).item()
        format(sample, spec)  # A wrong spec fails now, at the user's line.
        return Text((Field(value, None if conversion else spec),))
    if type(value) in (list, tuple, dict) and not spec:
        return join_text(_displayed(value))
    name = {"": "__format__", "s": "__str__"}.get(conversion, "__repr__")
    method = getattr(type(value), name)
    if is_users_method(method) and not (conversion and spec):
        return session.call(method, value, *([] if conversion else [spec]))
    if method in (object.__format__, object.__str__) and not spec:
        return field(value, "s" if name == "__format__" else "r", spec)
    return fold(format, fold(_CONVERSIONS[conversion], value) if conversion else value, spec)


def _formatted(value: Any, conversion: str, spec: str) -> str:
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


def format_method(template: str, /, *args: Any, **kwargs: Any) -> Any:
    parts: list[str | Text] = []
    formatter, unnumbered = string.Formatter(), iter(range(len(template)))
    for literal, name, spec, conversion in formatter.parse(template):
        parts.append(literal)
        if name is not None:
            if name[:1] in ("", ".", "["):
                name = f"{next(unnumbered)}{name}"
            if "{" in (spec or "") or not name.replace("_", "a").isalnum():
                return fold(str.format, template, *args, **kwargs)
            value, _ = formatter.get_field(name, args, kwargs)
            parts.append(field(value, conversion or "", spec))
    return join_text(parts)


def percent(template: str, values: Any) -> Any:
    items = list(values) if isinstance(values, tuple) else [values]
    matches = [found for found in _PERCENT.finditer(template) if found[3] != "%"]
    is_traced_text = any(is_traced(item) or type(item) is Text for item in items)
    if len(matches) != len(items) or not is_traced_text or holds_opaque(items):
        return fold(operator.mod, template, values)
    parts: list[str | Text] = []
    end = 0
    for found, item in zip(matches, items):
        parts += template[end : found.start()] % (), _percent_field(found, item)
        end = found.end()
    return join_text([*parts, template[end:] % ()])


def _percent_field(found: re.Match[str], value: Any) -> str | Text:
    flags, size, kind = found.groups()
    if not isinstance(value, Tensor | Text):
        text: str = fold(operator.mod, found[0], (value,))
        return text
    if kind in "sr":
        return join_text([field(value, kind, size)])
    is_integer = kind in "diuxXo"
    value = prim.cast(prim.reshape(scalar(value), sizes=()), dtype=INT64 if is_integer else FLOAT64)
    layout = "".join(to for flag, to in zip("-+ #0", "<+ #0") if flag in flags)
    return join_text([field(number(value), "", layout + size + ("d" if kind in "iu" else kind))])


def print_(
    *values: Any, sep: Any = " ", end: Any = "\n", file: Any = None, flush: bool = False
) -> None:
    pieces = [piece for value in values for piece in (" " if sep is None else sep, _str(value))]
    message = join_text([*pieces[1:], "\n" if end is None else end])
    python = current().python
    must_be_op = state.trace is not None and (python.log is None or python.mapping)
    if not must_be_op or file not in (None, sys.stdout, sys.stderr):
        options = {"end": "", "file": file, "flush": flush}
        call_python(print, [message], options, is_discarded=True)
        return
    operands, attrs = message_operands(message.parts if type(message) is Text else [message])
    emit(prim.print_, operands, {**attrs, "stderr": file is sys.stderr, "flush": bool(flush)})


def _str(value: Any) -> Any:
    return field(value, "" if type(value) is TracedNumber else "s", "")
