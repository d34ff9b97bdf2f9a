"""Names that a package imports on first use, which keeps `import dy2stat` quick."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from dy2stat.program.collector import collector_paused


def defer(package: str, subpackages: Sequence[str] = (), **homes: str) -> None:
    """Give a package these subpackages, and these names from the modules that define them."""
    namespace = vars(sys.modules[package])

    @collector_paused()
    def load(module: str) -> ModuleType:
        return importlib.import_module(f"{package}.{module}")

    def __getattr__(name: str) -> Any:
        if name in subpackages:
            return load(name)
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(load(homes[name]), name)
        return namespace[name]

    def __dir__() -> list[str]:
        return sorted({*namespace, *subpackages, *homes})

    namespace.update(__getattr__=__getattr__, __dir__=__dir__)
