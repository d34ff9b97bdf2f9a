"""`run_program`: specialises a Program to each set of shapes it meets, and runs it."""

import os
import threading
from collections.abc import Sequence
from typing import Protocol

from dy2stat.executor.interpreter import Interpreter
from dy2stat.program.collector import collector_paused
from dy2stat.program.ir import Program
from dy2stat.program.simplify import simplify
from dy2stat.program.types import Array, type_of

BACKENDS = ("native", "interpreter")
_SPECIALISATIONS_KEPT = 32


class Runner(Protocol):
    """A back end's form of a program, for inputs of exactly one set of types.

    It never writes to an input or to an earlier result. Inputs may be strided or read-only.
    """

    def __call__(self, *inputs: Array) -> Sequence[Array]: ...

    def explain(self) -> str: ...


def choose_backend(name: str | None = None) -> str:
    name = name or os.environ.get("DY2STAT_BACKEND") or BACKENDS[0]
    if name not in BACKENDS:
        raise ValueError(f"unknown back end {name!r}: choose 'native' or 'interpreter'")
    return name


class Executable:
    """A program on one back end, with its specialisations."""

    def __init__(self, program: Program, backend: str | None = None) -> None:
        self.program = program
        self.backend = choose_backend(backend)
        self.latest: Runner | None = None
        self._runners: dict[tuple[object, ...], Runner] = {}
        self._lock = threading.Lock()
        # There is then just one runner, which checks the types of its inputs faster than we can.
        self._is_fixed = self.backend == "native" and all(x.type.is_static for x in program.inputs)

    def runner(self, inputs: Sequence[Array]) -> Runner:
        """The runner for inputs like these."""
        if self._is_fixed and self.latest is not None:
            return self.latest
        key = tuple([(array.dtype, array.shape) for array in inputs])
        runner = self._runners.get(key)
        if runner is None:
            runner = self._specialise(inputs)
            with self._lock:
                if len(self._runners) >= _SPECIALISATIONS_KEPT:
                    del self._runners[next(iter(self._runners))]
                self._runners[key] = runner
        self.latest = runner
        return runner

    @collector_paused()
    def _specialise(self, inputs: Sequence[Array]) -> Runner:
        expected, types = self.program.inputs, [type_of(array) for array in inputs]
        if len(types) != len(expected):
            raise ValueError(f"{self.program.name} takes {len(expected)} inputs, not {len(types)}")
        for position, (value, type) in enumerate(zip(expected, types)):
            if not value.type.admits(type):
                name = value.name or position
                raise ValueError(f"input {name} must be {value.type}, not {type}")
        if self.backend == "interpreter":
            return Interpreter(simplify(self.program, types))
        from dy2stat.executor.native.ops import is_lowered  # slow to import
        from dy2stat.executor.native.runner import NativeRunner

        return NativeRunner(simplify(self.program, types, is_lowered))


def run_program(executable: Executable, inputs: Sequence[Array]) -> Sequence[Array]:
    return executable.runner(inputs)(*inputs)
