"""Emits the writing of text, to a context's message or to a standard stream."""

import math
import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from dy2stat.executor.native.library import context
from dy2stat.executor.native.llvm import Function, Numeric, Pointer, pointer
from dy2stat.executor.native.matrix import call_shared
from dy2stat.executor.native.runtime.cpython import call_c
from dy2stat.executor.native.site import Buffer, Size
from dy2stat.program.types import real_dtype

_NUMBER_BYTES = 512  # the largest float64 has 309 digits
_MOST_SHOWN = 100  # elements of a tensor
_LIKE_PRINTF = re.compile(r"(?:>(?!0))?([+ ]?0?\d{0,2}(?:\.\d{1,2})?)([eEfFgGd])")


class Stream(IntEnum):
    MESSAGE, STDOUT, STDERR = range(3)


def string(f: Function, text: str) -> Pointer:
    return f.data(np.frombuffer(text.encode(errors="replace") + b"\0", np.uint8))


class Writer:
    """Writes to the `Stream` that the context at `words` names."""

    def __init__(self, f: Function, words: Pointer) -> None:
        self.f, self.words = f, words

    def write(self, *pieces: str | Pointer | Numeric) -> None:
        """A pointer is a C string, and a number appears as Python would show it."""
        f = self.f
        for piece in pieces:
            if isinstance(piece, Pointer):
                call_shared(f, _write_string, self.words, piece)
            elif isinstance(piece, str):
                self.write(*[string(f, piece)] if piece else [])
            elif piece.dtype.kind == "b":
                self.write(f.select(piece, string(f, "True"), string(f, "False")))
            elif piece.dtype.kind == "f":
                call_shared(f, _write_float, self.words, piece)
            else:
                self._printf("%lld", piece.cast("int64"))

    def write_shape(self, sizes: Sequence[Size]) -> None:
        for axis, size in enumerate(sizes):
            self.write(", " if axis else "", size if isinstance(size, Numeric) else str(size))

    def write_styled(self, value: Buffer, style: str) -> None:
        """A field of a `print` or a `raise`. A format that printf lacks is left out."""
        kind, colon, spec = style.partition(":")
        if not (kind == "number" or spec or (colon and not value.type.ndim)):
            return self._write_tensor(value, stop_gradient=kind == "tensor")
        if value.type.dtype.kind == "c":
            return self._write_elements(value)
        with self.f.when(self.f.const(1) == math.prod(value.shape())):
            number, match = value.data().load(), _LIKE_PRINTF.fullmatch(spec)
            if match and match[2] == "d":
                self._printf(f"%{match[1]}lld", number.cast("int64"))
            elif match:
                self._printf(f"%{match[1]}{match[2]}", number.cast("float64"))
            else:
                self.write(number.cast("float64") if number.dtype.kind == "f" else number)

    def _write_tensor(self, value: Buffer, stop_gradient: bool) -> None:
        """The elements come in one row, whatever the shape."""
        shape = value.shape()
        self.write("Tensor(shape=[")
        self.write_shape(shape)
        self.write(f"], dtype={value.type.dtype.name}, stop_gradient={stop_gradient},\n       ")
        self.write("[" if shape else "")
        self._write_elements(value)
        self.write("])" if shape else ")")

    def _write_elements(self, value: Buffer) -> None:
        f, dtype = self.f, value.type.dtype
        count, data = f.const(1) * math.prod(value.shape()), value.bytes().cast(real_dtype(dtype))
        with f.loop(f.minimum(count, _MOST_SHOWN)) as each:
            with f.when(each.index > 0):
                self.write(", ")
            if dtype.kind == "c":
                real, imag = data[2 * each.index], data[2 * each.index + 1]
                self.write(real, f.select(imag < 0, string(f, "-"), string(f, "+")), abs(imag), "j")
            else:
                self.write(data[each.index])
        with f.when(count > _MOST_SHOWN):
            self.write(", ...")

    def _printf(self, template: str, number: Numeric) -> None:
        call_shared(self.f, _write_formatted, self.words, string(self.f, template), number)


def _write_string(f: Function, words: Pointer, text: Pointer) -> None:
    with f.when(words[context.STREAM] == Stream.STDOUT):
        _call_variadic(f, "printf", [string(f, "%s")], text)
    with f.when(words[context.STREAM] == Stream.STDERR):
        _call_variadic(f, "dprintf", [f.const(2, "int32"), string(f, "%s")], text)
    with f.when(words[context.STREAM] == Stream.MESSAGE):
        used = words[context.MESSAGE_LENGTH]
        end = (words + context.MESSAGE).cast("uint8") + used
        length = f.minimum(call_c(f, "strlen", text), context.MESSAGE_BYTES - 1 - used)
        f.copy(end, text, length)
        end[length], words[context.MESSAGE_LENGTH] = 0, used + length


def _write_formatted(f: Function, words: Pointer, template: Pointer, number: Numeric) -> None:
    Writer(f, words).write(_formatted(f, template, number))


def _write_float(f: Function, words: Pointer, number: Numeric) -> None:
    """Writes a float with the fewest digits that read back as the same number."""
    writer, wide = Writer(f, words), number.cast("float64")
    with f.when(~(abs(wide) < math.inf)):
        writer.write(_formatted(f, string(f, "%f"), f.select(wide == wide, wide, abs(wide))))
        f.return_early()
    with f.while_([f.const(0, "int32")]) as search:
        (decimals,) = search.carried
        text = _formatted(f, string(f, "%.*e"), decimals, wide)
        read = call_c(f, "strtod", text, f.const(0), returns="float64")
        search.proceed_if((read.cast(number.dtype) != number) & (decimals < 16))
        search.next(decimals + 1)
    mark = call_c(f, "strchr", text, f.const(ord("e"), "int32"))
    exponent = call_c(f, "atoi", mark + 1, returns="int32")
    positional = _formatted(f, string(f, "%.*f"), f.maximum(decimals - exponent, 1), read)
    writer.write(f.select((exponent >= -4) & (exponent < 16), positional, text))


def _formatted(f: Function, template: Pointer, *numbers: Numeric) -> Pointer:
    text = f.stack("uint8", _NUMBER_BYTES)
    _call_variadic(f, "snprintf", [text, f.const(_NUMBER_BYTES), template], *numbers)
    return text


def _call_variadic(
    f: Function, name: str, fixed: Sequence[Numeric | Pointer], *more: Numeric | Pointer
) -> None:
    f.module.external(name, [pointer()], "int32")
    types, arguments = (x.type.text for x in fixed), map(str, (*fixed, *more))
    f.assign(f'call i32 ({", ".join(types)}, ...) @"{name}"({", ".join(arguments)})')
