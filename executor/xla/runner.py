"""A program as one XLA computation, for inputs of one set of shapes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from dy2stat.executor.forking import has_lost_jax
from dy2stat.executor.interpreter import Interpreter
from dy2stat.executor.runner import Runner
from dy2stat.executor.xla.device_array import DeviceArray
from dy2stat.executor.xla.lowering import Check, Inexpressible, Lowering, is_lowered
from dy2stat.executor.xla.padded import Padded, Traced
from dy2stat.program import primitives as prim
from dy2stat.program.ir import Program
from dy2stat.program.loops.driver import optimise_loops, shed_carries
from dy2stat.program.loops.editing import trip_count
from dy2stat.program.simplify import remove_dead_code, simplify
from dy2stat.program.simplify.selects import drop_repeated_selects
from dy2stat.program.types import Array, TensorType

_COMPILER_OPTIONS: dict[str, str | bool] = {
    # It would turn `x / 49` into a product that is not 1 at 49, and `log(exp(x))` into `x`.
    "xla_disable_hlo_passes": "algsimp",
    "xla_allow_excess_precision": False,
}
_FORKED = "this process was forked after JAX had started; one that is spawned can use XLA"


def simplified(program: Program, types: Sequence[TensorType]) -> Program:
    """The copy for an `XlaRunner`. Each carry and tape of a loop is a kernel for XLA to compile."""
    if any(op.primitive is prim.loop for op in program.body.walk()):
        program = simplify(program, types)
        shed_carries(program)
    program = simplify(program, types, is_lowered)
    drop_repeated_selects(program.body)
    remove_dead_code(program.body)
    return program


@contextmanager
def _our_settings() -> Iterator[None]:
    """They hold in this thread alone, and whatever the user has set comes back afterwards."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
    ):
        yield


class _Compiled(NamedTuple):
    call: Callable[..., tuple[list[Traced], Traced | None]]
    checks: list[Check]
    capacities: dict[Check, int]
    grown: dict[Check, int]
    seconds: float


def _compile(program: Program, grown: dict[Check, int]) -> _Compiled:
    """Beside the results, the call gives the fault and then the lengths of their padded axes."""
    started, at = time.perf_counter(), Lowering(grown)

    def run(*arrays: Traced) -> tuple[list[Traced], Traced | None]:
        results = at.block(program.body, [*map(Padded.of, arrays)])
        lengths = [length for y in results for length in y.lengths if length is not None]
        report = jnp.stack([*at.fault, *lengths]) if at.checks or lengths else None
        return [y.array for y in results], report

    inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs]
    call = jax.jit(run).lower(*inputs).compile(_COMPILER_OPTIONS)
    return _Compiled(call, at.checks, at.capacities, grown, time.perf_counter() - started)


class XlaRunner:
    """Runs a program that is simplified for its inputs' shapes, and may change it.

    `native` gives the default back end's runner for some inputs. That takes the program if XLA
    cannot express it, and repeats a call that faults, which then raises eager mode's error.
    """

    def __init__(self, program: Program, native: Callable[[Sequence[Array]], Runner]) -> None:
        self.program, self._native = program, native
        self._types = [value.type for value in program.inputs]
        self._checkpoints = optimise_loops(program, for_threads=False)
        # For each input: the host's array in the last call, and its copy if the call before had it.
        self._uploads: dict[int, tuple[Array, jax.Array | None]] = {}
        self._stand_in: tuple[str, Runner] | None = None  # why the last call left XLA, and for what
        self._compiled: _Compiled | str
        try:
            with _our_settings():
                self._compiled = _FORKED if has_lost_jax() else _compile(program, {})
        except Inexpressible as refusal:
            self._compiled = str(refusal)

    def accepts(self, inputs: Sequence[Array]) -> bool:
        return [(array.dtype, array.shape) for array in inputs] == self._types

    def __call__(self, *inputs: Array) -> Sequence[Array] | None:
        if not self.accepts(inputs):
            return None
        if isinstance(self._compiled, str):
            reason = self._compiled
        elif has_lost_jax():
            reason = _FORKED
        else:
            try:
                with _our_settings():
                    arrays = [self._placed(*each) for each in enumerate(inputs)]
                    results = self._run(self._compiled, arrays)
                self._stand_in = None
                return results
            except Inexpressible as refusal:
                reason = str(refusal)
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
                    raise
                reason = "the device has run out of memory"
        runner = self._native(inputs)
        self._stand_in = reason, runner
        return runner(*inputs)

    def _placed(self, position: int, array: Array) -> Array | jax.Array:
        """An array that comes back call after call, as a frozen weight does, is copied once."""
        if type(array) is DeviceArray:
            return array.on_device
        last, copy = self._uploads.get(position, (None, None))
        if array is not last:
            self._uploads[position] = array, None
            return array
        if copy is None:
            self._uploads[position] = array, (copy := jax.device_put(array))
        return copy

    def _run(self, compiled: _Compiled, arrays: list[Array | jax.Array]) -> list[Array]:
        while True:
            results, report = compiled.call(*arrays)
            if report is None:
                jax.block_until_ready(results[:1])
            failed, size, *lengths = [0, 0] if report is None else np.asarray(report).tolist()
            if not failed:
                self._compiled = compiled
                return self._delivered(results, iter(lengths))
            op, axis = check = compiled.checks[failed - 1]
            if op.primitive is prim.raise_ and len(op.operands) == 1:
                Interpreter(self.program).run_op(op, [np.asarray(True)])
            if axis is None:
                raise Inexpressible(op, "has met values that it cannot take")
            capacity = 1 << (size - 1).bit_length()
            compiled = _compile(self.program, compiled.grown | {check: capacity})

    def _delivered(self, results: list[jax.Array], lengths: Iterator[int]) -> list[Array]:
        """A padded result is cut on the host, since XLA would compile the cut for each size."""
        return [
            cast("Array", DeviceArray(array))
            if value.type.is_static
            else np.asarray(array)[
                tuple(slice(next(lengths) if n is None else n) for n in value.shape)
            ]
            for value, array in zip(self.program.outputs, results)
        ]

    def explain(self) -> str:
        if self._stand_in is not None:
            reason, runner = self._stand_in
            return f"runs on the native back end, not on XLA, because {reason}\n{runner.explain()}"
        if isinstance(self._compiled, str):
            return f"runs on the native back end, not on XLA, because {self._compiled}"
        count = sum(1 for _ in self.program.body.walk())
        rooms = {
            f"room for {room:,} {unit} at line {op.location.line}"
            for (op, axis), room in self._compiled.capacities.items()
            for unit in ["trips" if axis == "trips" else "items"]
            if unit == "items" or trip_count(op) is None
        }
        return "\n".join(
            [
                f"{count} ops in one XLA computation on {jax.default_backend()}",
                *sorted(rooms),
                *self._checkpoints,
                f"compile time: {self._compiled.seconds:.3f} s",
            ]
        )
