"""A form is a snapshot of a Python value, as a tree with tensors and numbers at its leaves.

Joining two forms gives an open one, which describes both. Its open leaves become results of a
branch or carries of a loop; whatever both sides share stays the very object that it was.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.promotion import number_dtype
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedNumber
from dy2stat._tracer.callbacks.log import CallLog
from dy2stat._tracer.merging.live import Live, real_object
from dy2stat._tracer.merging.values import (
    NO_RESULT,
    Choice,
    Lost,
    StackedItems,
    Text,
    join_text,
    narrowed,
)
from dy2stat._tracer.policy import Author, Kind, authors_of_class, classify
from dy2stat._tracer.state.places import MISSING, attributes_of, slots_of
from dy2stat._tracer.state.session import Session
from dy2stat.program.ir import Value
from dy2stat.program.types import Array, DType, TensorType

OPEN = object()
"""The `value` of a form that stands for no one object."""


@dataclass(eq=False)
class Form:
    value: Any
    origins: list[Any] = field(default_factory=list, kw_only=True)
    """The mutable objects that an open form was joined from."""

    @property
    def is_open(self) -> bool:
        return self.value is OPEN


class Atom(Form):
    """Anything that merges only with itself."""


class Nothing(Form):
    """What a path leaves where nobody will look."""


NOTHING = Nothing(NO_RESULT)


@dataclass(eq=False)
class Leaf(Form):
    type: TensorType
    is_number: bool
    stop_gradient: bool = True
    is_leaf: bool = True
    symbol: Symbol | None = None
    numpy_dtype: DType | None = None
    """Set if the number is one of numpy's scalars."""

    def as_number(self, array: Array) -> Any:
        return array.item() if self.numpy_dtype is None else self.numpy_dtype.type(array)


class Layout(NamedTuple):
    """All about a container or an instance except the values in it."""

    kind: type
    keys: tuple[Any, ...] | None = None
    fields: tuple[str, ...] = ()
    option: Any = None
    is_ordered: bool = True
    """Whether the keys are in this order on every path."""

    def assemble(self, parts: list[Any]) -> Any:
        kind: Any = self.kind
        count = len(parts) - len(self.fields)
        items = parts[:count]
        if kind is Text:
            return join_text(items)
        if kind is Live:
            return Live(items[0], self.option)
        if issubclass(kind, tuple):
            result = tuple.__new__(kind, items)
        elif issubclass(kind, BaseException):
            result = kind.__new__(kind, *items)
            result.args = tuple(items)
        else:
            result = self._filled(items)
        for name, part in zip(self.fields, parts[count:]):
            if part is not MISSING:
                object.__setattr__(result, name, part)
        return result

    def _filled(self, items: list[Any]) -> Any:
        kind: Any = self.kind
        base: Any = next(b for b in (*_FILLED, SimpleNamespace, object) if issubclass(kind, b))
        result = base.__new__(kind)
        if self.keys is not None:
            pairs = [pair for pair in zip(self.keys, items) if pair[1] is not MISSING]
            base.__init__(result, *([self.option] if base is defaultdict else []))
            for key, item in pairs:
                base.__setitem__(result, key, item)
        elif base in _FILLED:
            base.__init__(result, items, *([self.option] if base is deque else []))
        return result


_FILLED = (OrderedDict, defaultdict, dict, deque, list)


@dataclass(eq=False)
class Tree(Form):
    layout: Layout
    parts: list[Form]


@dataclass(eq=False)
class Stack(Form):
    """The form of `StackedItems`."""

    item: Form
    columns: list[Value] | None = None


@dataclass(eq=False)
class Union(Form):
    """The form of a `Choice`."""

    options: list[Form]
    label: str
    tag: Value | None = None


class Conflict(Form):
    """The form of `Lost`."""


