"""Traces one call, and makes of it an entry of the cache."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from dy2stat._core import dtypes
from dy2stat._core.program_call import ProgramFunction
from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._tracer.merging.forms import Form, Freezer, rebuild
from dy2stat._tracer.merging.raising import defer, may_be_ours, traced_leaves, unexpected
from dy2stat._tracer.tracer import Tracer
from dy2stat.jit._epilogue import Epilogue
from dy2stat.jit._input_spec import InputSpec, described, map_nest
from dy2stat.program.collector import collector_paused
from dy2stat.program.location import ConversionError, Location, locate, user_location

EAGER = object()
"""What an entry returns for a call that is known not to convert."""

OPAQUE = object()
"""Stands in a signature for an argument that is neither a tensor nor plain data."""

_LONGEST_UNROLLED = 1000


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
        names = names[inspect.ismethod(getattr(self.function, "forward", self.function)) :]
        count = max(len(self.args), len(self.specs))
        return names + [f"args[{position}]" for position in range(len(names), count)]

    def typed_tensors(self) -> dict[int, tuple[Tensor, InputSpec]]:
        given = {**self.kwargs, **dict(zip(self.parameters(), self.args))}
        return {
            id(tensor): (tensor, spec)
            for name, specs in zip(self.parameters(), self.specs)
            for tensor, spec in described(specs, given.get(name), f"`{name}`")
        }

    def signature(self) -> tuple[Any, Any]:
        """The arguments, with specs in place of tensors. It keeps none of them alive."""
        typed = self.typed_tensors()

        def spec(value: Any) -> Any:
            if isinstance(value, Tensor):
                return typed[id(value)][1] if id(value) in typed else InputSpec.from_tensor(value)
            return value if isinstance(value, int | float | str | None) else OPAQUE

        return map_nest(spec, self.args), map_nest(spec, self.kwargs)


@dataclass(eq=False)
class Entry:
    call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
    """Checks the guards, and returns the result, a `Miss` or `EAGER`."""
    signature: tuple[Any, Any]
    compiled: ProgramFunction | None = None
    refusal: ConversionError | None = None
    may_be_mistake: bool = False
    """Whether the trace failed in a way that eager mode may fail too."""
    exceptions: dict[str, Form] = field(default_factory=dict)

    def users_exception(self, error: Exception) -> BaseException:
        """The exception that the user's `raise` made, for the builtin one that its op raised."""
        site, arrays = vars(error).pop("raised_by", (None, ()))
        if site not in self.exceptions:
            return error
        own: BaseException = rebuild(self.exceptions[site], map(wrap, arrays))
        return locate(own, error.location) if hasattr(error, "location") else own


@collector_paused()
def compile_call(call: Call, backend: str | None, full_graph: bool) -> Entry:
    """An entry for calls like this one. Without `full_graph` it may hold a refusal."""
    signature, tracer = call.signature(), Tracer(call.location.function)
    try:
        return with_fewest_unrolled(tracer, lambda each: _entry(each, call, backend))
    except Exception as error:
        if full_graph or tracer.is_deliberate(error):
            raise
        script = tracer.guards.script
        script.cancel()
        script.do(f"return {script.constant(EAGER)}")
        cause = error if isinstance(error, ConversionError) else unexpected(error)
        # A copy, which holds no frames and so none of the arguments.
        refusal = ConversionError(cause.reason, at=cause.location, hint=cause.hint)
        return Entry(script.compile(), signature, None, refusal, cause is not error)


def with_fewest_unrolled(tracer: Tracer, attempt: Callable[[Tracer], Any]) -> Any:
    """A Python range that a tensor may cut short becomes a loop, unless its body cannot."""
    try:
        return attempt(tracer)
    except ConversionError:
        if not tracer.has_rolled:
            raise
    unrolling = Tracer(tracer.program.name)
    unrolling.unroll_limit = _LONGEST_UNROLLED
    return attempt(unrolling)


def _entry(tracer: Tracer, call: Call, backend: str | None) -> Entry:
    script, was_recording = tracer.guards.script, state.grad_enabled
    with tracer.running(), recording(was_recording):
        admit_call(tracer, call)
        epilogue = Epilogue(tracer, call.location)
        result, has_returned = run_converted(tracer, call)
        returned = epilogue.render(epilogue.freeze(result), "the result")
        if has_returned:
            epilogue.add_writes()
        if state.grad_enabled != was_recording:
            script.do(f"{script.constant(state)}.grad_enabled = {state.grad_enabled}")
            state.grad_enabled = was_recording
        compiled = epilogue.finish(returned, backend)
        tracer.guards.finish()
    forms = {site: _stripped(form) for site, form in tracer.exceptions.items()}
    return Entry(script.compile(), call.signature(), compiled, exceptions=forms)


def _stripped(form: Form) -> Form:
    """Keep no tensor of the traced call alive."""
    for leaf in traced_leaves(form):
        leaf.value = None
    return form


def admit_call(tracer: Tracer, call: Call) -> None:
    guards, script = tracer.guards, tracer.guards.script
    typed = call.typed_tensors()
    guards.loose_shapes = {key: spec.type.shape for key, (_, spec) in typed.items()}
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
        if tracer.refusal is not None:
            raise tracer.refusal from None
        if may_be_ours(tracer, error):
            raise unexpected(error) from error
        if not tracer.is_deliberate(error):
            raise
        is_early = any(op.has_effect for op in tracer.program.body.ops)
        if not is_early and not traced_leaves(Freezer(tracer)(error)):
            raise
        defer(tracer, error)
        return None, False
    if tracer.refusal is not None:
        raise tracer.refusal
    return result, True
