"""How a trace records a call into Python, and what stands for the result."""

import enum
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np

from dy2stat._core.state import eagerly, state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.traced import Symbol, TracedNumber, TracedTensor
from dy2stat._tracer.callbacks.call_arguments import CallRenderer, places_read, refresh, shared_code
from dy2stat._tracer.callbacks.call_site import CallSite
from dy2stat._tracer.callbacks.lessons import Retrace, Unlearnt
from dy2stat._tracer.callbacks.log import CallKey, Raised
from dy2stat._tracer.callbacks.request import Request
from dy2stat._tracer.callbacks.results import (
    AnyNumber,
    AnyObject,
    AnyTensor,
    Container,
    Exactly,
    Expected,
    admits,
    has_structure,
    join,
    observe,
)
from dy2stat._tracer.merging.live import Live, LiveType, array_type, class_of
from dy2stat._tracer.merging.raising import may_be_ours
from dy2stat._tracer.policy import BY_VALUE
from dy2stat._tracer.state.records import Shared
from dy2stat._tracer.state.session import Session
from dy2stat.program import primitives as prim
from dy2stat.program.batching import NotBatchable
from dy2stat.program.ir import Value, current_builder, emit
from dy2stat.program.location import ConversionError, user_location
from dy2stat.program.primitive import listed
from dy2stat.program.types import Array, DType

T = TypeVar("T")

# A result of these classes is a constant of the program until it is seen to change.
_STEADY = (int, np.integer, np.bool_, str, bytes, range, np.dtype, enum.Enum)


def record_call(session: Session, request: Request) -> Any:
    python, key = session.python, CallKey(request.name, user_location())
    if python.log is None:
        return _while_saving(session, request)
    if python.mapping:
        raise NotBatchable(
            f"{request.name}() calls back into Python, which cannot be done for all lanes at once",
            hint="call it outside vmap; if it is pure, wrap the callee in jit.constant",
        )
    if refusal := python.lessons.refusals.get(key):
        raise ConversionError(refusal.reason, at=refusal.location, hint=refusal.hint)
    if python.forbidding and not (request.is_read and _is_before_any_effect(session)):
        raise ConversionError(f"{request.name}() must run on every call")
    python.count += 1
    rendered = CallRenderer(session, request, key.location)
    records = None if request.in_backward else state.grad_enabled
    lesson = key, records, *map(_signature, (*request.args, *request.kwargs.values()))
    site = CallSite(key, rendered.build, python.lessons, lesson, request.is_pure, records)
    site.is_discarded = request.is_discarded
    is_independent = not (rendered.outputs or rendered.writes or request.in_backward)
    if is_independent and _is_before_any_effect(session):
        return _Prelude(session, request, site).call(rendered)
    return _host_call(session, request, site, rendered)


def traced_if_possible(
    session: Session, key: Hashable, attempt: Callable[[], T], whole: Request, may_call: bool
) -> T:
    """Trace a function; if that is refused, trace again with it as one call into Python.

    Unless it `may_call` Python on the way, the first such call counts as a refusal.
    """
    python = session.python
    if python.forbidding:  # It is for the function around this one to run as a whole.
        return attempt()
    if key in python.lessons.untraceable:
        result: T = record_call(session, whole)
        return result
    python.forbidding += not may_call
    earlier, count = session.exceptions.refusal, python.count
    suspect = session.rolling.suspect
    try:
        result = attempt()
        if (swallowed := session.exceptions.refusal) is not earlier and swallowed:
            raise swallowed
        return result
    except Exception as error:
        is_refusal = isinstance(error, ConversionError) and not error.is_final
        # As a whole, it would repeat the calls that it has made so far.
        has_called = may_call and python.count > count
        may_be_rolling = session.rolling.open or session.rolling.suspect != suspect
        is_curable = is_refusal or may_be_ours(session, error)
        if python.log is None or has_called or may_be_rolling or not is_curable:
            raise
        python.lessons.untraceable.add(key)
        raise Retrace from None
    finally:
        python.forbidding -= not may_call


