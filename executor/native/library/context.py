"""The words of a C library's context: first those that every one has, then the model's own."""

from enum import IntEnum

from dy2stat.executor.native.library.interface import MOST_AXES
from dy2stat.executor.native.runtime import frame

THREADS = 0
POOL = 1  # the address of the pool's state
STATUS = 2  # of the latest fault
STREAM = 3  # where text goes
PRINTS_MET = 4  # by the plan that is running
PRINTS_DONE = 5  # in this run, by any plan
KEY = 6  # of the random generator, until a run has given the next
MESSAGE_LENGTH = 7
MESSAGE = 8
MESSAGE_BYTES = 4096

# A NAME_array. The context's own copies are followed by the size of the data in bytes.
DATA, RANK, SHAPE = 0, 1, 2
ARRAY_WORDS = BYTES = SHAPE + MOST_AXES


class Status(IntEnum):
    """What NAME_run returns. From SIZES to RAISED, these are the causes of faults in order."""

    OK, INPUT, SIZES, VALUES, INDEX, MEMORY, RAISED, PROCESSOR = range(8)


class ContextLayout:
    """Hands out the model's words. `owned` are those that hold the address of an allocation."""

    def __init__(self) -> None:
        self.words = MESSAGE + MESSAGE_BYTES // 8
        self.owned: list[int] = []

    def take(self, count: int, alignment: int = 1) -> int:
        start = self.words + -self.words % alignment
        self.words = start + count
        return start

    def arrays(self, count: int) -> range:
        start = self.take(count * (ARRAY_WORDS + 1))
        return range(start, self.words, ARRAY_WORDS + 1)

    def buffer(self) -> int:
        """A slot for the `RESERVE` service to grow."""
        self.owned.append(self.take(frame.SHAPE))
        return self.owned[-1]

    def frame(self, words: int, growing_slots: list[int]) -> int:
        start = self.take(frame.LEADING_WORDS + words, frame.ALIGNMENT // 8) + frame.LEADING_WORDS
        self.owned += [start + slot for slot in (*frame.KEPT_SLOTS, *growing_slots)]
        return start
