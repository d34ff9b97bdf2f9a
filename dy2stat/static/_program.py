"""Static mode: one trace that stays open, so that every op joins the current Program."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from dy2stat._core.dtypes import DTypeLike, as_dtype, default_float
from dy2stat._core.graph.hooks import HookHandle, Hooks
from dy2stat._core.state import state
from dy2stat._core.tensor import Shape, Tensor
from dy2stat._core.traced import TracedTensor
from dy2stat._core.tracing import Trace
from dy2stat.autograd._traced import gradient_value
from dy2stat.nn import Parameter
from dy2stat.program.gradients.hooks import install_hook
from dy2stat.program.gradients.reverse import before_hooks
from dy2stat.program.ir import Value, current_builder
from dy2stat.program.location import ConversionError
from dy2stat.program.regions import custom_vjp
from dy2stat.program.types import Array, TensorType
from dy2stat.static._gradients import append_backward


class _PermanentHook(HookHandle):
    def remove(self) -> bool:
        raise ConversionError(
            "a hook cannot be removed from a static program", hint="use to_static, where it can"
        )


class _StaticTrace(Trace):
    """Parameters are ordinary tensors, which it captures as inputs."""

    is_static_mode = True

    def __init__(self) -> None:
        super().__init__()
        self.written: set[TracedTensor] = set()
        self._before_step: set[TracedTensor] | None = None

    def model_writes(self) -> set[TracedTensor]:
        """What was written before any optimizer's step: buffers, and the random state."""
        return self.written if self._before_step is None else self._before_step

    def write(self, tensor: Tensor, new: Tensor, keep_history: bool) -> None:
        self.written.add(self.stand_in(tensor))
        super().write(tensor, new, keep_history)

    def store(self, tensor: TracedTensor, field: str, new: Any) -> None:
        if tensor._symbol.value.block is not current_builder().block:
            raise ConversionError(
                "a branch or a loop of a static program cannot change a tensor from outside it, "
                "nor draw random numbers",
                hint="return the new value from it, or write the function for to_static",
            )
        super().store(tensor, field, new)

    def shape(self, tensor: Tensor) -> Shape:
        return Shape(size if isinstance(size, int) else -1 for size in self.sizes(tensor))

    def read(self, tensor: Tensor, operation: str) -> Array:
        if not isinstance(tensor, TracedTensor):
            return tensor._data
        if (array := tensor._symbol.value.constant) is None:
            raise ConversionError(
                f"{operation} needs the data of a tensor, which does not exist until a run",
                hint="fetch it with Executor.run, or branch on it with static.nn.cond",
            )
        return array

    def register_hook(self, tensor: Tensor, hook: Callable[[Tensor], Any]) -> HookHandle:
        target = self.stand_in(tensor)
        value = before_hooks(target._symbol.value)
        if target.is_leaf or value.block is not current_builder().block:
            raise ConversionError(
                "a static program takes a hook only on a tensor that the open block has computed",
                hint="register it on the line after the one that computes the tensor",
            )

        def rule(_: list[Value], grads: list[Value]) -> list[Value | None]:
            given = self.result(grads[0], recorded=True)
            with self.deferred("a hook"):
                returned = hook(given)
                return [
                    gradient_value(self, given if returned is None else returned, given, "a hook")
                ]

        (hooked,) = custom_vjp([value], [value], rule, hook=True)
        assert hooked.producer is not None
        install_hook(hooked.producer)
        if target._symbol.value is value:
            self.store(target, "_symbol", target._symbol._replace(value=hooked))
        return _PermanentHook(Hooks())

    def check_new_state(self, what: str) -> None:
        """The code that builds a program runs once, so it may make parameters."""

    def gradients_to_apply(
        self, loss: Tensor, parameters: Sequence[Tensor], skipped: Collection[Tensor]
    ) -> dict[Tensor, Tensor | None]:
        self._before_step = {*self.model_writes()}
        return dict(append_backward(loss, parameters or None, skipped))


class Program:
    """The ops that were called while this was the current program. Print it to see them."""

    def __init__(self) -> None:
        self._trace = _StaticTrace()
        self._data: dict[str, TracedTensor] = {}

    def all_parameters(self) -> list[Parameter]:
        """The parameters that its ops have used so far."""
        return [x.tensor for x in self._trace.inputs if isinstance(x.tensor, Parameter)]

    def __str__(self) -> str:
        return str(self._trace.program)


class _Current(threading.local):
    def __init__(self) -> None:
        self.main, self.startup = Program(), Program()
        self.open_trace = ExitStack()


_current = _Current()


def enable_static() -> None:
    """Make ops in this thread join the current Program instead of running."""
    if state.trace is None:
        _current.open_trace.enter_context(_current.main._trace.active())
    elif not state.trace.is_static_mode:
        raise ConversionError("enable_static() cannot be called inside a compiled function")


def disable_static(place: object = None) -> None:
    """Go back to eager mode. The programs that were built can still be run."""
    if not in_dynamic_mode():
        _current.open_trace.close()


def in_dynamic_mode() -> bool:
    """False after `enable_static`. A compiled function sees what its eager form would."""
    return state.trace is None or not state.trace.is_static_mode


def default_main_program() -> Program:
    """The current program."""
    return _current.main


def default_startup_program() -> Program:
    """An empty program, which need not be run: parameters get their values when made."""
    return _current.startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make `main_program` the current program inside a `with` block."""
    if not isinstance(main_program, Program):
        raise TypeError(f"program_guard needs a static.Program, not {type(main_program).__name__}")
    previous = _current.main, _current.startup
    _switch(main_program, startup_program or _current.startup)
    try:
        yield
    finally:
        _switch(*previous)


@contextmanager
def building(program: Program) -> Iterator[None]:
    """Make ops join `program` inside a `with` block, whichever the mode is outside it."""
    with ExitStack() as stack:
        if in_dynamic_mode():
            enable_static()
            stack.callback(disable_static)
        stack.enter_context(program_guard(program))
        yield


def _switch(main: Program, startup: Program) -> None:
    _current.main, _current.startup = main, startup
    if not in_dynamic_mode():
        disable_static()
        enable_static()


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None) -> Tensor:
    """An input that `Executor.run` is fed under this name. None or -1 is any size.

    It starts with `stop_gradient=True`.
    """
    program = _current.main
    if in_dynamic_mode():
        raise RuntimeError("static.data needs static mode: call enable_static() first")
    if name in program._data:
        raise ValueError(f"static.data: this program already has an input named {name!r}")
    if any(size is not None and size < -1 for size in shape):
        raise ValueError(f"static.data: shape {list(shape)} has a negative size")
    sizes = tuple(None if size is None or size == -1 else int(size) for size in shape)
    type = TensorType(default_float() if dtype is None else as_dtype(dtype), sizes)
    tensor = program._data[name] = program._trace.add_input(None, type, True, name)
    tensor.name = name
    return tensor
