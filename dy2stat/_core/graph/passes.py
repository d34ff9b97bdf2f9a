"""Work that a hook leaves for the end of the backward pass in which it runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Finisher = TypeVar("Finisher", bound=Callable[[], None])


class _Running(threading.local):
    finishers: dict[int, Any] | None = None


_running = _Running()


@contextmanager
def backward_pass() -> Iterator[None]:
    """A pass inside another counts as part of it. One that fails drops its finishers."""
    if _running.finishers is not None:
        yield
        return
    finishers = _running.finishers = {}
    try:
        yield
    finally:
        _running.finishers = None
    for key in sorted(finishers):
        finishers[key]()


def at_end_of_pass(key: int, make: Callable[[], Finisher]) -> Finisher:
    """This pass's finisher for a key, made on first use. They are called in order of key."""
    finishers = _running.finishers
    assert finishers is not None
    if key not in finishers:
        finishers[key] = make()
    finisher: Finisher = finishers[key]
    return finisher
