"""Calls of code on the allow-list. They run now, on guarded arguments, unless one is opaque."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._core.tracing import DataNeeded
from dy2stat._tracer.callbacks.lessons import Retrace
from dy2stat._tracer.callbacks.log import CallKey, Raised
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.merging.values import Unusable, dynamic_length_error, is_dynamic, is_traced
from dy2stat._tracer.operators import lists
from dy2stat._tracer.operators.footprint import GETTERS, Footprint, ReachesOpaque
from dy2stat._tracer.operators.loops import iterate
from dy2stat._tracer.operators.opaque import call_python, holds_opaque
from dy2stat._tracer.policy import name_of
from dy2stat._tracer.policy.authors import module_of
from dy2stat._tracer.state.attributes import is_ours, lookup
from dy2stat._tracer.state.contents import MUTATORS, note_contents, noting_changes
from dy2stat._tracer.state.places import Cell, ListItems
from dy2stat._tracer.state.session import current
from dy2stat.program.location import user_location

# Library functions that call an argument, which must therefore be converted.
_HIGHER_ORDER = frozenset(
    """accumulate callback dropwhile filter filterfalse groupby map reduce sort sorted starmap
    takewhile""".split()  # noqa: SIM905
)
# Library functions that keep their arguments, or hand them on, without looking at them.
_KEEPERS = frozenset(
    "SimpleNamespace __new__ _replace callable cast issubclass partial slice wraps".split()  # noqa: SIM905
)
_STORING_METHODS = frozenset("__setitem__ add appendleft get insert pop setdefault".split())  # noqa: SIM905
# Library functions that look at their positional arguments, but not at what those hold.
_SHALLOW = frozenset("OrderedDict _make copy defaultdict deque dict fields signature".split())  # noqa: SIM905
_ORDER_READERS = frozenset({"__iter__", "__reversed__", "items", "keys", "popitem", "values"})


def folded(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], run: Callable[[], Any]
) -> Any:
    """`run()`, which makes the call now; or a call into Python, if that has been found wanting."""
    python, key = current().python, CallKey(Request.of(function, (), {}).name, user_location())
    if key in python.lessons.unfolded:
        return call_python(function, args, kwargs)
    count = python.count
    try:
        result = run()
    except DataNeeded:
        # Python would repeat what the user's callback has called; unrolling may supply the data.
        if python.count > count or current().rolling.open:
            raise
        python.lessons.unfolded.add(key)
        raise Retrace from None
    for array in result if type(result) in (tuple, list) else [result]:
        if type(array) is np.ndarray:
            if array.dtype.kind == "M":  # A date may have come from the clock.
                return call_python(function, args, kwargs)
            while isinstance(array.base, np.ndarray):
                array = array.base
            if not current().guards.is_outside(array):
                python.makers.setdefault(id(array), (key, array))
    return result


def fold(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library's function, or a class, that is on the allow-list."""
    session, name = current(), getattr(function, "__name__", "")
    if name in ("deque", "dict", "_make") and any(map(is_dynamic, args)):
        raise dynamic_length_error()
    # numpy would take a traced number for an array, and call the tensor's method of its name.
    is_number = TracedNumber in map(type, args) and module_of(function).startswith("numpy")
    if is_number and session.python.log is not None:
        return call_python(function, args, kwargs)
    footprint = Footprint(session, everything=True)
    try:
        reached = footprint.follow(_looked_at(function, name, args, kwargs))
    except ReachesOpaque:
        return call_python(function, args, kwargs)

    def run() -> Any:
        given = [iterate(x) if isinstance(x, Iterator) else x for x in args]
        options = kwargs
        if name in _HIGHER_ORDER:
            given = [_converted(x) if _is_function(x) and not is_ours(x) else x for x in given]
            options = {key: _converted(x) if key == "key" and x else x for key, x in kwargs.items()}
        with session.journal.lending(footprint.writable):
            for value in [*args[: name in MUTATORS], kwargs.get("out")]:
                note_contents(session, value)
            with noting_changes([] if name in _HIGHER_ORDER else reached):
                return _with_converted_cells(function)(*given, **options)

    return folded(function, args, kwargs, run)


