"""`run_program`: plans a Program for the first inputs that it meets, and runs it on any."""

import functools
import importlib.util
import os
from collections.abc import Sequence

from dy2stat.executor.forking import planning_lock
from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.portability import supported_backend
from dy2stat.executor.runner import Runner
from dy2stat.program.collector import collector_paused
from dy2stat.program.ir import Program
from dy2stat.program.rare_paths import can_restart, took_rare_path, without_rare_paths
from dy2stat.program.simplify import simplify
from dy2stat.program.simplify.specialise import specialise
from dy2stat.program.sizes import UndecidedSize
from dy2stat.program.types import Array, check_named_sizes, type_of

BACKENDS = ("native", "interpreter", "xla")
_PLANS_KEPT = 32


def choose_backend(name: str | None = None) -> str:
    name = supported_backend(name or os.environ.get("DY2STAT_BACKEND"))
    if name not in BACKENDS:
        raise ValueError(f"unknown back end {name!r}: choose 'native', 'interpreter' or 'xla'")
    if name == "xla" and importlib.util.find_spec("jax") is None:
        raise ImportError("the back end 'xla' needs JAX: pip install 'dy2stat[xla]'")
    return name


class Executable:
    """A program on one back end. `runners` are its plans, the newest first: usually just one."""

    def __init__(self, program: Program, backend: str | None = None, whole: bool = False) -> None:
        self.program = program
        self.backend = choose_backend(backend)
        self.runners: tuple[Runner, ...] = ()
        self.latest: Runner | None = None
        self._usual = program if whole or not can_restart(program) else without_rare_paths(program)
        # For the calls that take a rare branch. It plans nothing until one does.
        self.whole = None if self._usual is program else Executable(program, backend, whole=True)

    def runner(self, inputs: Sequence[Array]) -> Runner:
        """The runner for these inputs, which is planned now if there is none."""
        _check_types(self.program, inputs)
        runner = self._find(inputs)
        if runner is None:
            with planning_lock:
                runner = self._find(inputs)  # another thread may have been faster
                if runner is None:
                    runner = self._plan(inputs)
                    self.runners = (runner, *self.runners[: _PLANS_KEPT - 1])
        self.latest = runner
        return runner

    @functools.cached_property
    def _native(self) -> "Executable":
        """Takes over from XLA."""
        return Executable(self._usual, supported_backend(None), whole=True)

    def _find(self, inputs: Sequence[Array]) -> Runner | None:
        return next((runner for runner in self.runners if runner.accepts(inputs)), None)

    @collector_paused()
    def _plan(self, inputs: Sequence[Array]) -> Runner:
        if self.backend == "interpreter":
            return _CheckedInterpreter(simplify(self._usual))
        types = [type_of(array) for array in inputs]
        if self.backend == "xla":
            from dy2stat.executor import xla  # needs an optional extra

            return xla.XlaRunner(xla.simplified(self._usual, types), self._native.runner)
        from dy2stat.executor.native.runtime.shared_code import start_compiling

        start_compiling()
        from dy2stat.executor.native.ops import is_lowered  # slow to import
        from dy2stat.executor.native.runner import NativeRunner

        try:
            return NativeRunner(*specialise(self._usual, types, is_lowered))
        except (TypeError, ValueError, UndecidedSize):
            pass  # With plain numbers for sizes, it either works or fails in the user's terms.
        return NativeRunner(*specialise(self._usual, types, is_lowered, exactly=True))


class _CheckedInterpreter(Interpreter):
    def __call__(self, *inputs: Array) -> list[Array]:
        _check_types(self.program, inputs)
        return super().__call__(*inputs)

    def accepts(self, inputs: Sequence[Array]) -> bool:
        return True


def _check_types(program: Program, inputs: Sequence[Array]) -> None:
    if len(inputs) != len(program.inputs):
        raise ValueError(f"{program.name} takes {len(program.inputs)} inputs, not {len(inputs)}")
    for position, (value, array) in enumerate(zip(program.inputs, inputs)):
        if (array.dtype, array.shape) != value.type and not value.type.admits(type_of(array)):
            name = value.name or position
            raise ValueError(f"input {name} must be {value.type}, not {type_of(array)}")
    check_named_sizes(
        (f"input {value.name or position}", value.size_names, array.shape)
        for position, (value, array) in enumerate(zip(program.inputs, inputs))
        if value.size_names
    )


def run_program(executable: Executable, inputs: Sequence[Array]) -> Sequence[Array]:
    try:
        for runner in executable.runners:
            results = runner(*inputs)
            if results is not None:
                executable.latest = runner
                return results
        results = executable.runner(inputs)(*inputs)
    except FloatingPointError as error:
        if executable.whole is None or not took_rare_path(error):
            raise
        results = None
    if results is None:
        assert executable.whole is not None, "a plan has refused the inputs that it accepts"
        results = run_program(executable.whole, inputs)
        executable.latest = executable.whole.latest
    return results
