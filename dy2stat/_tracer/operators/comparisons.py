"""Comparisons that Python would not hand to a tensor: chains, `is`, `in`, and `match`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from dy2stat._core.state import state
from dy2stat._core.tensor import Shape, Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.merging.live import Live
from dy2stat._tracer.merging.values import Choice, StackedItems, narrowed
from dy2stat._tracer.operators import polyfills
from dy2stat._tracer.operators.arithmetic import operate
from dy2stat._tracer.operators.branches import and_, dispatch, is_option, not_, truth
from dy2stat._tracer.operators.counted import has_unknown_length
from dy2stat._tracer.operators.folding import fold
from dy2stat._tracer.operators.loops import iterate
from dy2stat._tracer.operators.opaque import call_python, kind_of
from dy2stat._tracer.operators.unconverted import expose
from dy2stat._tracer.policy import is_users_method
from dy2stat._tracer.state.session import current
from dy2stat.program.location import ConversionError
from dy2stat.program.types import BOOL

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def chain(left: Any, *links: tuple[str, Callable[[], Any]]) -> Any:
    (symbol, fetch), *rest = links
    right = fetch()
    result = compare(left, symbol, right)
    return and_(result, lambda: chain(right, *rest)) if rest else result


def compare(left: Any, symbol: str, right: Any) -> Any:
    if symbol in _ORDERINGS:
        return operate(_ORDERINGS[symbol], left, right)
    if symbol in ("is not", "not in"):
        return not_(compare(left, symbol.replace("not", "").strip(), right))
    facts = current().facts
    left, right = narrowed(left, facts), narrowed(right, facts)
    if type(left) is Choice:
        return _compare_choice(left, lambda option: compare(option, symbol, right))
    if type(right) is Choice:
        return _compare_choice(right, lambda option: compare(left, symbol, option))
    if symbol == "is":
        return _identical(left, right)
    if symbol == "in":
        return _contains(right, left)
    function, session = operator.eq if symbol == "==" else operator.ne, current()
    if not any(isinstance(x, Tensor) or session.is_opaque(x) for x in (left, right)):
        session.guards.identity_matters = True
        if _holds_numbers(left, right):
            equal = current().call(polyfills.equal_items, left, right)
            return equal if symbol == "==" else not_(equal)
        return fold(function, left, right)
    return operate(function, left, right)


def _holds_numbers(left: Any, right: Any) -> bool:
    """Whether two sequences, such as shapes, are compared on numbers known only at run time."""
    kinds = {type(left), type(right)}
    if not kinds <= {list, tuple, Shape} or kinds == {list, tuple}:
        return False
    return any(type(x) in (TracedNumber, StackedItems) for x in (*left, *right))


def _compare_choice(choice: Choice, test: Callable[[Any], Any]) -> Any:
    """Where it can, the answer is a test of the tag, from which the arms learn the option."""
    answers = {i: test(choice.options[i]) for i in choice.possible(current().facts)}
    if all(type(answer) is bool for answer in answers.values()):
        hits = [position for position, answer in answers.items() if answer]
        return functools.reduce(operator.or_, [is_option(choice, i) for i in hits] or [False])
    return dispatch(choice, test)


def _identical(left: Any, right: Any) -> Any:
    for x, y in ((left, right), (right, left)):
        if type(x) is TracedNumber and x.dtype == BOOL and type(y) is bool:
            return x == y
    if Live in (type(left), type(right)) and left is not right:
        kinds = kind_of(left), kind_of(right)
        may_be_one = None in kinds or kinds[0] is kinds[1]
        return may_be_one and call_python(operator.is_, [left, right])
    if left is None or right is None:
        return left is right
    session = current()
    session.guards.identity_matters = True
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        left, right = session.original(left), session.original(right)
    if left is not right and session.aliases.may_be_one(left, right):
        raise ConversionError(
            "a tensor decides whether these two are the same object",
            hint="keep a flag that says which it is",
        )
    return left is right


def _contains(container: Any, item: Any) -> Any:
    session = current()
    if (
        session.is_opaque(container)
        or (session.is_opaque(item) and not isinstance(container, dict | set))
        or type(item) is Live
    ):
        session.guards.open(container)
        return call_python(operator.contains, [container, item], is_read=True)
    method = getattr(type(container), "__contains__", None)
    if method is not None and is_users_method(method):
        return truth(session.call(method, container, item))
    session.guards.identity_matters = True
    is_sequence = isinstance(container, list | tuple | range)
    if (
        type(item) is TracedNumber
        or has_unknown_length(container)
        or isinstance(container, Tensor)
        or (is_sequence and isinstance(item, Tensor))
        or (isinstance(container, list | tuple) and any(isinstance(x, Tensor) for x in container))
    ):
        return session.call(polyfills.contains, container, item)
    return session.call(method, container, item) if method else item in iterate(container)


def subject(value: Any, by_class: bool) -> Any:
    """The subject of a `match`, whose patterns Python applies unseen."""
    parts = [value, *value] if isinstance(value, list | tuple) else [value]
    if has_unknown_length(value) and not isinstance(value, Tensor):
        raise ConversionError("a tensor decides the length of what is matched", hint="use `if`")
    if by_class and any(type(part) in (TracedNumber, Choice) for part in parts):
        raise ConversionError(
            "a class pattern cannot match a value that a tensor decides", hint="use isinstance()"
        )
    if state.trace is not None:
        expose([value])
    return value