def _looked_at(
    function: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """The values in which the function may read anything."""
    session, owner = current(), getattr(function, "__objclass__", function)
    home = module_of(function)
    if isinstance(owner, type) and issubclass(owner, BaseException):
        return []
    if name in _KEEPERS or (home == "contextlib" and hasattr(function, "__wrapped__")):
        return []
    if home == "contextlib" or (name in _SHALLOW and not home.startswith("numpy")):
        for value in args if home != "contextlib" else ():
            session.guards.open_record(value)
        return [x for x in args if session.is_opaque(x) and not _is_function(x)]
    given = [*args, *kwargs.values(), *[function] * _has_state(function)]
    return [x for x in given if not (name in _HIGHER_ORDER and _is_function(x))]


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, Unusable)


def call_container_method(method: Any, container: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method, written in C, of a list, a tuple, a dict, a set or a numpy array."""
    session, name = current(), method.__name__
    is_array = isinstance(container, np.ndarray)
    if method is list.append or method is list.extend:
        # Appending reads nothing, so a growing log need not be guarded.
        source = session.guards.source(container)
        session.note(ListItems(container, label=source.label if source else "a list"))
        return method(container, *(args if method is list.append else [session.call(list, *args)]))
    if name in ("index", "count", "remove", "sort") and not is_dynamic(container):
        return fold(method, container, *args, **kwargs)
    if method is dict.get:
        session.guards.read_entry(container, args[0])
    else:
        session.guards.open(container)
    if is_array and holds_opaque([*args, *kwargs.values()]):
        return call_python(method, [container, *args], kwargs)
    if name in _STORING_METHODS or name == "__contains__":
        session.guards.fix_key(args[0] if args else None)
    elif any(map(session.is_opaque, args)):
        return call_python(method, [container, *args], kwargs)
    if name in MUTATORS:
        is_lazy = name in ("update", "__ior__") and any(type(x) is not dict for x in args)
        note_contents(session, container, at_once=not is_lazy)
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
        session.iteration.check_order(container)
    given = (
        args
        if name in _STORING_METHODS
        else [iterate(x) if isinstance(x, Iterator) else x for x in args]
    )
    run = functools.partial(method, container, *given, **kwargs)
    return folded(method, [container, *args], kwargs, run) if is_array else run()


def call_constant(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that the user has vouched for with `jit.constant`."""
    session = current()
    try:
        reached = Footprint(session, everything=True).follow([*args, *kwargs.values()])
    except ReachesOpaque:
        return call_python(function, args, kwargs)
    held = [x for value in reached if type(value) in (list, tuple) for x in value]
    if any(map(is_traced, [*args, *kwargs.values(), *held])):
        return call_python(function, args, kwargs)
    outcome = Request.of(function, args, kwargs).outcome()
    if type(outcome) is Raised:
        session.exceptions.deliberate.append(outcome.error)
        raise outcome.error
    return _as_constant(function, outcome)


def _as_constant(function: Any, value: Any) -> Any:
    """An array is copied, since the function may keep it; any other object is from outside."""
    if type(value) is np.ndarray:
        return folded(np.copy, [value], {}, value.copy)
    if type(value) in (tuple, list):
        return type(value)(_as_constant(function, item) for item in value)
    guards = current().guards
    if not isinstance(value, Tensor):
        guards.admit(guards.script.constant(value), f"the result of {name_of(function)}()", value)
        guards.open(value)
    return value


def _has_state(function: Any) -> bool:
    """Whether the function is a callable instance, such as one of `np.vectorize`."""
    is_python = isinstance(lookup(type(function).__mro__, "__call__"), FunctionType)
    return is_python or isinstance(function, (np.ufunc, *GETTERS))


def _with_converted_cells(function: Any) -> Any:
    """A library's wrapper, such as `contextmanager`'s, around the converted form of the user's."""
    if not isinstance(function, FunctionType) or not hasattr(function, "__wrapped__"):
        return function
    wrapped = function.__wrapped__
    cells = tuple(
        CellType(_converted(wrapped)) if Cell(cell).get() is wrapped else cell
        for cell in function.__closure__ or ()
    )
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _converted(function: Any) -> Any:
    return functools.partial(current().call, function)