class Freezer:
    """Takes snapshots. One object gets one form, so that sharing survives a merge."""

    def __init__(self, session: Session, into_outside: bool = True) -> None:
        self._session = session
        self._into_outside = into_outside
        self._forms: dict[int, Form] = {}

    def __call__(self, value: Any) -> Form:
        value = narrowed(value, self._session.facts)
        if id(value) not in self._forms:
            self._forms[id(value)] = Atom(value)  # What a cycle finds.
            self._forms[id(value)] = self._freeze(value)
        return self._forms[id(value)]

    def _freeze(self, value: Any) -> Form:
        session = self._session
        is_outside = session.guards.is_outside(value)
        if value is NO_RESULT:
            return NOTHING
        if not self._into_outside:
            held = session.original(value) if isinstance(value, Tensor) else value
            if session.guards.is_outside(held):
                return Atom(held)
        if isinstance(value, Symbol):
            return _leaf(value, value)
        if isinstance(value, Tensor):
            return _leaf(session.original(value), session.stand_in(value)._symbol)
        if (
            type(value) in (bool, float, complex)
            or isinstance(value, np.number | np.bool_)
            or _fits(value)
        ):
            type_ = TensorType(number_dtype(value), ())
            return Leaf(value, type_, is_number=True, numpy_dtype=getattr(value, "dtype", None))
        if isinstance(value, Lost):
            return Conflict(value)
        if isinstance(value, StackedItems):
            return Stack(value, value.item, value.columns)
        if isinstance(value, Choice):
            return Union(value, [*map(self, value.options)], value.label, value.tag)
        if isinstance(value, Text):
            return Tree(value, Layout(Text), [*map(self, value.parts)])
        if type(value) is Live:
            return Tree(value, Layout(Live, option=value._type), [self(value._source)])
        if not _is_record(value):
            return Atom(value)
        if is_outside:
            session.guards.open_record(value)
        layout, parts = _take_apart(value)
        layout = layout._replace(is_ordered=id(value) not in session.iteration.unordered)
        return Tree(value, layout, [*map(self, parts)])


def _fits(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


def _leaf(value: Any, symbol: Symbol) -> Leaf:
    is_number = isinstance(value, TracedNumber)
    flags, dtype = (symbol.stop_gradient, symbol.is_leaf), value._numpy_dtype if is_number else None
    return Leaf(value, symbol.value.type, is_number, *flags, symbol, dtype)


def _is_record(value: Any) -> bool:
    """Whether an object is no more than the values in it."""
    if isinstance(value, (tuple, *_FILLED, SimpleNamespace, Exception)):
        return classify(value) is not Kind.OPAQUE
    if "_is_record" in vars(type(value)):  # A class of ours that says so.
        return True
    return not isinstance(value, type) and authors_of_class(type(value)) == {Author.USER}


def _take_apart(value: Any) -> tuple[Layout, list[Any]]:
    option: Any
    keys, option, items = None, None, []
    if isinstance(value, dict):
        base = OrderedDict if isinstance(value, OrderedDict) else dict
        keys, items = tuple(base.keys(value)), list(base.values(value))
        option = value.default_factory if isinstance(value, defaultdict) else None
    elif isinstance(value, tuple | list | deque):
        items, option = list(value), value.maxlen if isinstance(value, deque) else None
    elif isinstance(value, Exception):
        items = list(value.args)
    fields = dict(attributes_of(value) or {})
    fields |= {name: getattr(value, name, MISSING) for name in slots_of(value)}
    return Layout(type(value), keys, tuple(fields), option), [*items, *fields.values()]


def rebuild(form: Form, tensors: Iterator[Tensor], log: CallLog | None = None) -> Any:
    """A plain value from a tree of leaves, given a tensor for each leaf that has no constant."""
    if isinstance(form, Tree):
        parts = [rebuild(part, tensors, log) for part in form.parts]
        if form.layout.kind is Live:
            return real_object(parts[0], form.layout.option, log)
        return form.layout.assemble(parts)
    if isinstance(form, Leaf) and (form.symbol or form.is_open):
        tensor = next(tensors)
        return form.as_number(tensor._data) if form.is_number else tensor
    return form.value


def describe(form: Form) -> str:
    """A form in the words of an error message."""
    if isinstance(form, Leaf):
        kind = {"b": "bool", "i": "int", "f": "float", "c": "complex"}.get(form.type.dtype.kind)
        if form.numpy_dtype is not None:
            return f"a numpy {form.numpy_dtype}"
        return f"a Python {kind}" if form.is_number else f"a tensor of {form.type}"
    if isinstance(form, Tree) and form.layout.kind is Live:
        return f"a {getattr(form.layout.option.expected.kind, '__name__', 'value')} from Python"
    if isinstance(form, Tree):
        return f"a {form.layout.kind.__name__} of {len(form.parts)}"
    if isinstance(form, Union):
        return " or ".join(map(describe, form.options))
    is_plain = form.value is None or form.value is MISSING or isinstance(form.value, str)
    return repr(form.value) if is_plain else f"a {type(form.value).__name__}"
