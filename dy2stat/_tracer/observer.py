"""Sees what happens to an object where no converted code is running.

Our own classes are not converted, and Python calls methods such as `__add__` without asking. So
while a trace runs, the classes of the objects that it meets are given methods that report to it.
Other threads pass straight through them.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._tracer.operators.branches import defined
from dy2stat._tracer.policy import is_users
from dy2stat._tracer.policy.marks import REPLACES
from dy2stat._tracer.state.attributes import (
    guard_attribute,
    guard_class_attribute,
    is_ours,
    our_base,
)
from dy2stat._tracer.state.contents import note_contents
from dy2stat._tracer.state.places import Member, attributes_of
from dy2stat._tracer.state.session import Session

_BINARY = "add sub mul truediv floordiv mod divmod pow matmul and or xor lshift rshift"
_OTHERS = """neg pos abs invert lt le gt ge eq ne round floor ceil trunc bool int float complex
    index array str repr format bytes len iter next reversed contains getitem missing enter exit
    call copy deepcopy instancecheck subclasscheck"""
_IMPLICIT_METHODS = {
    *(f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHERS.split()),
}


class Observer:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._met: set[type] = set()
        self._replaced: dict[Member, Any] = {}
        self._is_busy = False

    def watch(self, value: Any) -> None:
        """Watch an object's class. A class is watched for its instances too."""
        with self._paused():
            if type(value) not in self._met:
                self._met.add(type(value))
                if is_ours(value):
                    self._report_reads(our_base(type(value)))
                elif isinstance(value, Tensor):
                    self._report_settings(type(value))
                self._convert_methods(type(value))
            if isinstance(value, type):
                self._convert_methods(value)

    def close(self) -> None:
        for member, original in self._replaced.items():
            member.set(original)

    def _replace(self, member: Member, method: Any) -> None:
        if member not in self._replaced:
            self._replaced[member] = member.get()
            setattr(method, REPLACES, member.get())
            member.set(method)

    def _convert_methods(self, kind: type) -> None:
        for base in filter(is_users, kind.__mro__):
            for name in sorted(_IMPLICIT_METHODS & vars(base).keys()):
                self._convert_method(base, name)

    def _convert_method(self, kind: type, name: str) -> None:
        original = vars(kind)[name]

        def method(*args: Any, **kwargs: Any) -> Any:
            if state.trace is not self._session or self._is_busy:
                return original(*args, **kwargs)
            return self._call(original, *args, **kwargs)

        if isinstance(original, FunctionType) and is_users(original):
            guard_class_attribute(self._session, (kind,), name)
            self._replace(Member(kind, name), method)

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = self._session.call(function, *args, **kwargs)
        for include in self._session.unconverted[-1:]:  # That code may go on to read the result.
            include(result)
        return result

    def _report_reads(self, kind: Any) -> None:
        def get(owner: Any, name: str) -> Any:
            if state.trace is not self._session or self._is_busy or name == "__class__":
                return object.__getattribute__(owner, name)
            return self._read(owner, name)

        self._replace(Member(kind, "__getattribute__"), get)

    def _report_settings(self, kind: type) -> None:
        """A parameter carries settings for the optimizer beside its data."""

        def get(owner: Any, name: str) -> Any:
            is_setting = not name.startswith("_") and not hasattr(Tensor, name)
            if is_setting and state.trace is self._session and not self._is_busy:
                return self._read(owner, name)
            return object.__getattribute__(owner, name)

        if kind is not Tensor:
            self._replace(Member(kind, "__getattribute__"), get)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        was_busy, self._is_busy = self._is_busy, True
        try:
            yield
        finally:
            self._is_busy = was_busy

    def _read(self, owner: Any, name: str) -> Any:
        """Guard the attribute, and expect the object and what is read to be changed."""
        session = self._session
        with self._paused():
            guard_attribute(session, owner, name)
            own = attributes_of(owner)
            if own is not None:
                if source := session.guards.source(owner):
                    session.guards.attributes(source)
                session.journal.lend(own)
        value = object.__getattribute__(owner, name)
        if name == "__dict__":
            return value
        with self._paused():
            session.guards.open(value)
            if isinstance(value, dict | list):
                note_contents(session, value, at_once=True)
        function = getattr(value, "__func__", None) if type(value) is MethodType else value
        if type(function) is FunctionType and is_users(function):
            return functools.partial(self._call, value)
        return defined(value, AttributeError)
