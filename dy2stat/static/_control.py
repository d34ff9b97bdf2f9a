"""`cond` and `while_loop` in static mode, where their functions are traced as they are."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from dy2stat._core.promotion import as_tensor
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._core.tracing import Trace
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.ir import Value
from dy2stat.program.types import BOOL


def append_cond(trace: Trace, pred: Any, *branches: Callable[[], Any]) -> Any:
    returned: list[_Flat] = []

    def traced(branch: Callable[[], Any]) -> list[Value]:
        returned.append(_flatten(trace, branch()))
        _check_alike(returned[0], returned[-1], "cond: true_fn returns {}, but false_fn {}")
        return returned[-1].values

    then, otherwise = branches
    values = regions.cond(_predicate(trace, pred), lambda: traced(then), lambda: traced(otherwise))
    recorded = map(any, zip(*[each.recorded for each in returned]))
    return returned[0].filled(map(trace.result, values, recorded))


def append_while(
    trace: Trace, test: Callable[..., Any], body: Callable[..., Any], variables: list[Any]
) -> list[Any]:
    first = _flatten(trace, variables)

    def as_variables(values: Sequence[Value]) -> list[Any]:
        # Any float may come to depend on a parameter. One that never does just gets no gradient.
        return list(first.filled(trace.result(value, state.grad_enabled) for value in values))

    def trip(carries: list[Value], _: list[Value]) -> tuple[Value, list[Value], list[Value]]:
        result = body(*as_variables(carries))
        following = list(result) if isinstance(result, list | tuple) else [result]
        flat = _flatten(trace, following)
        _check_alike(first, flat, "while_loop: loop_vars are {}, but body returns {}")
        return _predicate(trace, test(*as_variables(flat.values))), flat.values, []

    proceed = _predicate(trace, test(*as_variables(first.values)))
    return as_variables(regions.loop(trip, first.values, proceed=proceed).carries)


def _predicate(trace: Trace, pred: Any) -> Value:
    value = trace.cut(as_tensor(pred))
    if value.type.size not in (1, None):
        raise ValueError(f"a condition must have one element, and this one is {value.type}")
    scalar: Value = prim.cast(prim.reshape(value, sizes=()), dtype=BOOL)
    return scalar


class _Flat(NamedTuple):
    """A nest of tensors, taken apart."""

    nest: Any
    values: list[Value]
    recorded: list[bool]

    def filled(self, leaves: Iterable[Any]) -> Any:
        remaining = iter(leaves)
        return _map(lambda _: next(remaining), self.nest)


def _flatten(trace: Trace, nest: Any) -> _Flat:
    tensors: list[Tensor] = []
    _map(lambda leaf: tensors.append(as_tensor(leaf)), nest)
    return _Flat(nest, [trace.operand(x) for x in tensors], [trace.is_recorded(x) for x in tensors])


def _map(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: _map(function, nest[key]) for key in sorted(nest, key=str)}
    if isinstance(nest, list | tuple):
        items = [_map(function, item) for item in nest]
        return items if isinstance(nest, list) else tuple(items)
    return None if nest is None else function(nest)


def _check_alike(first: _Flat, second: _Flat, complaint: str) -> None:
    kinds = [flat.filled((v.dtype.name, v.ndim) for v in flat.values) for flat in (first, second)]
    if kinds[0] != kinds[1]:
        shown = [flat.filled(str(value.type) for value in flat.values) for flat in (first, second)]
        raise ValueError(complaint.format(*shown) + "; make the dtypes, ranks and nesting agree")
