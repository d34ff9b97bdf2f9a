"""How much memory the tapes of a gradient may take."""

import operator
from contextlib import suppress

from dy2stat.program.sizes import UndecidedSize, assume, typical

ASSUMED_TRIPS = 4096  # of a loop whose count only the running program knows

_budget = 256 << 20


def get_tape_budget() -> int:
    """The bytes that the gradient of a loop may keep before the loop checkpoints."""
    return _budget


def set_tape_budget(size: int) -> None:
    """Let the gradient of a loop keep `size` bytes. The default is 256 MiB.

    A loop that would keep more saves only some of its states, and computes the others again.
    Code that has already been compiled stays as it is.
    """
    global _budget
    if operator.index(size) < 0:
        raise ValueError(f"the tape budget is a number of bytes, and cannot be {size}")
    _budget = operator.index(size)


def fits_budget(size: int) -> bool:
    """Whether so many bytes fit. If they do, a plan for free sizes holds only while they do."""
    if typical(size) > _budget:
        return False
    with suppress(UndecidedSize):
        assume(_budget - size, is_required=False)
    return True
