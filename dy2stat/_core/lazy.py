"""Names that a package imports on first use, which keeps `import dy2stat` quick."""

import importlib
from collections.abc import Callable
from typing import Any


def lazy_names(namespace: dict[str, Any], **homes: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, given its globals and the module that defines each name."""

    def fetch(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        namespace[name] = getattr(importlib.import_module(homes[name]), name)
        return namespace[name]

    namespace["__dir__"] = lambda: sorted({*namespace, *homes})
    return fetch
