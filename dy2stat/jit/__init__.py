"""Compiling Python functions and layers into static programs."""

from typing import TYPE_CHECKING

from dy2stat._core.lazy import lazy_names
from dy2stat.jit._api import enable_to_static, not_to_static, to_static
from dy2stat.jit._errors import ConversionWarning
from dy2stat.jit._function import StaticFunction
from dy2stat.program.location import ConversionError

if TYPE_CHECKING:
    from dy2stat.jit._load import TranslatedLayer, load
    from dy2stat.jit._save import save
else:
    __getattr__ = lazy_names(
        globals(),
        TranslatedLayer="dy2stat.jit._load",
        load="dy2stat.jit._load",
        save="dy2stat.jit._save",
    )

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
