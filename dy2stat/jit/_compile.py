"""Traces one call, and makes of it an entry of the cache."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, NoReturn, TypeVar, cast

from dy2stat._core import dtypes
from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber, TracedTensor
from dy2stat._tracer.callbacks.lessons import Lessons, Retrace, Unlearnt
from dy2stat._tracer.callbacks.log import CallLog
from dy2stat._tracer.callbacks.steps import LoggedHost
from dy2stat._tracer.merging.forms import Form, Freezer
from dy2stat._tracer.merging.raising import defer, may_be_ours, traced_leaves, unexpected
from dy2stat._tracer.state.records import Callbacks, Strategy
from dy2stat._tracer.state.rolling import RollingPlan
from dy2stat._tracer.state.size_history import Freeing, LooseShape, SizeHistory
from dy2stat._tracer.tracer import Tracer
from dy2stat.executor.run import choose_backend
from dy2stat.jit._entry import EAGER, Entry
from dy2stat.jit._epilogue import Epilogue
from dy2stat.jit._input_spec import InputSpec, described, flat, map_nest
from dy2stat.program.collector import collector_paused
from dy2stat.program.gradients.split_rules import check_further_derivatives
from dy2stat.program.host_calls import hosts_in
from dy2stat.program.location import ConversionError, Location, user_location
from dy2stat.program.types import TensorType, check_named_sizes, type_of

T = TypeVar("T")

OPAQUE = object()
"""Stands in a signature for an argument that is neither a tensor nor plain data."""


@dataclass
class Call:
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    specs: Sequence[Any] = ()
    """For each positional parameter, its `InputSpec`s."""

    @property
    def code(self) -> Any:
        return getattr(
            inspect.unwrap(getattr(self.function, "forward", self.function)), "__code__", None
        )

    @property
    def location(self) -> Location:
        code = self.code
        return (
            Location(code.co_filename, code.co_firstlineno, code.co_name)
            if code
            else user_location()
        )

    def parameters(self) -> list[str]:
        """The name of each positional parameter, as far as there are arguments or specs."""
        code = self.code
        names = list(code.co_varnames[: code.co_argcount]) if code else []
        function = getattr(self.function, "forward", self.function)
        names = names[inspect.ismethod(inspect.unwrap(function, stop=inspect.ismethod)) :]
        count = max(len(self.args), len(self.specs))
        return names + [f"args[{position}]" for position in range(len(names), count)]

    def typed_tensors(self) -> dict[int, tuple[Tensor, InputSpec]]:
        given = {**self.kwargs, **dict(zip(self.parameters(), self.args))}
        found = [
            each
            for name, specs in zip(self.parameters(), self.specs)
            for each in described(specs, given.get(name), f"`{name}`")
        ]
        check_named_sizes((label, spec.size_names, x._data.shape) for label, x, spec in found)
        return {id(tensor): (tensor, spec) for _, tensor, spec in found}

    def signature(self, loose: Mapping[int, LooseShape] | None = None) -> tuple[Any, Any]:
        """The arguments, with specs in place of tensors. It keeps none of them alive."""
        typed = self.typed_tensors()

        def spec(value: Any) -> Any:
            if id(value) in typed:
                return typed[id(value)][1]
            if isinstance(value, Tensor):
                shape = (loose or {}).get(id(value), value.shape)
                return InputSpec(shape, value.dtype, value._name or None, value.stop_gradient)
            return value if isinstance(value, int | float | str | None) else OPAQUE

        return map_nest(spec, self.args), map_nest(spec, self.kwargs)


@collector_paused()
def compile_call(
    call: Call,
    backend: str | None,
    full_graph: bool,
    log: CallLog,
    lessons: Lessons,
    sizes: SizeHistory,
) -> Entry:
    """An entry for calls like this one. Without `full_graph` it may hold a refusal.

    Sizes that have changed since earlier traces are free, unless the code needs them in Python.
    """
    attempts: list[Freeing] = []

    def attempt(frees: bool) -> Entry:
        def new_freeing() -> Freeing:
            attempts.append(Freeing(sizes, frees))
            return attempts[-1]

        return _compile(call, backend, full_graph, log, lessons, new_freeing)

    try:
        entry = attempt(frees=True)
        refusal = entry.refusal
    except Exception as error:
        if not (attempts and attempts[-1].groups):
            raise
        refusal = as_refusal(error)
    if refusal is None:
        sizes.confirm()
    elif (refused := attempts[-1]).groups:
        entry = attempt(frees=False)
        if entry.refusal is None:
            sizes.blame(refused, refusal)
    sizes.record(attempts[-1])
    return entry


def as_refusal(error: Exception) -> ConversionError:
    """A copy, which holds no frames and so none of the arguments."""
    cause = error if isinstance(error, ConversionError) else unexpected(error)
    return ConversionError(cause.reason, at=cause.location, hint=cause.hint)


def _compile(
    call: Call,
    backend: str | None,
    full_graph: bool,
    log: CallLog,
    lessons: Lessons,
    new_freeing: Callable[[], Freeing],
) -> Entry:
    signature, backend = call.signature(), choose_backend(backend)
    tracers: list[Tracer] = []

    def new_tracer(strategy: Strategy) -> Tracer:
        log.restart()
        tracers[:] = [Tracer(call.location.function, strategy, Callbacks(log, lessons))]
        tracers[0].free_changed_sizes(new_freeing())
        return tracers[0]

    try:
        return until_traced(new_tracer, lambda tracer: _entry(tracer, call, backend, full_graph))
    except Exception as error:
        if full_graph or tracers[0].exceptions.is_deliberate(error):
            raise
        script = tracers[0].guards.script
        script.cancel()
        script.do(f"return {script.constant(EAGER)}")
        may_be_mistake = not isinstance(error, ConversionError)
        return Entry(script.compile(), signature, None, as_refusal(error), may_be_mistake)


def until_traced(new_tracer: Callable[[Strategy], Tracer], trace: Callable[[Tracer], T]) -> T:
    """Trace again after each lesson. After a failure, unroll a loop or change the strategy."""
    strategies, plan = [Strategy()], RollingPlan()
    while True:
        tracer = new_tracer(strategies[0])
        tracer.rolling.plan = plan
        try:
            return trace(tracer)
        except Retrace:
            pass
        except Exception as error:
            if (loop := tracer.rolling.suspect) is not None:
                plan.blame(loop, as_refusal(error))
                continue
            if (failed := strategies.pop(0)) == Strategy():
                strategies = [replace(failed, **{k: v}) for k, v in tracer.fallbacks.items()]
            if not strategies or not isinstance(error, ConversionError):
                raise
            plan = RollingPlan()


def _entry(tracer: Tracer, call: Call, backend: str, full_graph: bool) -> Entry:
    script, was_recording = tracer.guards.script, state.grad_enabled
    with tracer.running(), recording(was_recording):
        admit_call(tracer, call)
        epilogue = Epilogue(tracer, call.location)
        results: list[TensorType] = []
        try:
            returned, results = _trace_call(tracer, call, epilogue)
        except (Unlearnt, Exception) as error:
            # What follows a call whose result is unknown may fail for that very reason.
            if not tracer.python.has_unlearnt or isinstance(error, Retrace):
                raise
            if isinstance(error, ConversionError) and tracer.rolling.suspect:
                raise  # Unrolling may cure it, where a call that is never reached teaches nothing.
            script.drop_actions()
            epilogue, backend = Epilogue(tracer, call.location), "interpreter"
            returned = f"{script.constant(_failing(error))}()"
        if state.grad_enabled != was_recording:
            script.do(f"{script.constant(state)}.grad_enabled = {state.grad_enabled}")
            state.grad_enabled = was_recording
        compiled = epilogue.finish(returned, backend)
        tracer.guards.finish()
    if not full_graph:  # Eager mode can stand in now, but not in a later backward pass.
        check_further_derivatives(compiled.program)
    errors, named = tracer.exceptions, tracer.guards.named_sizes
    latest_sizes: dict[str, int] = {}
    script.start_with(
        [
            f"{script.constant(latest_sizes)}[{script.constant(name)}] = {size}"
            for name, size in named.items()
        ]
    )
    return Entry(
        script.compile(),
        call.signature(tracer.guards.loose_shapes),
        compiled,
        results=results,
        latest_sizes=latest_sizes,
        users_raises={site for site, x in errors.forms.items() if errors.is_deliberate(x.value)},
        exceptions={site: _stripped(form) for site, form in errors.forms.items()},
        modes=tracer.modes,
        loops=[*tracer.rolling.explain()],
        calls_python=script.calls_python,
        callbacks={
            "before the program": tracer.python.prelude,
            "from the program": [cast(LoggedHost, x).key for x in hosts_in(compiled.program)],
            "after the program": [site.key for site in epilogue.trailing],
        },
    )


def _trace_call(tracer: Tracer, call: Call, epilogue: Epilogue) -> tuple[str, list[TensorType]]:
    """Returns the code for the result, and the types of the tensors in it."""
    result, has_returned = run_converted(tracer, call)
    types = [
        x._symbol.value.type if isinstance(x, TracedTensor) else type_of(x._data)
        for x in flat(result)
        if isinstance(x, Tensor) and not isinstance(x, TracedNumber)
    ]
    returned = epilogue.render(result, "the result")
    if has_returned:
        calls_python = tracer.guards.script.calls_python or bool(hosts_in(tracer.program))
        tracer.first_grads.settle(tracer.guards.script, calls_python)
        epilogue.add_writes()
        epilogue.add_hooks()
    return returned, types


def _failing(error: BaseException) -> Callable[[], NoReturn]:
    """The end of a program that is run only to learn, for the case that it learns nothing."""
    cause = error if isinstance(error, ConversionError) else unexpected(error)
    reason, location, hint = cause.reason, cause.location, cause.hint
    is_refusal = cause is error

    def fail() -> NoReturn:
        # Any other error has eager mode repeat the call, and so raise it, if it is the user's.
        raise (
            ConversionError(reason, at=location, hint=hint) if is_refusal else RuntimeError(reason)
        )

    return fail


def _stripped(form: Form) -> Form:
    """Keep no tensor of the traced call alive."""
    for leaf in traced_leaves(form):
        leaf.value = None
    return form


def admit_call(tracer: Tracer, call: Call) -> None:
    guards, script = tracer.guards, tracer.guards.script
    typed = call.typed_tensors()
    guards.loose_shapes = {
        key: tuple(None if size == -1 else size for size in spec.named_shape)
        for key, (_, spec) in typed.items()
    }
    script.miss_if(f"len(args) != {len(call.args)}", "the number of arguments")
    keys = f"[*kwargs] != {script.constant([*call.kwargs])}" if call.kwargs else "kwargs"
    script.miss_if(keys, "the keyword arguments")
    named = [
        (f"args[{i}]", name, x) for i, (name, x) in enumerate(zip(call.parameters(), call.args))
    ]
    named += [(f"kwargs[{script.constant(name)}]", name, x) for name, x in call.kwargs.items()]
    for expression, name, value in named:
        guards.admit(expression, name, value)
        guards.open(value)
    if isinstance(call.function, FunctionType):
        guards.admit_constant(call.function)
    else:
        guards.admit("function", "self", call.function)
    guards.admit(f"{script.constant(state)}.grad_enabled", "no_grad()", state.grad_enabled)
    default = f"{script.constant(dtypes)}._default_float"
    script.miss_if(
        f"{default} is not {script.constant(dtypes.default_float())}", "the default dtype"
    )
    for tensor, spec in typed.values():
        name = spec.name or guards.sources[id(tensor)].label
        tracer.add_input(tensor, spec.type, tensor._stopped, name)


def run_converted(tracer: Tracer, call: Call) -> tuple[Any, bool]:
    """The result, and False if the function ends by raising whichever path it takes."""
    try:
        result = tracer.call(call.function, *call.args, **call.kwargs)
    except ConversionError:
        raise
    except Exception as error:
        if tracer.exceptions.refusal is not None:
            raise tracer.exceptions.refusal from None
        if may_be_ours(tracer, error):
            raise unexpected(error) from error
        if not tracer.exceptions.is_deliberate(error):
            raise
        is_early = any(op.has_effect for op in tracer.program.body.ops)
        if not is_early and not traced_leaves(Freezer(tracer)(error)):
            raise
        defer(tracer, error)
        return None, False
    if tracer.exceptions.refusal is not None:
        raise tracer.exceptions.refusal
    return result, True