def _while_saving(session: Session, request: Request) -> Any:
    if not request.is_read:
        raise ConversionError(
            f"{request.name}() calls back into Python, which a saved program cannot do",
            hint="call it outside the function and pass the result in; if that is always the "
            "same, wrap the callee in jit.constant",
        )
    outcome = request.outcome()
    if type(outcome) is Raised:
        raise outcome.error
    session.guards.admit(session.guards.script.constant(outcome), request.name, outcome)
    session.guards.open(outcome)
    return outcome


def _signature(value: Any) -> Hashable:
    """What the kind of a result may well depend on."""
    if isinstance(value, TracedTensor):
        return value._symbol.value.type, value._stopped
    if isinstance(value, Tensor | np.ndarray):
        return value.dtype, tuple(value.shape), getattr(value, "_stopped", None)
    if type(value) is Live:
        return class_of(value), array_type(value)
    return tuple(map(_signature, value)) if type(value) in (list, tuple) else id(type(value))


def _is_before_any_effect(session: Session) -> bool:
    python, ops = session.python, session.program.body.ops
    if session.journal.in_region or current_builder().parent is not None:
        return False
    while python.ops_without_effect < len(ops):
        if ops[python.ops_without_effect].has_effect:
            return False
        python.ops_without_effect += 1
    return True


def _number(session: Session, value: Value, expected: AnyNumber) -> TracedNumber:
    session.has_merged = True
    number = TracedNumber(Symbol(value))
    number._numpy_dtype = expected.numpy_dtype
    return number


# In the prelude


class _Prelude:
    """The call is made now, for real. Later calls make it among the guards."""

    def __init__(self, session: Session, request: Request, site: CallSite) -> None:
        self._session, self._request, self._site = session, request, site
        self._script, self._label = session.guards.script, f"the result of {request.name}()"

    def call(self, rendered: CallRenderer) -> Any:
        session, script, site = self._session, self._script, self._site
        python = session.python
        assert python.log is not None
        session.journal.settle()
        watched = places_read(session, rendered.reachable)
        shared = shared_code(session.guards, rendered.objects, watched)
        with eagerly():
            outcome = site.in_prelude(python.log, rendered.objects, watched)
        self._ticket = len(python.log.steps) - 1
        python.prelude.append(site.key)
        refresh(session.guards, rendered.reachable)
        script.use_log()
        variable = script.fetch(f"{script.constant(site.in_prelude)}(log, {shared})")
        if type(outcome) is Raised:
            same = f"repr({variable}) != {script.constant(repr(outcome))}"
            script.miss_if(same, f"the error of {self._request.name}()")
            session.exceptions.deliberate.append(outcome.error)
            raise outcome.error
        script.miss_if(f"type({variable}) is {script.constant(Raised)}", self._label)
        if self._request.is_discarded:
            return None
        return self._stand_in(self._expectation(outcome), outcome, variable, ())

    def _expectation(self, outcome: Any) -> Expected:
        session, request = self._session, self._request
        if request.expected is not None:
            return request.expected
        if session.strategy.pins_results:
            return observe(outcome, (*_STEADY, float, np.floating))
        seen = observe(outcome, (*_STEADY, *[float] * request.is_read))
        constants = [repr(x) for x in request.args if isinstance(x, BY_VALUE)]
        lesson = self._site.lesson, *constants
        session.python.occurrences[lesson] += 1
        results, lesson = (
            session.python.lessons.results,
            (lesson, session.python.occurrences[lesson]),
        )
        joined = join(results.get(lesson, seen), seen)
        # A result of another class gets an entry of its own, in which the class is known.
        results[lesson] = seen if joined == AnyObject() else joined
        return results[lesson]

    def _stand_in(
        self, expected: Expected, value: Any, variable: str, path: tuple[int, ...]
    ) -> Any:
        session, script, guards = self._session, self._script, self._session.guards
        if isinstance(expected, Container) and issubclass(expected.kind, tuple):
            fits = f"type({variable}) is {script.constant(expected.kind)}"
            script.miss_if(f"not ({fits} and len({variable}) == {len(value)})", self._label)
            parts = enumerate(zip(expected.parts, value))
            return expected.assemble(
                [self._stand_in(x, y, f"{variable}[{i}]", (*path, i)) for i, (x, y) in parts]
            )
        if (
            isinstance(expected, AnyTensor | Container)
            or guards.source(value)
            or has_structure(value)
        ):
            if isinstance(expected, AnyTensor):
                guards.loose_shapes[id(value)] = expected.type.shape
            guards.admit(variable, self._label, value)
            guards.open(value)
            if isinstance(expected, AnyTensor) and not session.has_stand_in(value):
                session.add_input(value, expected.type, value._stopped)
            return value
        script.miss_if(
            f"not {script.constant(admits)}({script.constant(expected)}, {variable})", self._label
        )
        if isinstance(expected, Exactly):
            return value
        if isinstance(expected, AnyNumber) or isinstance(value, str):
            session.fallbacks["pins_results"] = True
        if isinstance(expected, AnyNumber):
            return self._as_input(expected, value, variable, path)
        session.has_merged = True
        return Live(self._ticket, LiveType(expected, path))

    def _as_input(self, expected: AnyNumber, value: Any, variable: str, path: Any) -> TracedNumber:
        session, constant = self._session, self._script.constant
        tensor = _scalar(value, expected.dtype)
        made = f"{constant(_scalar)}({variable}, {constant(expected.dtype)})"
        session.guards.admit(made, self._label, tensor)
        number = _number(session, session.cut(tensor), expected)
        session.python.numbers[id(number)] = number, f"log.result({self._ticket}, {path})"
        return number


