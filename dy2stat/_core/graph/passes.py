"""What lasts for one backward pass: work left for its end."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from dy2stat._core.tensor import Function

Finisher = TypeVar("Finisher", bound=Callable[[], None])


class _Running(threading.local):
    finishers: dict[int, Any] | None = None


_running = _Running()


def backward_pass(walk: Function) -> Function:
    """A pass inside another counts as part of it. One that fails drops its finishers."""

    @functools.wraps(walk)
    def _run(*args: Any, **kwargs: Any) -> Any:
        if _running.finishers is not None:
            return walk(*args, **kwargs)
        finishers = _running.finishers = {}
        try:
            result = walk(*args, **kwargs)
        finally:
            _running.finishers = None
        for key in sorted(finishers):
            finishers[key]()
        return result

    return cast(Function, _run)


def at_end_of_pass(key: int, make: Callable[[], Finisher]) -> Finisher:
    """This pass's finisher for a key, made on first use. They are called in order of key."""
    finishers = _running.finishers
    assert finishers is not None
    if key not in finishers:
        finishers[key] = make()
    finisher: Finisher = finishers[key]
    return finisher
