"""Arithmetic on sizes, each of which is an int or, under a trace, a number known only later."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dy2stat._core.operators import as_number
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat.program import primitives as prim
from dy2stat.program import regions
from dy2stat.program.ir import Op, Value
from dy2stat.program.types import COUNT, INT64, Shape, may_equal

Size = Any


def known(shape: Iterable[Size]) -> Shape:
    """The shape as a type has it, with None for what is unknown."""
    return tuple([size if isinstance(size, int) else None for size in shape])


def may_match(a: Sequence[Size], b: Sequence[Size]) -> bool:
    if state.trace is None:
        return tuple(a) == tuple(b)
    return may_equal(known(a), known(b))


def surely(condition: bool | Tensor) -> bool:
    """Whether a comparison of sizes is known to hold."""
    return condition is True


def decide(condition: bool | Tensor, what: str, usually: bool | None = None) -> bool:
    """A comparison of sizes that picks which ops to emit, and even the rank of their result.

    `to_static` traces again where it comes out the other way. A program that has to stand alone
    raises unless it comes out as it `usually` does, and with no such guess it is refused.
    """
    if isinstance(condition, bool):
        return condition
    assert state.trace is not None
    return state.trace.decide(state.trace.cut(condition), what, usually)


def branch(
    condition: bool | Tensor, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]
) -> Tensor:
    """One of two results of one rank and dtype, by a comparison of sizes."""
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    trace, recorded = state.trace, []
    assert trace is not None

    def arm(compute: Callable[[], Tensor]) -> list[Value]:
        result = compute()
        recorded.append(trace.is_recorded(result))
        return [trace.operand(result)]

    (value,) = regions.cond(trace.cut(condition), lambda: arm(then), lambda: arm(otherwise))
    return trace.result(value, any(recorded))


def all_same(a: Sequence[Size], b: Sequence[Size]) -> bool | Tensor:
    """Whether two shapes are equal: a bool if that is known now, and else a traced one."""
    if not may_match(a, b):
        return False
    unsure = [p == q for p, q in zip(a, b) if not are_same(p, q)]
    return functools.reduce(operator.and_, unsure) if unsure else True


def is_exactly(size: Size, value: int) -> bool:
    return isinstance(size, int) and size == value


def are_same(a: Size, b: Size) -> bool:
    """Whether two sizes are equal whatever the run-time values."""
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and is_exactly(b, a)
    assert state.trace is not None
    first, second = (state.trace.size_analysis.size(size._symbol.value) for size in (a, b))
    return first == second


def element_of(value: Value, position: int = 0) -> int | Value | None:
    """An element of a traced vector of integers, as the int or int64 scalar it was made from.

    So `shape(x)[1]` is as well known as `x.shape[1]`. None if it has no such origin.
    """
    fallback = value if value.type == COUNT else None
    while (op := value.producer) and value.ndim <= 1 and value.dtype.kind in "iu":
        if value.constant is not None:
            return int(value.constant.item(position))
        if op.primitive is prim.concat and all(piece.shape == (1,) for piece in op.operands):
            value, position = op.operands[position], 0
        elif (position_before := _position_in_operand(op, position)) is not None:
            value, position = op.operands[0], position_before
        else:
            break
        fallback = value if value.type == COUNT else fallback
    return fallback


def _position_in_operand(op: Op, position: int) -> int | None:
    if op.primitive in (prim.copy, prim.detach, prim.reshape):
        return position
    if op.primitive is prim.cast and op.result.dtype == INT64:
        return position
    if op.primitive is prim.slice_ and op.attrs["sizes"][0] is not None:
        return int(op.attrs["sizes"][0] + position * op.attrs["step"])
    if op.primitive is prim.take and (index := op.operands[1].constant) is not None:
        place, length = int(index.item(position)), op.operands[0].shape[0]
        return place % length if length and -length <= place < length else None
    return None


def choose(condition: bool | Tensor, a: Size, b: Size) -> Size:
    if isinstance(condition, bool):
        return a if condition else b
    return as_number(prim.where(condition, *[np.int64(n) if type(n) is int else n for n in (a, b)]))


def least(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return as_number(prim.minimum(a, b))


def greatest(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return as_number(prim.maximum(a, b))


def product(shape: Iterable[Size]) -> Size:
    fixed, unknown = 1, None
    for size in shape:
        if isinstance(size, int):
            fixed *= size
        else:
            unknown = size if unknown is None else unknown * size
    if unknown is None or fixed == 0:
        return fixed
    return unknown if fixed == 1 else unknown * fixed


def ceil_div(a: Size, b: Size) -> Size:
    return a if is_exactly(b, 1) else -(-a // b)


def broadcast_sizes(*shapes: Sequence[Size]) -> tuple[Size, ...]:
    """The sizes that shapes which do broadcast come to."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = _stretched(result[axis], size)
    return tuple(result)


def _stretched(a: Size, b: Size) -> Size:
    if isinstance(a, int):
        return b if a == 1 else a
    if isinstance(b, int):
        return a if b == 1 else b
    return a if are_same(a, b) else choose(a == 1, b, a)
