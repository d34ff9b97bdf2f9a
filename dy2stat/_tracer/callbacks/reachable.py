"""The objects that a callee may get at, by following references from what it is given."""

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.policy import BY_VALUE, is_users
from dy2stat._tracer.state.places import Place, attributes_of
from dy2stat._transpiler.source import nested_code


@dataclass
class Reachable:
    objects: dict[int, Any] = field(default_factory=dict)
    globals: set[tuple[int, str]] = field(default_factory=set)
    """The globals that a reachable function names, each with the id of its namespace."""

    def __contains__(self, place: Place) -> bool:
        return id(place.owner) in self.objects or (id(place.owner), place.key) in self.globals


def reachable_from(roots: Iterable[Any]) -> Reachable:
    """A library's modules and classes are not entered: they hold no state of the user's."""
    found, pending = Reachable(), list(roots)
    while pending:
        item = pending.pop()
        if id(item) not in found.objects and not isinstance(item, BY_VALUE):
            found.objects[id(item)] = item
            pending += _references(item, found)
    return found


def _references(item: Any, found: Reachable) -> Iterator[Any]:
    kind = type(item)
    if kind is FunctionType:
        yield from (item.__closure__, item.__defaults__, item.__kwdefaults__, item.__dict__)
        codes = nested_code(item.__code__) if is_users(item) else ()
        for name in {name for code in codes for name in code.co_names}:
            found.globals.add((id(item.__globals__), name))
            yield item.__globals__.get(name)
    elif issubclass(kind, type | ModuleType):
        if is_users(item):
            yield from (*vars(item).values(), *getattr(item, "__bases__", ()), attributes_of(item))
    elif issubclass(kind, np.ndarray):
        yield item.base
    elif issubclass(kind, Tensor):
        yield getattr(item, "_grad", None)
    elif not kind.__module__.startswith(("dy2stat.program", "dy2stat._tracer", "dy2stat.jit._f")):
        # An instance keeps its attributes inline until someone asks for the dict.
        yield from (attributes_of(item), *gc.get_referents(item))
    else:
        yield getattr(item, "__wrapped__", None)
