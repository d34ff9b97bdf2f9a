"""Remembers what was in each place before it was written, so that writes can be undone."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from dy2stat._tracer.state.places import MISSING, DictEntry, Place, attributes_of

Writes = dict[Place, Any]


class Journal:
    """One level for the whole trace, and one more for each branch or loop body that is open."""

    def __init__(self) -> None:
        self._levels: list[Writes] = [{}]
        self._lent: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = {}
        self._long_loans: list[dict[int, dict[Any, Any]]] = [{}]  # for each level or `lending`

    @property
    def in_region(self) -> bool:
        return len(self._levels) > 1

    def note(self, place: Place) -> None:
        """Call before writing to a place."""
        self.settle()
        if place not in self._levels[-1]:
            self._levels[-1][place] = place.get()

    def lend(self, entries: dict[Any, Any]) -> None:
        """Call before code that we cannot see gets a dict. The next `note` finds its changes."""
        if id(entries) not in self._lent:
            self._lent[id(entries)] = entries, dict(dict.items(entries))

    def lend_for_long(self, entries: dict[Any, Any]) -> None:
        """`lend`, where other writes may come first. It slows every `note` of this level."""
        self._long_loans[-1][id(entries)] = entries
        self.lend(entries)

    @contextmanager
    def lending(self, dicts: Iterable[dict[Any, Any]]) -> Iterator[None]:
        """Long loans that end with the block."""
        self._long_loans.append({})
        try:
            for entries in dicts:
                self.lend_for_long(entries)
            yield
        finally:
            self._long_loans.pop()

    def _renew_loans(self) -> None:
        self._lent = {}
        for loans in self._long_loans:
            for entries in loans.values():
                self.lend(entries)

    def settle(self) -> None:
        """Note what has been done to the dicts that are lent."""
        for entries, before in self._lent.values():
            for key in [*before, *dict.keys(entries)]:
                old = before.get(key, MISSING)
                if dict.get(entries, key, MISSING) is not old:
                    self._levels[-1].setdefault(DictEntry(entries, key), old)
        self._renew_loans()

    def open(self) -> None:
        self.settle()
        self._levels.append({})
        self._long_loans.append({})

    def written(self) -> Writes:
        """The places written at this level, with their earlier values."""
        self.settle()
        return self._levels[-1]

    def since_start(self) -> Writes:
        """The places written at any open level, with the values that they had before the trace."""
        self.settle()
        first: Writes = {}
        for level in self._levels:
            first |= {place: old for place, old in level.items() if place not in first}
        return first

    def undo(self) -> None:
        """Put back what this level wrote, and leave it."""
        for place, old in reversed(self.written().items()):
            place.set(old)
        self._close()

    def _close(self) -> None:
        self._levels.pop()
        self._long_loans.pop()
        self._renew_loans()

    def reached_before(
        self, wanted: set[int], roots: Iterable[Any], is_outside: Callable[[Any], bool]
    ) -> set[int]:
        """Which objects could be reached from `roots` before this level wrote anything."""
        written = self.written()
        current = {place: place.get() for place in written}
        for place, old in reversed(written.items()):
            place.set(old)
        found = reachable(wanted, [*roots, *self.stored(is_outside)], is_outside)
        for place, new in current.items():
            place.set(new)
        return found

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """A level whose writes are undone."""
        self.open()
        try:
            yield
        finally:
            self.undo()

    @contextmanager
    def applied(self, values: Writes) -> Iterator[None]:
        """Look at the state as some path left it."""
        with self.scratch():
            for place, value in values.items():
                self.note(place)
                place.set(value)
            yield

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """A level whose writes stand, and count as those of the level around it."""
        self.open()
        try:
            yield
        finally:
            written = self.written()
            self._close()
            for place, old in written.items():
                self._levels[-1].setdefault(place, old)

    def stored(self, is_outside: Callable[[Any], bool]) -> list[Any]:
        """What the trace has put into objects that were there before it."""
        places = (place for level in self._levels for place in level)
        return [place.get() for place in places if is_outside(place.owner)]

    def forget(self, places: Iterable[Place]) -> None:
        """Let these writes stand when the level is undone."""
        for place in places:
            del self._levels[-1][place]


def reachable(wanted: set[int], roots: Iterable[Any], is_leaf: Callable[[Any], bool]) -> set[int]:
    """Which of the objects with these ids can be reached from the roots."""
    found: set[int] = set()
    pending = list(roots)
    seen = {id(root) for root in pending}
    for item in pending:
        if id(item) in wanted:
            found.add(id(item))
            if len(found) == len(wanted):
                break
        if is_leaf(item) or isinstance(item, type | ModuleType):
            continue
        for part in _parts(item):
            if id(part) not in seen:
                seen.add(id(part))
                pending.append(part)
    return found


def _parts(item: Any) -> list[Any]:
    if isinstance(item, FunctionType):
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, item.__dict__]
    if type(item).__module__.startswith("dy2stat.program"):
        return []
    if isinstance(item, np.ndarray):
        return [item.base]
    # Instances keep their attributes inline until someone asks for the dict.
    return [*gc.get_referents(item), attributes_of(item)]
