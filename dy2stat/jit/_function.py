"""The object that `to_static` returns: a cache of programs in front of a function."""

import copy
import functools
import inspect
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any, ClassVar

from dy2stat._core.program_call import ProgramFunction
from dy2stat._core.state import state
from dy2stat._tracer.callbacks.lessons import Lessons, Retrace
from dy2stat._tracer.callbacks.log import CallLog
from dy2stat._tracer.rerun import EagerRerun
from dy2stat._tracer.state.script import Miss
from dy2stat._tracer.state.size_history import SizeHistory
from dy2stat._tracer.tracer import TRACING
from dy2stat._transpiler.convert import as_text, conversion_of, keep_source
from dy2stat.executor.run import choose_backend
from dy2stat.jit._compile import Call, as_refusal, compile_call
from dy2stat.jit._entry import EAGER, Entry
from dy2stat.jit._errors import ConversionWarning, without_our_frames
from dy2stat.jit._input_spec import InputSpec, example, flat, map_nest
from dy2stat.program.ir import Program
from dy2stat.program.location import ConversionError, Location, is_library_file

_ENTRIES_KEPT = 32
_RETRACES_BEFORE_WARNING = 8


@dataclass(frozen=True)
class Options:
    input_spec: Sequence[Any] | None = None
    backend: str | None = None
    full_graph: bool = False

    def __post_init__(self) -> None:
        choose_backend(self.backend)
        if not isinstance(self.input_spec, list | tuple | None):
            kind = type(self.input_spec).__name__
            raise TypeError(f"input_spec must be a list with one entry per argument, not {kind}")


