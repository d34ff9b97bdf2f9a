"""What takes the place of the builtins that would look into a value, or past our guards."""

import dataclasses
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from dy2stat import _ops
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.merging.live import Live, class_of, tensor_behind
from dy2stat._tracer.merging.values import Choice, Text, is_dynamic, is_traced, join_text, number
from dy2stat._tracer.operators import access, dataclass_methods, lists, opaque, polyfills, text
from dy2stat._tracer.operators.arithmetic import OPERATORS, operate
from dy2stat._tracer.operators.branches import defined, dispatch, truth
from dy2stat._tracer.operators.comparisons import compare
from dy2stat._tracer.operators.counted import (
    COMBINATORS,
    Counted,
    has_unknown_length,
    range_,
)
from dy2stat._tracer.operators.folding import fold
from dy2stat._tracer.operators.loops import iterate
from dy2stat._tracer.operators.numbers import NUMERIC
from dy2stat._tracer.state.places import MISSING
from dy2stat._tracer.state.session import current

_NUMBER_CLASSES = {"b": bool, "i": int, "f": float, "c": complex}


def _len(value: Any) -> Any:
    if current().is_opaque(value):
        return opaque.length(value)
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
    if type(value) is Live:
        return class_of(value) or opaque.call_python(type, [value])
    if type(value) is TracedNumber:
        return (
            _NUMBER_CLASSES[value.dtype.kind]
            if value._numpy_dtype is None
            else value._numpy_dtype.type
        )
    if isinstance(value, Tensor) and hasattr(value, "_symbol"):
        return Tensor
    return {Text: str, Counted: range}.get(type(value), type(value))


def _isinstance(value: Any, classes: Any) -> Any:
    if type(value) is Live and class_of(value) is None:
        return opaque.call_python(isinstance, [value, classes])
    if type(value) in (TracedNumber, Text, Counted, Live):
        return issubclass(_type(value), classes)
    return isinstance(value, classes)


def _getattr(owner: Any, name: str, default: Any = MISSING) -> Any:
    if default is MISSING:
        return getattr(access.at(owner), name)
    if current().is_opaque(owner):
        return opaque.call_python(getattr, [owner, name, default], is_read=True)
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
    if current().is_opaque(owner):
        return opaque.call_python(hasattr, [owner, name], is_read=True)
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
    if builtin is zip and is_dynamic(arguments):
        return lists.transposed(arguments)
    iterables = arguments if builtin is zip else arguments[:1]
    if builtin is reversed and current().is_opaque(iterables[0]):
        return opaque.call_python(reversed, arguments)
    if any(map(has_unknown_length, iterables)):
        parts = [x if is_traced(x) or has_unknown_length(x) else iterate(x) for x in iterables]
        return COMBINATORS[builtin](*parts, *arguments[len(iterables) :], **options)
    if builtin is reversed:
        return (
            reversed(*arguments)
            if type(iterables[0]) in (list, tuple)
            else fold(reversed, *arguments)
        )
    return builtin(*map(iterate, iterables), *arguments[len(iterables) :], **options)


def _numeric(builtin: Any, *arguments: Any, **options: Any) -> Any:
    if (
        builtin in (int, float)
        and arguments
        and (tensor := tensor_behind(arguments[0])) is not None
    ):
        return NUMERIC[builtin](tensor)
    if any(map(is_traced, arguments)) and not opaque.holds_opaque(arguments):
        return NUMERIC[builtin](*arguments, **options)
    return fold(builtin, *arguments, **options)


def _join(separator: str, items: Any) -> Any:
    items = list(iterate(items))
    if not any(type(item) in (Text, Live) for item in items):
        return separator.join(items)
    return join_text([piece for item in items for piece in (separator, item)][1:])


def _converted(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: current().call(function, *arguments)


def _consuming(builtin: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """Python itself goes through an opaque iterable, in one call."""

    def consume(*arguments: Any, **options: Any) -> Any:
        if arguments and current().is_opaque(arguments[0]):
            return opaque.call_python(builtin, arguments, options)
        return replacement(*arguments, **options)

    return consume


_CONSUMERS: dict[Any, Callable[..., Any]] = {
    all: _converted(polyfills.all_),
    any: _converted(polyfills.any_),
    iter: lambda value, *end: (
        iter(partial(current().call, value), *end) if end else iter(iterate(value))
    ),
    list: partial(_sequence, list),
    max: partial(_extreme, max),
    min: partial(_extreme, min),
    next: lambda iterator, *default: next(iterate(iterator), *default),
    sum: _sum,
    tuple: partial(_sequence, tuple),
}

REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    abs: partial(operate, operator.abs),
    bool: lambda value=False: truth(value),
    dataclasses.replace: dataclass_methods.replace,
    delattr: access.set_attribute,
    format: lambda value, spec="": text.field(value, "", spec),
    getattr: _getattr,
    hasattr: _hasattr,
    id: _id,
    isinstance: _isinstance,
    _ops.is_tensor: lambda x: _isinstance(x, Tensor),
    len: _len,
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
    type: _type,
    vars: lambda value: access.at(value).__dict__,
    super: super,
    operator.eq: lambda a, b: compare(a, "==", b),
    operator.ne: lambda a, b: compare(a, "!=", b),
    **{function: partial(operate, function) for function in OPERATORS},
    **{builtin: _consuming(builtin, replacement) for builtin, replacement in _CONSUMERS.items()},
    **{builtin: partial(_combine, builtin) for builtin in COMBINATORS},
    **{builtin: partial(_numeric, builtin) for builtin in NUMERIC},
}
