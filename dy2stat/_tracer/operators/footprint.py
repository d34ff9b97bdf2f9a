"""Finds what unconverted code can get at, to guard its reads and note its writes."""

import functools
import gc
import importlib
import inspect
import operator
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._tracer.bytecode import mentions_of
from dy2stat._tracer.merging.live import Live
from dy2stat._tracer.merging.values import StackedItems
from dy2stat._tracer.operators.generics import registered
from dy2stat._tracer.policy import BY_VALUE, Kind, classify, is_users, name_of
from dy2stat._tracer.state.attributes import guard_attribute, is_ours, lookup, note_attribute
from dy2stat._tracer.state.contents import MUTATORS, note_contents
from dy2stat._tracer.state.functions import admit_function, read_global
from dy2stat._tracer.state.guards import CONTAINERS
from dy2stat._tracer.state.places import (
    MISSING,
    SEQUENCES,
    Cell,
    Cursor,
    attributes_of,
    slots_of,
)
from dy2stat._tracer.state.session import Session
from dy2stat._transpiler import OPERATORS
from dy2stat.program.location import ConversionError

# Python calls these although no code names them. The observer sees to the other such methods.
_CALLED_UNNAMED = frozenset(
    """__call__ __class_getitem__ __get__ __getattr__ __getattribute__ __getitem__ __init__ __iter__
    __new__ __set__ __setattr__""".split()  # noqa: SIM905
)
GETTERS = (operator.attrgetter, operator.methodcaller)


class ReachesOpaque(ConversionError):
    def __init__(self, value: Any) -> None:
        what = f"{name_of(value)}()" if callable(value) else f"a {type(value).__name__}"
        super().__init__(
            f"this may use {what}, which must run on every call, from code that is not converted",
            hint="use it in a statement of the compiled function itself",
        )


