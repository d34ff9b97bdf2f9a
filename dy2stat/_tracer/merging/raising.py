"""Turns an exception on a path that may not be taken into an op that raises it."""

import traceback
from typing import Any

import numpy as np

from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.merging.forms import NOTHING, Form, Freezer, Leaf, Tree
from dy2stat._tracer.merging.values import Field, Text, Unusable, scalar
from dy2stat._tracer.state.session import Session
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Origin, Value, emit, literal, originating
from dy2stat.program.location import ConversionError, Location, is_library_file, user_location


def message_operands(parts: Any) -> tuple[list[Value], dict[str, Any]]:
    """The operands and the attrs with which an effect shows strings and fields."""
    values, texts, styles = [], [""], []
    for part in parts:
        if isinstance(part, str):
            texts[-1] += part
            continue
        tensor = part.value
        kind = "tensor" if tensor.stop_gradient else "tracked"
        kind = "number" if isinstance(tensor, TracedNumber) else kind
        values.append(scalar(tensor))
        styles.append(kind if part.spec is None else f"{kind}:{part.spec}")
        texts.append("")
    return values, {"texts": tuple(texts), "styles": tuple(styles)}


def defer(session: Session, error: BaseException, failed: Value | None = None) -> None:
    """Raise this exception when the program gets here, if `failed` holds."""
    location = location_of(error)
    if is_caught(session, type(error)):
        raise ConversionError(
            f"a tensor decides if this {type(error).__name__} is raised, and a `try` catches it",
            at=location,
            hint="test the condition with `if` in place of catching the exception",
        )
    form = Freezer(session)(error)
    number = len(session.exceptions.forms)
    site = f"{type(error).__name__} {number} in {location.function}:{location.line}"
    session.exceptions.forms[site] = form
    kind = next(k.__name__ for k in type(error).__mro__ if prim.exception_class(k.__name__) is k)
    with originating(Origin(location)):
        values, attrs = message_operands(_message(error))
        further = [prim.detach(leaf.symbol.value) for leaf in traced_leaves(form) if leaf.symbol]
        operands = [failed or literal(np.True_), *values, *further]
        emit(prim.raise_, operands, {"kind": kind, "site": site, **attrs})


def traced_leaves(form: Form) -> list[Leaf]:
    if isinstance(form, Tree):
        return [leaf for part in form.parts for leaf in traced_leaves(part)]
    if isinstance(form.value, Unusable) and form is not NOTHING:
        raise form.value.refusal()
    return [form] if isinstance(form, Leaf) and form.symbol else []


def _message(error: BaseException) -> list[Any]:
    """What a program says that has been loaded where the exception's class is unknown."""
    parts: list[Any] = []
    for argument in error.args:
        if isinstance(argument, Text):
            parts += [*(x for x in argument.parts if isinstance(x, str | Field)), ", "]
        elif hasattr(argument, "_current"):
            parts += [Field(argument, None), ", "]
        elif isinstance(argument, str | int | float):
            parts += [str(argument), ", "]
    return parts[:-1]


def is_caught(session: Session, kind: type) -> bool:
    handlers = [classes for caught in session.exceptions.handlers for classes in caught()]
    return any(classes is None or issubclass(kind, classes) for classes in handlers)


def location_of(error: BaseException) -> Location:
    """The last line of the user's that an exception has passed."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library_file(frame.f_code.co_filename):
            return Location(frame.f_code.co_filename, line, frame.f_code.co_name)
    return user_location()


def may_be_ours(session: Session, error: BaseException) -> bool:
    """Whether an error may come of a stand-in for a Python value, and so not occur eagerly."""
    is_suspect = session.has_merged and isinstance(error, TypeError | AttributeError)
    return is_suspect and not session.exceptions.is_deliberate(error)


def unexpected(error: BaseException) -> ConversionError:
    return ConversionError(
        f"this line fails while it is compiled, with {type(error).__name__}: {error}",
        at=location_of(error),
        hint="both arms of a branch on a tensor are compiled, whichever is taken, and a number "
        "that depends on a tensor has no value yet",
    )
