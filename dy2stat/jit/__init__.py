"""Compiling Python functions and layers into static programs."""

import typing as _typing

from dy2stat._core import lazy as _lazy
from dy2stat.jit._api import constant, enable_to_static, ignore_module, not_to_static, to_static
from dy2stat.jit._errors import ConversionWarning
from dy2stat.jit._function import StaticFunction
from dy2stat.program.location import ConversionError

if _typing.TYPE_CHECKING:
    from dy2stat.jit._library import compile_library
    from dy2stat.jit._load import TranslatedLayer, load
    from dy2stat.jit._save import save

_lazy.defer(
    __name__, TranslatedLayer="_load", compile_library="_library", load="_load", save="_save"
)

__all__ = [
    "ConversionError",
    "ConversionWarning",
    "StaticFunction",
    "TranslatedLayer",
    "compile_library",
    "constant",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "to_static",
]