class Footprint:
    """Follows references, but of attributes only those that some code on the way names."""

    def __init__(self, session: Session, everything: bool, converted: Collection[str] = ()) -> None:
        self._session, self._everything = session, everything
        self._converted = converted  # the globals that the first function uses through operators
        self._names: set[str] = set()
        self._stored: set[str] = set()
        self._strings: set[str] = set()
        self._reflects = False  # whether any string may be used as the name of an attribute
        self._catches = False  # whether a missing attribute may be got over
        self._calls_super = False
        self._seen: dict[int, Any] = {}
        self._followed: set[tuple[int, str]] = set()
        self.writable: list[dict[Any, Any]] = []
        """The dicts, globals and attributes included, that the code may change."""

    def follow(self, values: Iterable[Any]) -> list[Any]:
        pending = list(values)
        while pending:
            for value in pending:
                if isinstance(value, str):
                    self._strings.update(filter(str.isidentifier, value.split(".")))
                elif id(value) not in self._seen and not isinstance(value, (*BY_VALUE, Tensor)):
                    self._seen[id(value)] = value
                    pending += self._inside(value)
            if self._reflects:
                self._names |= self._strings
            pending = [x for value in list(self._seen.values()) for x in self._attributes(value)]
        if self._names:
            for value in self._seen.values():
                self._note(value)
        return list(self._seen.values())

    def _inside(self, value: Any) -> Iterable[Any]:
        if type(value) is StackedItems:
            raise value.refusal()
        if self._session.is_opaque(value) and (self._everything or type(value) is not Live):
            raise ReachesOpaque(value)
        self._session.guards.open(value)
        if type(value) is Live:
            return ()
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, BuiltinMethodType) and isinstance(value.__self__, CONTAINERS):
            self._names.add(value.__name__)
            return [value.__self__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, np.ndarray) and value.dtype == object:
            return value.flat
        if isinstance(value, np.flatiter):
            return [value.base]
        if isinstance(value, memoryview):
            return [value.obj]
        if isinstance(value, property):
            return [value.fget, value.fset, value.fdel]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, FunctionType) and is_users(value):
            return [] if OPERATORS in value.__code__.co_freevars else list(self._scan(value))
        if isinstance(value, GETTERS):
            self._reflects = True
            return gc.get_referents(value)
        if isinstance(value, type) and is_users(type(value)):
            return [type(value)]
        if wrapped := _wrapped_functions(self._session, value):
            return wrapped
        if isinstance(value, dict):
            return dict.values(value)
        return value if isinstance(value, (tuple, *SEQUENCES)) else ()

    def _scan(self, function: FunctionType) -> Iterator[Any]:
        session, code = self._session, function.__code__
        admit_function(session, function)
        mentions = mentions_of(code)
        self._names |= mentions.attributes | _CALLED_UNNAMED
        self._stored |= mentions.stored_attributes
        self._reflects |= mentions.reflects
        self._catches |= mentions.catches
        self._calls_super |= "super" in mentions.globals
        yield from mentions.strings
        converted, self._converted = self._converted, ()
        for name in mentions.globals:
            value = read_global(session, function, name)
            if name not in converted:
                yield value
        if mentions.stores_globals:
            self.writable.append(function.__globals__)
        for name in mentions.modules:
            with suppress(ImportError):
                yield importlib.import_module(name, function.__globals__.get("__package__"))
                if package := name.partition(".")[0]:  # It is what `import a.b` binds.
                    yield importlib.import_module(package)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            session.guards.read_cell(cell)
            if name in mentions.stored_cells:
                session.note(Cell(cell, None, f"`{name}`"))
            yield Cell(cell).get()
        yield from (function.__defaults__, function.__kwdefaults__)

    def _attributes(self, value: Any) -> Iterator[Any]:
        own = vars(value) if isinstance(value, type) else attributes_of(value) or {}
        kinds = value.__mro__ if isinstance(value, type) else type(value).__mro__
        names = self._names
        is_code = isinstance(value, type | ModuleType | np.ufunc) or inspect.isroutine(value)
        is_record = not (is_code or is_ours(value))
        if is_record and (self._everything or self._reflects or self._calls_library_method(kinds)):
            self._session.guards.open_record(value)
            names = {*names, *own, *slots_of(value)}
        if self._calls_super:
            yield from (base for base in kinds if is_users(base) and id(base) not in self._seen)
        may_miss = (self._catches or self._reflects) and not _is_library_code(value)
        for name in sorted(names):
            if (id(value), name) not in self._followed:
                self._followed.add((id(value), name))
                found = own[name] if name in own else lookup(kinds, name)
                if is_slot := name in slots_of(value):
                    found = getattr(value, name, MISSING)
                is_state = is_slot or name in own
                if found is not MISSING and (
                    is_state or any(map(is_users, kinds)) or callable(found)
                ):
                    guard_attribute(self._session, value, name)
                    yield found
                elif found is MISSING and may_miss:
                    guard_attribute(self._session, value, name)

    def _calls_library_method(self, kinds: tuple[type, ...]) -> bool:
        """A library's method, as of a `ChainMap`, is not scanned for what it reads."""
        return any(
            isinstance(vars(kind).get(name), FunctionType)
            for kind in kinds[:-1]
            if classify(kind) is Kind.PLAIN
            for name in self._names - {"__init__"}
        )

    def _note(self, value: Any) -> None:
        session = self._session
        if isinstance(value, Iterator):
            session.note(Cursor(value))
        elif isinstance(value, np.ndarray) or not self._names.isdisjoint(MUTATORS):
            note_contents(session, value, at_once=True)
            if isinstance(value, dict):
                self.writable.append(value)
        if _is_library_code(value):
            return
        stored = self._stored | self._strings if self._reflects else self._stored
        for name in sorted(name for name in stored if not name.startswith("__")):
            if isinstance(value, type) or name in slots_of(value):
                note_attribute(session, value, name)
        if (own := attributes_of(value)) is not None:
            if source := session.guards.source(value):
                session.guards.attributes(source)
            self.writable.append(own)


def _wrapped_functions(session: Session, value: Any) -> list[Any]:
    """The functions that a library's wrapper calls."""
    if isinstance(value, np.ufunc):  # `frompyfunc` shows its function in no other way.
        inner = gc.get_referents(value)
    elif isinstance(value, functools.singledispatchmethod):
        return registered(session, value.dispatcher, holder=value)
    elif isinstance(value, FunctionType) and hasattr(value, "registry"):
        return registered(session, value, holder=value)
    elif isinstance(value, functools.partialmethod | functools.cached_property):
        return [value.func]
    elif isinstance(value, np.vectorize):
        inner = [value.pyfunc]
    elif isinstance(value, FunctionType):
        inner = [vars(value).get("__wrapped__")]
    else:
        return []
    is_listed = isinstance(value, FunctionType) and not is_users(inspect.unwrap(value))
    return [] if is_listed else [each for each in inner if callable(each)]


def _is_library_code(value: Any) -> bool:
    return (isinstance(value, type | ModuleType) or inspect.isroutine(value)) and not is_users(
        value
    )
