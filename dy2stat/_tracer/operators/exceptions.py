"""`raise`, `assert`, `try` and `with`."""

import contextlib
from collections.abc import Callable
from types import TracebackType
from typing import Any

from dy2stat._core.state import state
from dy2stat._tracer.callbacks.lessons import Unlearnt
from dy2stat._tracer.merging.raising import is_caught, may_be_ours, unexpected
from dy2stat._tracer.operators.branches import decide
from dy2stat._tracer.operators.opaque import OpaqueMethod
from dy2stat._tracer.state.session import current
from dy2stat.program.ir import Block, Op, current_builder
from dy2stat.program.location import ConversionError


def raising(error: Any) -> Any:
    session = current()
    if isinstance(error, type):
        error = session.call(error)
    session.exceptions.deliberate.append(error)
    return error


def assertion(*message: Any) -> AssertionError:
    return AssertionError(*message)


class catching:
    """Around the body of a `try`, whose handlers cannot run once the program does."""

    def __init__(self, classes: Callable[[], Any]) -> None:
        self._session, self._classes = current(), classes

    def __enter__(self) -> None:
        self._session.exceptions.handlers.append(self._classes)
        self._ops = current_builder().block.ops if state.trace else []
        self._start = len(self._ops)

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        session = self._session
        refusal = error if isinstance(error, ConversionError) else self._uncatchable()
        # An error that we may have caused must not send the user's code down another path.
        if refusal is None and error is not None and may_be_ours(session, error):
            refusal = unexpected(error)
        session.exceptions.handlers.remove(self._classes)
        session.exceptions.refusal = session.exceptions.refusal or refusal

    def _uncatchable(self) -> ConversionError | None:
        outer = self._ops[self._start :]
        for op in Block(ops=outer).walk():
            kind = _failure(op)
            if kind is not None and is_caught(self._session, kind):
                return ConversionError(
                    f"this may raise {kind.__name__} when the call runs, and a `try` catches it",
                    at=op.location,
                    hint="test for the failure with `if`, or catch it around the compiled call",
                )
        return None


def _failure(op: Op) -> type[Exception] | None:
    """The error that the data of a call may make the op raise. Effects report their own."""
    fact = op.primitive.raises
    if fact is None or fact.operand is None or op.primitive.effect:
        return None
    is_decided = all(value.is_differentiable or value.constant is not None for value in op.operands)
    return None if is_decided and not op.operands[fact.operand].is_differentiable else op.raises


class manager:
    """A context manager whose two methods are converted or guarded like any call."""

    def __init__(self, inner: Any) -> None:
        self._inner, self._is_opaque = inner, current().is_opaque(inner)
        is_manager = hasattr(type(inner), "__enter__") and hasattr(type(inner), "__exit__")
        if not is_manager and not self._is_opaque:
            raise TypeError(f"{type(inner).__name__!r} object is not a context manager")
        is_try = isinstance(inner, contextlib.suppress)
        self._watch = catching(lambda: [inner._exceptions] if is_try else [])

    def __enter__(self) -> Any:
        entered = self._call("__enter__")
        self._watch.__enter__()
        return entered

    def __exit__(self, *details: Any) -> Any:
        self._watch.__exit__(*details)
        kind, error, _ = details
        if not self._is_opaque:
            return self._call("__exit__", *details)
        if isinstance(error, ConversionError | Unlearnt):  # The next attempt goes on in the block.
            return False
        leave = OpaqueMethod(self._inner, "__exit__")
        return decide(leave.invoke(error is None, kind, error, None))

    def _call(self, name: str, *args: Any) -> Any:
        if self._is_opaque:
            return OpaqueMethod(self._inner, name)(*args)
        return current().call(getattr(type(self._inner), name), self._inner, *args)
