"""`if`, the boolean operators, and the use of a value that depends on the path."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._tracer.merging.branch import Arm, branch
from dy2stat._tracer.merging.live import tensor_behind
from dy2stat._tracer.merging.paths import Variables
from dy2stat._tracer.merging.values import (
    NO_RESULT,
    Choice,
    Lost,
    is_dynamic,
    narrowed,
    number,
    scalar,
)
from dy2stat._tracer.operators.lists import length
from dy2stat._tracer.operators.opaque import call_python, kind_of
from dy2stat._tracer.policy import is_users_method
from dy2stat._tracer.state.places import MISSING
from dy2stat._tracer.state.session import current
from dy2stat.program import primitives as prim
from dy2stat.program.location import ConversionError
from dy2stat.program.types import BOOL


def truth(value: Any) -> Any:
    """`bool(value)`, which is a traced number if it is known only at run time."""
    if type(value) is bool or not (state.trace or state.rerun):
        return bool(value)
    if isinstance(value, Tensor):
        return _truth_of_tensor(value) if state.trace else bool(value)
    if (tensor := tensor_behind(value)) is not None:
        return _truth_of_tensor(tensor)
    if current().is_opaque(value):
        kind = kind_of(value)
        is_always_true = kind and not hasattr(kind, "__bool__") and not hasattr(kind, "__len__")
        return is_always_true or call_python(bool, [value], is_read=True)
    if type(value) is Choice:
        return dispatch(value, truth)
    if is_dynamic(value):
        return length(value) != 0
    for name in ("__bool__", "__len__"):
        if method := getattr(type(value), name, None):
            return truth(current().call(method, value)) if is_users_method(method) else bool(value)
    return True


def _truth_of_tensor(tensor: Tensor) -> Any:
    value = scalar(tensor)
    if value.type.size not in (1, None):
        raise ValueError(
            f"a tensor of shape {list(value.shape)} is neither true nor false; use .any() or .all()"
        )
    if value.constant is not None:
        return bool(value.constant)
    if value.ndim:
        value = prim.reshape(value, sizes=())
    return number(value if value.dtype == BOOL else prim.ne(value, 0))


def decide(value: Any) -> bool:
    """The truth of a condition in a place where no branch can be built."""
    result = truth(value)
    if type(result) is not bool:
        raise ConversionError(
            "a tensor decides this, in a generator, a set or dict comprehension, or a function "
            "that leaves a `finally` clause with a jump",
            hint="build a list with a plain loop or a list comprehension",
        )
    return result


def no_result() -> Any:
    return NO_RESULT


def if_(test: Any, then: Arm, otherwise: Arm, writes: str, live: tuple[str, str]) -> None:
    test = truth(test)
    if type(test) is bool:
        (then if test else otherwise)()
    else:
        branch(current(), scalar(test), (then, otherwise), Variables(writes, then, otherwise), live)


def select(test: Any, then: Arm, otherwise: Arm) -> Any:
    test = truth(test)
    if type(test) is bool:
        return then() if test else otherwise()
    return branch(current(), scalar(test), (then, otherwise))


def not_(value: Any) -> Any:
    value = truth(value)
    return not value if type(value) is bool else number(prim.not_(scalar(value)))


def and_(first: Any, *rest: Arm) -> Any:
    return select(first, lambda: and_(rest[0](), *rest[1:]), lambda: first) if rest else first


def or_(first: Any, *rest: Arm) -> Any:
    return select(first, lambda: first, lambda: or_(rest[0](), *rest[1:])) if rest else first


def is_option(choice: Choice, position: int) -> Any:
    return number(prim.eq(choice.tag, np.int64(position)))


def dispatch(choice: Choice, use: Callable[[Any], Any]) -> Any:
    """Branch on the option that holds. What None cannot do raises at run time, as it would."""
    session = current()

    def attempt(option: Any) -> Any:
        try:
            return use(option)
        except (AttributeError, TypeError) as error:
            if option is None:
                session.exceptions.deliberate.append(error)
            raise

    def among(first: int, *rest: int) -> Any:
        if not rest:
            return attempt(choice.options[first])
        option = choice.options[first]
        return select(is_option(choice, first), lambda: attempt(option), lambda: among(*rest))

    positions = choice.possible(session.facts)
    return among(*sorted(positions, key=lambda position: choice.options[position] is not None))


def defined(value: Any, error: type[Exception] = UnboundLocalError) -> Any:
    """A value that is being read. If it exists only on some paths, the others raise."""
    if type(value) is Lost:
        raise value.refusal()
    if type(value) is not Choice:
        return value
    session = current()
    for position in value.possible(session.facts):
        if value.options[position] is MISSING:

            def fail() -> None:
                session.exceptions.deliberate.append(
                    error(f"{value.label} is not set on the path taken")
                )
                raise session.exceptions.deliberate[-1]

            select(is_option(value, position), fail, lambda: None)
    return narrowed(value, session.facts)
