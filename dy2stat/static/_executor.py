"""Running the part of a Program that the fetched tensors and its updates need."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2stat._core.state import at_once
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.traced import TracedTensor
from dy2stat._core.tracing import Input
from dy2stat._core.writes import overwrite
from dy2stat.executor.run import Executable, run_program
from dy2stat.jit._input_spec import flat
from dy2stat.program.ir import Value
from dy2stat.program.simplify import simplify
from dy2stat.program.types import Array, type_of
from dy2stat.static._program import Program, default_main_program


class _Plan(NamedTuple):
    executable: Executable
    inputs: list[Input]


class Executor:
    """Runs programs on the CPU. Each list of fetched tensors is compiled once."""

    def __init__(self, place: object = None) -> None:
        self._plans: weakref.WeakKeyDictionary[Program, dict[tuple[Any, ...], _Plan]]
        self._plans = weakref.WeakKeyDictionary()

    @at_once()
    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Tensor | str | Sequence[Any] | None = None,
        return_numpy: bool = True,
    ) -> list[Any]:
        """Feed the inputs by name, apply the program's updates, and return the fetched arrays.

        A nested `fetch_list` is flattened.
        """
        program, feed = program or default_main_program(), feed or {}
        if unknown := feed.keys() - program._data.keys():
            raise ValueError(f"{min(unknown)!r} is fed, but the inputs are {list(program._data)}")
        listed = [] if fetch_list is None else flat(fetch_list)
        fetched = [fetched_value(program, each) for each in listed]
        written = {
            each.tensor: each.stand_in._symbol.value
            for each in program._trace.inputs
            if each.tensor is not None and each.stand_in in program._trace.written
        }
        plan = self._plan(program, [*fetched, *written.values()])
        results = run_program(plan.executable, [_input(each, feed) for each in plan.inputs])
        for tensor, new in zip(written, results[len(fetched) :]):
            overwrite(tensor, wrap(new))
        return [np.array(x) if return_numpy else wrap(x) for x in results[: len(fetched)]]

    def _plan(self, program: Program, outputs: list[Value]) -> _Plan:
        trace, plans = program._trace, self._plans.setdefault(program, {})
        key = (len(trace.program.body.ops), *outputs)
        if key not in plans:
            needed = simplify(trace.finish(outputs))
            body = needed.body
            used = {*body.results, *(value for op in body.ops for value in op.operands)}
            inputs = [each for each, param in zip(trace.inputs, body.params) if param in used]
            body.params = [param for param in body.params if param in used]
            plans[key] = _Plan(Executable(needed), inputs)
        return plans[key]


def fetched_value(program: Program, wanted: Tensor | str) -> Value:
    trace = program._trace
    if isinstance(wanted, str):
        named = {each.stand_in.name: each.stand_in for each in trace.inputs}
        if wanted not in named:
            raise ValueError(f"only inputs and parameters can be fetched by name, not {wanted!r}")
        wanted = named[wanted]
    if not isinstance(wanted, Tensor):
        raise TypeError(f"fetch_list must hold Tensors, not {type(wanted).__name__}")
    if isinstance(wanted, TracedTensor) and wanted._symbol.value.block is not trace.program.body:
        raise ValueError("a fetched tensor was made in another program, or in a branch or a loop")
    return trace.stand_in(wanted)._symbol.value


def _input(input: Input, feed: Mapping[str, Any]) -> Array:
    if input.tensor is not None:
        return input.tensor._data
    name, expected = input.stand_in.name, input.initial.value.type
    if name not in feed:
        raise ValueError(f"input `{name}` ({expected}) is needed but not fed")
    given = feed[name]
    array = given._data if isinstance(given, Tensor) else np.array(given)
    if isinstance(given, list | tuple | int | float) and np.can_cast(
        array.dtype, expected.dtype, "same_kind"
    ):
        array = array.astype(expected.dtype)
    if not expected.admits(type_of(array)):
        raise ValueError(f"input `{name}` must be {expected}, not {type_of(array)}")
    return array
