"""What one plan knows and assumes about its sizes."""

import itertools
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from enum import Enum, auto


class UndecidedSize(Exception):
    """The answer depends on a size that no guard may cover, such as one that data decides."""


class SizeMismatch(ValueError):
    """Two sizes must be equal, and are not in the call that is planned for."""

    def __init__(self, message: str, gap: int = 0) -> None:
        super().__init__(message)
        self.gap = gap


class Caution(Enum):
    """Which comparisons may be decided by the sizes first seen, at the price of a guard."""

    ANY = auto()
    LOPSIDED = auto()  # only those that every size but the smallest passes, as `n >= 2`
    NONE = auto()


class SizeScope:
    """guards: sizes that must not be negative for the plan to hold. Each call checks them.
    Those that map to False are only about speed: a caller that cannot plan anew may ignore them.

    doubts: pairs of sizes that a type rule has just taken to be equal, without proof.
    stretches: the same, where broadcasting would also accept that one of them is 1.
    """

    def __init__(self) -> None:
        self.guards: dict[int, bool] = {}
        self.doubts: list[tuple[int, int]] = []
        self.stretches: list[tuple[int, int]] = []
        self.caution = Caution.ANY
        self.serials = itertools.count()
        self.bindings = itertools.count()  # numbers the symbols that have no name
        self.derived: dict[Hashable, int] = {}  # quotients, minima and the like, made so far

    @contextmanager
    def cautious(self, caution: Caution) -> Iterator[None]:
        previous, self.caution = self.caution, caution
        try:
            yield
        finally:
            self.caution = previous