def _scalar(number: Any, dtype: DType) -> Tensor:
    array: Array = np.asarray(number, dtype)
    return wrap(array)


# As an op


def _host_call(session: Session, request: Request, site: CallSite, rendered: CallRenderer) -> Any:
    python = session.python
    site.expected = python.lessons.results.get(site.lesson, request.expected)
    operands = rendered.outputs
    site.captured = python.lessons.captured.get((site.lesson, *map(id, rendered.objects)), [])
    site.differentiable = [
        *rendered.tracked,
        *range(len(operands), len(operands) + len(site.captured)),
    ]
    operands += map(session.operand, site.captured)
    for source in filter(
        None, map(session.guards.source, rendered.objects if site.captured else ())
    ):
        session.guards.fixed(source.value, source.label)
    python.shared[site] = Shared(rendered.objects, rendered.reachable)

    chain = _ticket(session)
    given = _first_ticket(session) if request.in_backward else chain._symbol.value
    ticket, *results = listed(emit(prim.host_call, [given, *operands], {"host": site}))
    if not request.in_backward:
        session.store(chain, "_symbol", Symbol(ticket))
    if request.is_discarded:
        return None
    python.retained = [*{id(x): x for x in (*python.retained, *rendered.roots)}.values()]
    if site.expected is None:
        python.has_unlearnt = True
        raise Unlearnt
    # Not before: a call on a path that no trip has taken yet is no reason to unroll.
    session.rolling.forbid(f"each trip needs the result of {request.name}() from Python")
    return _host_result(session, site.expected, iter(results), TracedNumber(Symbol(ticket)), ())


def _ticket(session: Session) -> TracedTensor:
    """A tensor that each call writes its ticket to, so that branches and loops hand it on."""
    python = session.python
    if python.ticket is None:
        assert python.log is not None
        first = python.log.first_ticket()
        session.guards.script.use_log()
        session.guards.admit("log.first_ticket()", "the ticket", first)
        python.ticket = session.stand_in(first)
    return python.ticket


def _first_ticket(session: Session) -> Value:
    return next(x.initial.value for x in session.inputs if x.stand_in is session.python.ticket)


def _host_result(
    session: Session,
    expected: Expected,
    values: Iterator[Value],
    ticket: TracedNumber,
    path: tuple[int, ...],
) -> Any:
    match expected:
        case Exactly():
            return expected.value
        case AnyNumber():
            return _number(session, prim.detach(next(values)), expected)
        case AnyTensor():
            value = next(values)
            is_recorded = expected.takes_gradient
            return session.result(value if is_recorded else prim.detach(value), is_recorded)
        case Container():
            parts = enumerate(expected.parts)
            return expected.assemble(
                [_host_result(session, x, values, ticket, (*path, i)) for i, x in parts]
            )
    session.has_merged = True
    return Live(ticket, LiveType(expected, path))
