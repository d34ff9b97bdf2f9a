"""What Python values become when only the running program knows them."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dy2stat._core.graph.hooks import HookHandle
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import Symbol, TracedNumber
from dy2stat._tracer.state.records import TracedHook
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Value, literal
from dy2stat.program.location import ConversionError, Location


class _NoResult:
    def __repr__(self) -> str:
        return "no result"


NO_RESULT = _NoResult()
"""What a function has returned so far. Like a dead variable, it merges with anything."""


def is_traced(value: Any) -> bool:
    """Whether this is a tensor without data. Converted code may also run with real ones."""
    return isinstance(value, Tensor) and state.trace is not None


def number(value: Value) -> Any:
    """The Python number that a scalar of the program stands for."""
    if value.constant is not None:
        return value.constant.item()
    current().has_merged = True
    return TracedNumber(Symbol(value))


def scalar(x: Any) -> Value:
    """The value of a number or a tensor, with no derivative."""
    if isinstance(x, Tensor):
        assert state.trace is not None
        return state.trace.cut(x)
    return literal(np.asarray(x))


class Unusable:
    """A stand-in that refuses whatever would need the real value."""

    def refusal(self) -> ConversionError:
        raise NotImplementedError

    def _refuse(self, *_: Any) -> NoReturn:
        raise self.refusal()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __len__ = __iter__ = __index__ = __float__ = __call__ = __getitem__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __contains__ = _refuse
    __repr__ = __format__ = __array__ = __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __pow__ = _refuse


@dataclass(eq=False, repr=False)
class Lost(Unusable):
    """The paths left values that no one type can hold. It is an error only if it is used."""

    reason: str
    hint: str
    location: Location

    def refusal(self) -> ConversionError:
        return ConversionError(self.reason, at=self.location, hint=self.hint)


@dataclass(eq=False, repr=False)
class Choice(Unusable):
    """One of several values that do not merge, such as None and a tensor: `options[tag]`."""

    tag: Value
    options: list[Any]
    label: str

    def refusal(self) -> ConversionError:
        return ConversionError(
            f"a tensor decides what kind of value {self.label} is",
            hint="use it inside the branch that sets it, or make it a tensor on every path",
        )

    def possible(self, facts: dict[Value, bool]) -> list[int]:
        """The positions of the options that the branches around us have not ruled out."""
        positions = list(range(len(self.options)))
        for predicate, holds in facts.items():
            while negation := predicate.made_by(prim.not_):
                predicate, holds = negation.operands[0], not holds
            test = predicate.made_by(prim.eq)
            if test and test.operands[0] is self.tag:
                positions = [i for i in positions if (i == test.operands[1].constant) == holds]
        return positions or [0]


def narrowed(value: Any, facts: dict[Value, bool]) -> Any:
    if type(value) is Choice and len(positions := value.possible(facts)) == 1:
        return value.options[positions[0]]
    return value


def _dispatch_operator(name: str, function: Callable[..., Any], reflected: bool) -> None:
    def method(self: Choice, *other: Any) -> Any:
        def use(option: Any) -> Any:
            return function(*other, option) if reflected else function(option, *other)

        return current().dispatch(self, use)

    setattr(Choice, f"__r{name}__" if reflected else f"__{name}__", method)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    for _reflected in (False, True):
        _dispatch_operator(_name, getattr(operator, f"__{_name}__"), _reflected)
for _name in ("neg", "abs", "lt", "le", "gt", "ge"):
    _dispatch_operator(_name, getattr(operator, _name), reflected=False)


@dataclass(eq=False, repr=False)
class StackedItems(Unusable):
    """Stands in a list for a run of like items whose number is known only at run time."""

    item: Any
    """The form of one item."""
    columns: list[Value]
    """For each tensor or number in an item, all of them stacked."""

    def refusal(self) -> ConversionError:
        return dynamic_length_error()


def dynamic_length_error() -> ConversionError:
    return ConversionError(
        "a tensor decides the length of this list, and it cannot be used in this way",
        hint="index it, loop over it, or pass it to stack() or concat()",
    )


def changed_list_error() -> ConversionError:
    return ConversionError(
        "a tensor decides how this list changes while a loop goes through it",
        hint="loop over a copy, list(items), or use `while` with an index",
    )


def is_dynamic(items: Any) -> bool:
    """Whether this is a list or a tuple whose length is known only at run time."""
    return type(items) in (list, tuple) and StackedItems in map(type, items)


class TracedHandle(HookHandle):
    """What registering a hook returns under a trace."""

    def __init__(self, hook: TracedHook) -> None:
        self._hook = hook

    def remove(self) -> bool:
        hook = self._hook
        if hook.is_sealed:
            raise self._refusal()
        was_registered: bool = hook.registered.get()
        current().assign(hook.registered, False)
        return was_registered

    def escape(self) -> int:
        """Note that the handle is used at run time. Returns the number of its hook."""
        if not self._hook.is_top_level:
            raise self._refusal()
        self._hook.has_escaped = True
        return self._hook.number

    def _refusal(self) -> ConversionError:
        refusal = ConversionError(
            "the handle of this hook outlives the branch or the trip that made its tensor",
            at=self._hook.location,
            hint="register the hook after the branch or the loop, or remove it inside",
        )
        refusal.is_final = True
        return refusal


class Field(NamedTuple):
    """A tensor in a message. Without a `spec` it is shown by its repr."""

    value: Tensor
    spec: str | None


@dataclass(eq=False, repr=False)
class Text(Unusable):
    """A string with tensors in it, which can be printed, raised or returned."""

    parts: tuple["str | Field | Unusable", ...]
    """A part may also be a live string."""

    def refusal(self) -> ConversionError:
        return ConversionError(
            "this string holds the value of a tensor, which does not exist until the call runs",
            hint="print it, raise it or return it",
        )

    def __add__(self, other: Any) -> Any:
        return join_text([self, other]) if isinstance(other, str | Text) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return join_text([other, self]) if isinstance(other, str) else NotImplemented


def join_text(pieces: Any) -> str | Text:
    parts = tuple(_flatten_text(pieces))
    strings = [part for part in parts if isinstance(part, str)]
    return "".join(strings) if len(strings) == len(parts) else Text(parts)


def _flatten_text(pieces: Any) -> Iterator[str | Field | Unusable]:
    for piece in pieces:
        if isinstance(piece, Text):
            yield from piece.parts
        elif isinstance(piece, Field) and state.trace is None:
            yield repr(piece.value) if piece.spec is None else format(piece.value, piece.spec)
        else:
            yield piece
