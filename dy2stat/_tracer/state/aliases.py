"""After `z = x if c else y`, eager mode's `z` is `x` or `y` itself, while ours is a copy.

That shows only when one of them is changed in place and another is still in use, which is refused.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import storage_of
from dy2stat._tracer.state.guards import Guards
from dy2stat._tracer.state.journal import Journal, reachable
from dy2stat._tracer.state.places import attributes_of
from dy2stat._transpiler import OPERATORS
from dy2stat.program.location import ConversionError


class Aliases:
    def __init__(
        self, guards: Guards, journal: Journal, original: Callable[[Tensor], Tensor]
    ) -> None:
        self._original = original
        self._guards, self._journal = guards, journal
        self._origins: dict[int, set[int]] = defaultdict(set)
        self._copies: dict[int, set[int]] = defaultdict(set)
        self._kept: list[Any] = []  # So that no id is used twice.

    def record(self, copy: Any, origins: Iterable[Any]) -> None:
        for origin in origins:
            pairs = [(copy, origin)]
            if isinstance(origin, Tensor):
                pairs.append((copy, self._original(storage_of(origin))))
            elif attributes_of(copy) is not None and attributes_of(origin) is not None:
                pairs.append((attributes_of(copy), attributes_of(origin)))
            for new, old in pairs:
                self._kept += (new, old)
                self._origins[id(new)].add(id(old))
                self._copies[id(old)].add(id(new))

    def _twins(self, value: Any) -> set[int]:
        return _closure(_closure({id(value)}, self._origins), self._copies) - {id(value)}

    def may_be_one(self, a: Any, b: Any) -> bool:
        return id(b) in self._twins(a)

    def check(self, written: Any) -> None:
        if id(written) not in self._origins and id(written) not in self._copies:
            return
        twins = self._twins(written)
        is_outside = self._guards.is_outside
        roots = [*variables_in_use(), *self._journal.stored(is_outside)]
        if not twins.isdisjoint(self._guards.sources) or reachable(twins, roots, is_outside):
            raise ConversionError(
                "this changes an object in place, and a tensor decides which other "
                "variables hold that same object",
                hint="change a copy instead, made with x.clone() or list(xs)",
            )


def _closure(start: set[int], edges: dict[int, set[int]]) -> set[int]:
    seen, pending = set(start), list(start)
    while pending:
        fresh = edges.get(pending.pop(), set()) - seen
        seen |= fresh
        pending += fresh
    return seen


def variables_in_use() -> Iterator[Any]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if OPERATORS in frame.f_code.co_freevars:
            yield from frame.f_locals.values()
        frame = frame.f_back
