"""Calls of the standard library, numpy and scipy, and of the methods of builtin containers."""

import functools
import warnings
from collections.abc import Collection, Iterator
from types import CellType, FunctionType
from typing import Any

import numpy as np

from dy2stat._tracer.library import Origin, impure, origin_of
from dy2stat._tracer.merging.values import dynamic_length_error, is_dynamic
from dy2stat._tracer.operators import lists
from dy2stat._tracer.operators.footprint import GETTERS
from dy2stat._tracer.operators.loops import iterate
from dy2stat._tracer.operators.unconverted import expose, handed_over
from dy2stat._tracer.state.attributes import is_ours, lookup
from dy2stat._tracer.state.contents import MUTATORS, note_contents, noting_changes
from dy2stat._tracer.state.places import Contents, Variable
from dy2stat._tracer.state.session import current

_HIGHER_ORDER = frozenset(
    """accumulate callback dropwhile filter filterfalse groupby map reduce sort sorted starmap
    takewhile""".split()  # noqa: SIM905
)
# These keep their arguments, or hand them on, without looking inside.
_HOLDERS = frozenset(
    """OrderedDict SimpleNamespace __new__ _make _replace callable cast defaultdict deque dict
    issubclass partial signature slice wraps""".split()  # noqa: SIM905
)
_ORDER_READERS = frozenset({"__iter__", "__reversed__", "items", "keys", "popitem", "values"})


def call_container_method(method: Any, container: Any, /, *args: Any, **kwargs: Any) -> Any:
    session, name = current(), method.__name__
    source = session.guards.source(container)
    if method is list.append or method is list.extend:
        # Appending reads nothing, so a growing log need not be guarded.
        session.note(Contents(container, label=source.label if source else "a list"))
        return method(container, *(args if method is list.append else [session.call(list, *args)]))
    if method is dict.get:
        session.guards.read_entry(container, args[0])
    elif name in MUTATORS:
        is_lazy = name in ("update", "__ior__") and any(type(x) is not dict for x in args)
        note_contents(session, container, at_once=not is_lazy)
    else:
        session.guards.open(container)
    if is_dynamic(container) and name not in ("clear", "copy"):
        if method is list.pop:
            return lists.pop(container, *args)
        if method is list.reverse:
            container[:] = lists.get(container, slice(None, None, -1))
            return None
        if method is not list.insert or args[0] != 0:
            raise dynamic_length_error()
    if any(map(is_dynamic, args)) and name in ("extend", "update"):
        raise dynamic_length_error()
    if name in _ORDER_READERS:
        session.check_order(container)
    if name in ("index", "count", "remove"):
        expose([container, *args])
    if name == "sort":
        return call_pure(method, container, *args, **kwargs)
    args = tuple(iterate(x) if isinstance(x, Iterator) else x for x in args)
    return method(container, *args, **kwargs)


def call_pure(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    session, name = current(), getattr(function, "__name__", "")
    if args and _is_outside_world(args[0]):
        raise impure(type(args[0]))
    if function is warnings.warn and session.journal.in_region:
        raise impure(function)
    if (name in ("deque", "dict", "_make")) and any(map(is_dynamic, args)):
        raise dynamic_length_error()
    if name in _HIGHER_ORDER:
        args = tuple(_converted(x) if callable(x) and not is_ours(x) else x for x in args)
        kwargs = {key: _converted(x) if key == "key" and x else x for key, x in kwargs.items()}
    owner = getattr(function, "__objclass__", function)
    is_exception = isinstance(owner, type) and issubclass(owner, BaseException)
    is_manager = getattr(function, "__module__", "") == "contextlib"
    given = []
    if name not in _HOLDERS and not is_exception and not is_manager:
        given = [*args, *kwargs.values(), *[function] * _has_state(function)]
    visible = [x for x in given if not (name in _HIGHER_ORDER and callable(x))]
    with handed_over(visible, to_library=True) as reached:
        for value in [*args[: name in MUTATORS], kwargs.get("out")]:
            note_contents(session, value)
        args = tuple(iterate(x) if isinstance(x, Iterator) else x for x in args)
        with noting_changes([] if name in _HIGHER_ORDER else reached):
            return function(*args, **kwargs)


def _has_state(function: Any) -> bool:
    """Whether it is an instance that can be called, such as a polynomial or a spline."""
    is_python = isinstance(lookup(type(function).__mro__, "__call__"), FunctionType)
    return is_python or isinstance(function, (np.ufunc, *GETTERS))


def _is_outside_world(value: Any) -> bool:
    """Such as `os.environ`, whose methods come from a library that is otherwise pure."""
    return isinstance(value, Collection) and origin_of(type(value)) is Origin.IMPURE


def with_converted_cells(function: Any) -> Any:
    """A library's wrapper, such as `contextmanager`'s, around the converted form of the user's."""
    if not isinstance(function, FunctionType) or not hasattr(function, "__wrapped__"):
        return function
    wrapped = function.__wrapped__
    cells = tuple(
        CellType(_converted(wrapped)) if Variable(cell).get() is wrapped else cell
        for cell in function.__closure__ or ()
    )
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _converted(function: Any) -> Any:
    return functools.partial(current().call, function)
