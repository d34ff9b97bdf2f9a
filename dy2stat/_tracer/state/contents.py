"""Notes the changes that code we cannot see makes to lists, dicts, sets and arrays."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any

import numpy as np

from dy2stat._tracer.state.places import SEQUENCES, Elements, ListItems, Order, contents_of
from dy2stat._tracer.state.session import Session, current

MUTATORS = frozenset(
    """__delitem__ __iadd__ __imul__ __ior__ __setitem__ add append appendleft clear
    difference_update discard extend extendleft fill insert intersection_update move_to_end
    partition pop popitem popleft put remove resize reverse rotate setdefault sort subtract
    symmetric_difference_update update""".split()  # noqa: SIM905
)


def note_contents(session: Session, container: Any, at_once: bool = False) -> None:
    """Call before code that we cannot see changes a container.

    Unless that is `at_once`, the user's code may run first, as in `table.update(a_generator)`.
    """
    session.guards.open(container)
    if isinstance(container, dict):
        session.note(Order(container, label=_label(session, container)))
        journal = session.journal
        needs_undoing = journal.in_region or session.guards.is_outside(container)
        (journal.lend_for_long if needs_undoing and not at_once else journal.lend)(container)
    elif isinstance(container, SEQUENCES):
        session.note(ListItems(container, label=_label(session, container)))
    elif isinstance(container, np.ndarray):
        session.note(Elements(container))
        for source in list(session.guards.sources.values()):
            if isinstance(source.value, np.ndarray) and np.may_share_memory(
                source.value, container
            ):
                session.note(Elements(source.value, label=source.label))


def _label(session: Session, container: Any) -> str:
    source = session.guards.source(container)
    return source.label if source else f"a {type(container).__name__}"


@contextmanager
def noting_changes(values: Iterable[Any]) -> Iterator[None]:
    """Around library code that may change some of these in place, though it seldom does."""
    session, places = (
        current(),
        [
            place
            for value in values
            if not isinstance(value, CellType)
            for place in contents_of(value)
        ],
    )
    before = [place.get() for place in places]
    try:
        yield
    finally:
        for place, old in zip(places, before):
            if not place.holds(old):
                new = place.get()
                place.set(old)
                note_contents(session, place.owner, at_once=True)
                place.set(new)
