"""What takes the place of the builtins that would look into a value, or past our guards."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from dy2stat import _ops
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.merging.values import Choice, Text, is_dynamic, join_text, number
from dy2stat._tracer.operators import access, lists, polyfills, text
from dy2stat._tracer.operators.branches import defined, dispatch, truth
from dy2stat._tracer.operators.comparisons import compare
from dy2stat._tracer.operators.counted import (
    COMBINATORS,
    Counted,
    has_unknown_length,
    range_,
)
from dy2stat._tracer.operators.foreign import call_pure
from dy2stat._tracer.operators.loops import iterate
from dy2stat._tracer.operators.numbers import NUMERIC
from dy2stat._tracer.operators.unconverted import expose
from dy2stat._tracer.state.places import MISSING
from dy2stat._tracer.state.session import current

_NUMBER_CLASSES = {"b": bool, "i": int, "f": float}


def _len(value: Any) -> Any:
    if type(value) is Counted:
        return number(value.length)
    if has_unknown_length(value):
        return value.shape[0] if isinstance(value, Tensor) else lists.length(value)
    method = getattr(type(value), "__len__", None)
    return current().call(method, value) if method else len(value)


def _type(*arguments: Any) -> Any:
    """The class that the value would have in eager mode."""
    if len(arguments) != 1:
        return type(*arguments)
    (value,) = arguments
    if type(value) is TracedNumber:
        return _NUMBER_CLASSES[value.dtype.kind]
    if isinstance(value, Tensor) and hasattr(value, "_symbol"):
        return Tensor
    return {Text: str, Counted: range}.get(type(value), type(value))


def _isinstance(value: Any, classes: Any) -> bool:
    if type(value) in (TracedNumber, Text, Counted):
        return issubclass(_type(value), classes)
    return isinstance(value, classes)


def _getattr(owner: Any, name: str, default: Any = MISSING) -> Any:
    if default is MISSING:
        return getattr(access.at(owner), name)
    try:
        value = access.find_attribute(owner, name)
    except AttributeError:
        return default
    current().guards.open(value)
    if type(value) is Choice:
        options = [default if option is MISSING else option for option in value.options]
        value = dispatch(Choice(value.tag, options, value.label), lambda option: option)
    return defined(value)


def _hasattr(owner: Any, name: str) -> Any:
    if type(owner) is TracedNumber:
        return hasattr(_type(owner), name)
    try:
        value = access.find_attribute(owner, name)
    except AttributeError:
        return False
    return type(value) is not Choice or compare(value, "is not", MISSING)


def _id(value: Any) -> int:
    guards = current().guards
    if source := guards.source(value):
        guards.fixed(value, source.label)
    return id(value)


def _extreme(builtin: Any, *arguments: Any, key: Any = None, **default: Any) -> Any:
    items = _sequence(list, arguments[0]) if len(arguments) == 1 else list(arguments)
    if not items:
        return builtin(items, **default)
    if is_dynamic(items) and default:
        raise items[-1].refusal()
    if key is None and all(type(item) in (int, float, str) for item in items):
        return builtin(items)
    return current().call(polyfills.extreme, items, key, builtin is max)


def _sum(items: Any, start: Any = 0) -> Any:
    if has_unknown_length(items):
        return current().call(polyfills.sum_, items, start)
    return sum(iterate(items), start)


def _sequence(kind: type, items: Any = ()) -> Any:
    if has_unknown_length(items) and not is_dynamic(items):
        items = current().call(polyfills.listed, items)
    return kind(iterate(items))


def _combine(builtin: Any, *arguments: Any, **options: Any) -> Any:
    iterables = arguments if builtin is zip else arguments[:1]
    if any(map(has_unknown_length, iterables)):
        parts = [x if has_unknown_length(x) else iterate(x) for x in iterables]
        return COMBINATORS[builtin](*parts, *arguments[len(iterables) :], **options)
    if builtin is reversed:
        expose(iterables)
        return reversed(*arguments)
    return builtin(*map(iterate, iterables), *arguments[len(iterables) :], **options)


def _numeric(builtin: Any, *arguments: Any, **options: Any) -> Any:
    if any(isinstance(argument, Tensor) for argument in arguments):
        return NUMERIC[builtin](*arguments, **options)
    return call_pure(builtin, *arguments, **options)


def _join(separator: str, items: Any) -> Any:
    items = list(iterate(items))
    if not any(type(item) is Text for item in items):
        return separator.join(items)
    return join_text([piece for item in items for piece in (separator, item)][1:])


def _converted(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: current().call(function, *arguments)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    all: _converted(polyfills.all_),
    any: _converted(polyfills.any_),
    bool: lambda value=False: truth(value),
    delattr: access.set_attribute,
    format: lambda value, spec="": text.field(value, "", spec),
    getattr: _getattr,
    hasattr: _hasattr,
    id: _id,
    isinstance: _isinstance,
    _ops.is_tensor: lambda x: _isinstance(x, Tensor),
    iter: lambda value, *end: iter(value, *end) if end else iter(iterate(value)),
    len: _len,
    list: partial(_sequence, list),
    max: partial(_extreme, max),
    min: partial(_extreme, min),
    next: lambda iterator, *default: next(iterate(iterator), *default),
    object.__setattr__: partial(access.set_plainly, object.__setattr__),
    object.__delattr__: partial(access.set_plainly, object.__delattr__),
    operator.getitem: lambda container, key: access.at(container)[key],
    operator.setitem: access.set_item,
    print: text.print_,
    range: range_,
    repr: lambda value: text.field(value, "r", ""),
    setattr: access.set_attribute,
    str: lambda value="", *coding: str(value, *coding) if coding else text.field(value, "s", ""),
    str.format: text.format_method,
    str.join: _join,
    sum: _sum,
    tuple: partial(_sequence, tuple),
    type: _type,
    vars: lambda value: access.at(value).__dict__,
    super: super,
    **{builtin: partial(_combine, builtin) for builtin in COMBINATORS},
    **{builtin: partial(_numeric, builtin) for builtin in NUMERIC},
}
