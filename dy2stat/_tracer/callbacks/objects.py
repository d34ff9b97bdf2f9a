"""Objects of ours whose state changes at run time, and which a trace therefore takes as opaque."""

from collections.abc import Callable, Iterable
from typing import Any

from dy2stat._core.graph.hooks import HookHandle
from dy2stat._core.tensor import Tensor


class KeptHook(HookHandle):
    """A hook that a compiled call has registered and that outlives it. It is its own handle."""

    def __init__(self) -> None:
        self.function: Callable[[Tensor], Any] | None = None
        self._is_registered = True

    def is_registered(self) -> bool:
        return self._is_registered

    def remove(self) -> bool:
        """Remove the hook. Returns whether it was still there."""
        was_registered, self._is_registered = self._is_registered, False
        return was_registered

    def __call__(self, grad: Tensor) -> Any:
        return self.function(grad) if self.function and self._is_registered else None


class Advancing:
    """An iterator, with the item that it gave last."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterator = iter(iterable)
        self.item: Any = None

    def advance(self) -> bool:
        """Returns whether there was another item."""
        try:
            self.item = next(self._iterator)
        except StopIteration:
            return False
        return True
