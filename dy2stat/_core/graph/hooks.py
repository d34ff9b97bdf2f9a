"""Ordered lists of callbacks that can be removed, even by themselves."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

Hook = Callable[..., Any]


class Hooks:
    def __init__(self) -> None:
        self._hooks: dict[HookHandle, Hook] = {}

    def add(self, hook: Hook) -> "HookHandle":
        if not callable(hook):
            raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
        handle = HookHandle(self)
        self._hooks[handle] = hook
        return handle

    def put_first(self, earlier: "Hooks") -> None:
        self._hooks = earlier._hooks | self._hooks

    def __iter__(self) -> Iterator[Hook]:
        return iter(list(self._hooks.values()))

    def __len__(self) -> int:
        return len(self._hooks)


class HookHandle:
    """What registering a hook returns."""

    def __init__(self, hooks: Hooks) -> None:
        self._owner = weakref.ref(hooks)

    def remove(self) -> bool:
        """Remove the hook. Returns whether it was still there."""
        owner = self._owner()
        return owner is not None and owner._hooks.pop(self, None) is not None
