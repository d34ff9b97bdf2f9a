"""Runs code as it is: a library's, or the user's where that cannot or must not be converted."""

import functools
import operator
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, ExitStack
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.tracing import DataNeeded
from dy2stat._tracer.bytecode import mentions_of
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.merging.values import Unusable
from dy2stat._tracer.operators.footprint import Footprint
from dy2stat._tracer.policy import BY_VALUE, is_users
from dy2stat._tracer.policy.marks import NOT_TO_STATIC
from dy2stat._tracer.state.contents import noting_changes
from dy2stat._tracer.state.functions import admit_function, read_global
from dy2stat._tracer.state.session import Session, current
from dy2stat.program.location import ConversionError


def expose(values: Iterable[Any]) -> None:
    """Guard everything in these values, for library code that may look anywhere."""
    Footprint(current(), everything=True).follow(values)


class _Watch(ExitStack):
    """Around the user's code. It guards what that can read, and notes what it writes."""

    def __init__(self, converted: Collection[str] = ()) -> None:
        super().__init__()
        self._footprint = Footprint(current(), everything=False, converted=converted)
        self._is_open = False
        self._watched: set[int] = set()

    def begin(self, values: Iterable[Any]) -> "_Watch":
        if state.trace is not None:
            session, self._is_open = current(), True
            session.unconverted.append(self.include)
            self.callback(self._end, session)
            self.enter_context(session.journal.lending(()))
            try:
                self._follow(values)
            except BaseException:
                self.close()
                raise
        return self

    def _end(self, session: Session) -> None:
        self._is_open = False
        session.unconverted.pop()

    def include(self, value: Any) -> None:
        """The code has got hold of this value."""
        if self._is_open and not isinstance(value, (Tensor, Unusable, NoneType, *BY_VALUE)):
            self._follow([value])

    def _follow(self, values: Iterable[Any]) -> None:
        reached = [x for x in self._footprint.follow(values) if id(x) not in self._watched]
        self._watched.update(map(id, reached))
        for entries in self._footprint.writable:
            current().journal.lend_for_long(entries)
        # Arrays are noted beforehand, which saves a copy of each in every call.
        self.enter_context(noting_changes([x for x in reached if not isinstance(x, np.ndarray)]))


def defining(outline: FunctionType) -> AbstractContextManager[Any]:
    """Around a `class` statement, of which `outline` holds a copy."""
    return _Watch().begin([outline])


def run_unconverted(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a function without converting it, or else have Python run all of it on each call."""
    is_marked = hasattr(function, NOT_TO_STATIC)

    def attempt() -> Any:
        namespace = _Globals(function)
        try:
            with namespace.watch.begin([function, *args, *kwargs.values()]):
                return namespace.function(*args, **kwargs)
        except DataNeeded as error:
            if is_marked or error.operation != "bool()":
                raise
            raise _missing_source(function, error) from None

    whole = Request.of(function, args, kwargs)
    return current().traced_if_possible(function.__code__, attempt, whole, may_call=not is_marked)


def _missing_source(function: FunctionType, error: DataNeeded) -> ConversionError:
    refusal = ConversionError(
        f"{function.__name__}() branches on a tensor, and its source is missing or does not match "
        "its code",
        at=error.location,
        hint="define it in a file or a notebook cell, and reload it after an edit",
    )
    refusal.is_final = True
    return refusal


class _Globals(dict[str, Any]):
    """A function's globals, in which what it calls by name is called as converted code would."""

    def __init__(self, function: FunctionType) -> None:
        self._real, self.function, self.watch = function.__globals__, function, _Watch(self.keys())
        session, mentions = current(), mentions_of(function.__code__)
        # Both of these go past `__missing__`.
        if mentions.stores_globals or mentions.has_class_body:
            return
        admit_function(session, function)
        for name, uses in mentions.global_uses.items():
            value = read_global(session, function, name)
            is_library = isinstance(value, ModuleType) and not is_users(value)
            if uses == {"called"} and callable(value) and value is not super:
                self[name] = functools.partial(self.call, value)
            elif "value" not in uses and (is_library or session.is_opaque(value)):
                self[name] = _Namespace(value, self)
        self.update({name: self._real.get(name) for name in ("__name__", "__package__")})
        self.function = FunctionType(
            function.__code__, self, None, function.__defaults__, function.__closure__
        )
        self.function.__kwdefaults__ = function.__kwdefaults__

    def __missing__(self, name: str) -> Any:
        return self._real[name]

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = current().call(function, *args, **kwargs)
        self.watch.include(result)
        return result


class _Namespace:
    """A library's module or an opaque object, whose members go through the operators too."""

    def __init__(self, target: Any, user: _Globals) -> None:
        self.__target, self.__user = target, user

    def __getattr__(self, name: str) -> Any:
        session, user = current(), self.__user
        member = session.call(getattr, self.__target, name)
        if isinstance(member, Unusable):
            return member
        if isinstance(member, ModuleType) or session.is_opaque(member):
            return _Namespace(member, user)
        if callable(member) and not isinstance(member, type | np.ufunc):
            return functools.partial(user.call, member)
        user.watch.include(member)
        return member

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__user.call(self.__target, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.__user.call(operator.getitem, self.__target, key)
