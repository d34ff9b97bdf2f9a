"""Python's iterators in a loop that a tensor has a say in: they cannot be put back."""

import gc
import itertools
from collections.abc import Iterator
from typing import Any

from dy2stat._tracer.state.places import MISSING
from dy2stat._tracer.state.session import current
from dy2stat.program.ir import current_builder
from dy2stat.program.location import ConversionError

_MOST_ITEMS = 10_000
_LIST_ITERATORS: tuple[type, ...] = type(iter([])), type(reversed([]))


def taken_early(items: Iterator[Any]) -> Iterator[Any]:
    """Items that eager mode may never ask for, so that asking must leave no mark."""
    session, ops = current(), current_builder().block.ops
    for position in itertools.count():
        if position > _MOST_ITEMS:
            raise ConversionError(
                "a tensor decides when this loop ends, and its items seem to have no end",
                hint="loop with `while`, or over a range",
            )
        start = len(ops)
        with session.journal.tentatively():
            item = next(items, MISSING)
            if session.changes([items]) or any(op.has_effect for op in ops[start:]):
                raise ConversionError(
                    "a tensor decides when this loop ends, and its generator has side effects",
                    hint="move them into the body of the loop",
                )
        if item is MISSING:
            break
        yield item
    mark_spent(items)


def mark_spent(items: Iterator[Any]) -> None:
    """Neither it nor the iterators that it draws on may be used again."""
    current().iteration.spent.update(_sources(items))


def lists_behind(items: Iterator[Any]) -> list[int]:
    """The ids of the lists that an iterator is going through."""
    walkers = [x for x in _sources(items).values() if type(x) in _LIST_ITERATORS]
    return [*map(id, gc.get_referents(*walkers))]


def _sources(items: Iterator[Any]) -> dict[int, Iterator[Any]]:
    found, pending = {id(items): items}, [items]
    while pending:
        for part in gc.get_referents(pending.pop()):
            for x in part if type(part) is tuple else [part]:
                if isinstance(x, Iterator) and id(x) not in found:
                    found[id(x)] = x
                    pending.append(x)
    return found
