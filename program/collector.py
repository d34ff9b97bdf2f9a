"""Holds Python's cycle collector off while a large graph is built.

It would walk the whole graph again each time that had grown by a quarter, and find nothing.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from dy2stat.program.system import at_fork

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    global _is_paused
    if not gc.isenabled():  # By the user, or by a pause that is already under way.
        yield
        return
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


# The thread that would resume it does not exist in a child.
at_fork(after_in_child=_resume)
