"""Caches that a call fills with its own tensors as keys, and then replaces by new ones.

PaddleScience and DeepXDE keep derivatives so. A program cannot make those entries, and need not,
if nothing else holds the old dict: it ends with the call.
"""

import gc
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from dy2stat._core.traced import TracedTensor
from dy2stat._tracer.state.journal import Writes
from dy2stat._tracer.state.places import DictEntry
from dy2stat.jit._input_spec import flat
from dy2stat.program.location import ConversionError, Location


def dropped_caches(written: Writes, is_outside: Callable[[Any], bool]) -> Counter[int]:
    """By the id of each, the number of places that held it and now hold something else."""
    caches = {
        id(place.owner)
        for place in written
        if isinstance(place, DictEntry) and is_outside(place.owner)
        if any(type(x) is TracedTensor for x in flat(place.key))
    }
    return Counter(id(x) for place, x in written.items() if id(x) in caches and not place.holds(x))


class SoleHolderCheck:
    """Refuses a call if more than those places hold the cache, since its entries would show."""

    def __init__(self, label: str, holders: int, location: Location) -> None:
        self._label, self._holders, self._location = label, holders, location
        self._is_first = True

    def __call__(self, cache: Any, probe: Any) -> None:
        """The caller holds `probe` just as it holds `cache`, and nothing else holds `probe`."""
        # What is left of the trace may hold it too, until it is collected.
        generations, self._is_first = [2, 1] if self._is_first else [], False
        while sys.getrefcount(cache) - sys.getrefcount(probe) > self._holders:
            if not generations:
                raise ConversionError(
                    f"{self._label} gets tensors of this call as keys, and something else holds "
                    "that dict after the function has replaced it",
                    at=self._location,
                    hint="make the dict inside the compiled function",
                )
            gc.collect(generations.pop())