class StaticFunction:
    """A function that runs as a static program. `to_static` makes one."""

    enabled: ClassVar[bool] = True
    _stands_for_wrapped = True  # A caller that is being traced guards only the wrapped function.

    def __init__(self, function: Any, options: Options) -> None:
        function = dynamic_form(function)
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._entries: tuple[Entry, ...] = ()
        self._latest: Entry | None = None
        self._retraces: Counter[str] = Counter()
        self._warned: set[Location | str] = set()
        self._lessons = Lessons()
        self._sizes = SizeHistory()
        self._calls_python = False  # whether any entry does
        self._is_method = False
        plain = getattr(function, "__func__", function)
        self._plain = plain if isinstance(plain, FunctionType) else None
        if self._plain is not None:
            keep_source(self._plain)

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> "StaticFunction":
        return StaticFunction(copy.deepcopy(self._function, memo), self._options)

    def __reduce__(self) -> Any:
        if isinstance(self._function, MethodType):
            return _of_method, (self._function.__self__, self._function.__name__, self._options)
        return self._function.__qualname__

    def __repr__(self) -> str:
        return f"<compiled {self._function!r}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self._function
        if (caller := state.trace or state.rerun) is not None:
            return caller.call(function, *args, **kwargs)
        if not self.enabled:
            return function(*args, **kwargs)
        entries, miss, entry, untraceable = self._entries, None, None, None
        log = CallLog() if self._calls_python else None
        try:
            while True:
                try:
                    for entry in entries:
                        result = entry.call(function, args, kwargs, log)
                        if type(result) is not Miss:
                            break
                        miss = result if miss is None or result.passed > miss.passed else miss
                    else:
                        entry, log = None, log or CallLog()
                        entry = self._new_entry(entries, miss, Call(function, args, kwargs), log)
                        result = entry and entry.call(function, args, kwargs, log)
                except Retrace:
                    self._drop(entry)
                    entry = miss = None
                except Exception as error:
                    failure = self._failure(entry, error, log)
                    if entry is None and self._options.full_graph:
                        untraceable = as_refusal(error)
                    break
                if entry is None:
                    entries = self._entries
                elif result is EAGER or type(result) is Miss:  # Or a thread has changed something.
                    failure = None
                    break
                else:
                    if entry is not self._latest:
                        self._promote(entry)
                    return result
            try:
                if failure is not None:
                    raise without_our_frames(failure)
            finally:
                del failure
            result = self._run_eagerly(entry, args, kwargs, log)
            if untraceable is not None:  # Eager mode has shown that the error was not the user's.
                raise untraceable
            return result
        finally:
            if log is not None:
                log.close()

    def _failure(
        self, entry: Entry | None, error: Exception, log: CallLog | None
    ) -> BaseException | None:
        """What the call raises; or None if eager mode is to finish it."""
        full_graph = self._options.full_graph
        if isinstance(error, ConversionError):
            if full_graph:
                return error
            self._warn_of(error)
            return None
        # Only eager mode can run the user's handlers, and leave the `with` blocks that are open.
        if (entry and entry.calls_python) or (log and log.has_calls):
            return None
        if entry and entry.is_our_check(error) and not full_graph:
            return None
        return entry.users_exception(error) if entry else error

    def _new_entry(
        self, seen: tuple[Entry, ...], miss: Miss | None, call: Call, log: CallLog
    ) -> Entry | None:
        """Returns None if another thread has added an entry that may serve."""
        with TRACING.held:
            if not set(self._entries) <= set(seen):
                return None
            if len(seen) >= _RETRACES_BEFORE_WARNING and all(each.refusal for each in seen):
                return replace(seen[0], call=lambda *_: EAGER)
            entry = self._compile(call, self._options.full_graph, log)
            if entry.refusal is None:
                if miss is not None:
                    self._count_retrace(miss.label)
                self._promote(entry)
            return entry

    def _compile(self, call: Call, full_graph: bool, log: CallLog) -> Entry:
        call.specs = [*[None] * self._is_method, *(self._options.input_spec or ())]
        entry = compile_call(
            call, self._options.backend, full_graph, log, self._lessons, self._sizes
        )
        self._calls_python |= entry.calls_python
        return entry

    def _run_eagerly(self, entry: Entry | None, args: Any, kwargs: Any, log: CallLog | None) -> Any:
        refusal = entry and entry.refusal
        if entry and refusal and not entry.may_be_mistake:
            self._warn_of(refusal)
        # If the fault is the function's own, it now raises as it would with no decorator.
        if log and log.has_calls:
            try:
                result = EagerRerun(log, self._lessons).run(self._function, args, kwargs)
            except Exception as error:
                raise without_our_frames(error) from error.__cause__
        else:
            result = self._function(*args, **kwargs)
        if refusal:
            self._warn_of(refusal)
        if entry:
            self._promote(entry)
        return result

    def _drop(self, entry: Entry | None) -> None:
        self._entries = tuple(each for each in self._entries if each is not entry)
        self._latest = None

    def _promote(self, entry: Entry) -> None:
        """The entry used last is tried first, and dropped last."""
        others = [each for each in self._entries if each is not entry]
        self._latest, self._entries = entry, (entry, *others[: _ENTRIES_KEPT - 1])

    def _count_retrace(self, label: str) -> None:
        self._retraces[label] += 1
        if self._retraces[label] >= _RETRACES_BEFORE_WARNING:
            where, hint = Call(self._function, (), {}).location, "hold it in a tensor"
            problem = (
                f"{where.function}() is compiled again and again, because {label} keeps changing"
            )
            if label.startswith("the shape of"):
                hint = "keep its number of axes, or use a function for each"
                if reason := self._sizes.reason:
                    problem += f" and Python needs the size here: {reason.reason}"
                    where, hint = reason.location, "compute with the size as it is, or pad to a few"
            self._warn("retracing", f"{problem}\n{where}\n  hint: {hint}")

    def _warn_of(self, refusal: ConversionError) -> None:
        if refusal.location not in self._warned:
            name = Call(self._function, (), {}).location.function
            self._warn(refusal.location, f"{name}() runs eagerly, because {refusal}")

    def _warn(self, topic: Location | str, message: str) -> None:
        if topic not in self._warned:
            warnings.warn(message, ConversionWarning, stacklevel=_depth_of_caller())
            self._warned.add(topic)

    def _compiled(self) -> ProgramFunction:
        if self._latest is None and self._options.input_spec and not self._is_method:
            args = map_nest(example, tuple(self._options.input_spec))
            with TRACING.held:
                self._promote(self._compile(Call(self._function, args, {}), True, CallLog()))
        if self._latest is None:
            raise ValueError("nothing has been compiled yet: call the function, or give input_spec")
        if self._latest.compiled is None:
            raise ValueError(f"the last call ran eagerly, because {self._latest.refusal}")
        return self._latest.compiled

    @property
    def concrete_program(self) -> Program:
        """The program of the last call, as it was traced. Print it to read it."""
        return self._compiled().program

    @property
    def inputs(self) -> list[InputSpec]:
        """The name, shape and dtype of each tensor that the last call took."""
        self._compiled()
        assert self._latest is not None
        args, kwargs = self._latest.signature
        named = dict(zip(Call(self._function, args, {}).parameters(), args)) | kwargs
        return [
            InputSpec(spec.named_shape, spec.dtype, spec.name or name, spec.stop_gradient)
            for name, nest in named.items()
            for spec in flat(nest)
            if isinstance(spec, InputSpec)
        ]

    @property
    def outputs(self) -> list[InputSpec]:
        """Like `inputs`, for the tensors returned. `jit.save` takes some as `output_spec`."""
        self._compiled()
        assert self._latest is not None
        types = self._latest.results
        return [InputSpec(x.shape, x.dtype, output_name(at)) for at, x in enumerate(types)]

    @property
    def code(self) -> str:
        """The source of the converted function."""
        conversion = self._plain and conversion_of(self._plain)
        if not conversion:
            raise ValueError(f"the source of {self._function!r} cannot be found")
        return as_text(conversion.tree)

    @property
    def dygraph_function(self) -> Any:
        """The function as it was written."""
        return self._function

    def rollback(self) -> Any:
        """Undo `to_static` on a layer or a method, and return the function as it was written."""
        owner = getattr(self._function, "__self__", None)
        for name, member in [*getattr(owner, "__dict__", {}).items()]:
            if member is self:
                setattr(owner, name, self._function)
        if self._is_method:
            vars(self)["enabled"] = False
        return self._function

    def train(self) -> None:
        """Changes nothing: a program follows the modes of its layers, as eager code does."""
        self._check_mode("train")

    def eval(self) -> None:
        """As `train`. For the method of a layer that is in the other mode, both raise."""
        self._check_mode("eval")

    def _check_mode(self, mode: str) -> None:
        owner, training = getattr(self._function, "__self__", None), mode == "train"
        if getattr(owner, "training", training) != training:
            raise RuntimeError(f"a method follows the mode of its layer: call the layer's {mode}()")

    def explain(self) -> str:
        """How the last call ran: what was tiled, fused, interpreted or left to Python."""
        if self._latest is not None and self._latest.refusal is not None:
            return f"runs eagerly, because {self._latest.refusal}"
        runner = self._compiled().latest.latest
        if runner is None:
            raise ValueError("code is generated for the shapes of a call: call the function first")
        assert self._latest is not None
        return "\n".join([runner.explain(), *self._latest.explain()])


def output_name(position: int) -> str:
    return f"output_{position}"


def dynamic_form(function: Any) -> Any:
    """A function or a method without its `to_static`."""
    if isinstance(function, MethodType) and isinstance(function.__func__, StaticFunction):
        return MethodType(function.__func__._function, function.__self__)
    return function._function if isinstance(function, StaticFunction) else function


def _of_method(instance: Any, name: str, options: Options) -> StaticFunction:
    return StaticFunction(getattr(type(instance), name).__get__(instance), options)


def _depth_of_caller() -> int:
    frame, depth = inspect.currentframe(), 0
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame, depth = frame.f_back, depth + 1
    return depth
