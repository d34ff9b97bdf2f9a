"""Why a step faults."""

from enum import IntEnum


class Cause(IntEnum):
    """Python interprets the step whatever the cause. A C library picks its message by it."""

    SIZES = 0  # they do not fit the op, or this kernel
    VALUES = 1  # a zero divisor or a singular matrix, say
    INDEX = 2  # the details are the index and the size of the axis
    MEMORY = 3
    RAISED = 4  # by the user's code, whose message is written already
