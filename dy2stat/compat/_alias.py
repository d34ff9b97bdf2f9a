"""Makes `import paddle` give dy2stat."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from dy2stat.compat._extras import EXTRAS

# Packages of ours that a Paddle program cannot have meant.
_NOT_IN_PADDLE = ("compat", "executor", "program")


def install() -> None:
    """Make `paddle` and its submodules resolve to dy2stat, for the rest of this process.

    Raises RuntimeError if the real Paddle has been imported. Calling it again does nothing.
    """
    if "paddle" in sys.modules and not isinstance(sys.modules["paddle"], _Alias):
        raise RuntimeError(
            "the real paddle is already imported; call dy2stat.compat.install() before "
            "anything imports it, or run the script with `python -m dy2stat.compat`"
        )
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _lacking(name: str) -> str:
    return f"{name} is not available: `paddle` is dy2stat in this process, and dy2stat lacks it"


def _ours(name: str) -> str:
    return "dy2stat" + name.removeprefix("paddle")


class _Alias(ModuleType):
    """A module of its own, so that it has Paddle's name and version and can explain a gap."""

    def __getattr__(self, name: str) -> Any:
        full_name = f"{self.__name__}.{name}"
        try:
            if full_name in EXTRAS:
                return importlib.import_module(full_name)
            value = getattr(importlib.import_module(_ours(self.__name__)), name)
            if isinstance(value, ModuleType):
                value = importlib.import_module(full_name)
        except (AttributeError, ModuleNotFoundError):
            raise AttributeError(_lacking(full_name)) from None
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *getattr(self, "__all__", ())})


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        root, *parts = name.split(".")
        if root != "paddle":
            return None
        is_private = any(part.startswith("_") or part in _NOT_IN_PADDLE for part in parts)
        if name not in EXTRAS and (is_private or not _exists(_ours(name))):
            # With no `name` on it, `from paddle import x` shows this message instead of its own.
            raise ModuleNotFoundError(_lacking(name))
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(EXTRAS.get(module.__name__, {}))


def _exists(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # its parent is no package
        return False


_FINDER = _Finder()
