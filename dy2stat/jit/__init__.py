"""Compiling Python functions and layers into static programs."""

from dy2stat.jit._api import enable_to_static, not_to_static, to_static
from dy2stat.jit._errors import ConversionWarning
from dy2stat.jit._function import StaticFunction
from dy2stat.jit._load import TranslatedLayer, load
from dy2stat.jit._save import save
from dy2stat.program.location import ConversionError

__all__ = [
    "ConversionError",
    "ConversionWarning",
    "StaticFunction",
    "TranslatedLayer",
    "enable_to_static",
    "load",
    "not_to_static",
    "save",
    "to_static",
]
