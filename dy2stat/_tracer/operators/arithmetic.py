"""Python's binary and unary operators, which are calls like any other."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._core.traced import TracedNumber
from dy2stat._tracer.merging.values import Choice, Text
from dy2stat._tracer.operators import numpy_ops
from dy2stat._tracer.operators.branches import dispatch
from dy2stat._tracer.operators.folding import fold, folded
from dy2stat._tracer.operators.opaque import as_tensors, call_python, kind_of
from dy2stat._tracer.policy import Author, Kind, authors_of_class, classify
from dy2stat._tracer.state.contents import note_contents
from dy2stat._tracer.state.session import current

_NAMES = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift",
}  # fmt: skip
_BINARY = {symbol: getattr(operator, f"__{name}__") for symbol, name in _NAMES.items()}
_IN_PLACE = {f"{symbol}=": getattr(operator, f"__i{name}__") for symbol, name in _NAMES.items()}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
}
_REBINDING = {in_place: _BINARY[symbol[:-1]] for symbol, in_place in _IN_PLACE.items()}
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)

OPERATORS: list[Any] = [
    *_BINARY.values(),
    *_IN_PLACE.values(),
    *_UNARY.values(),
    *_ORDERINGS,
    operator.abs,
]
_SIMPLE = frozenset({bool, int, float, complex, str, type(None), Text})
_BUILTIN_CONTAINERS = frozenset({list, tuple, dict, set, np.ndarray})


def binary(left: Any, symbol: str, right: Any) -> Any:
    return operate(_BINARY.get(symbol) or _IN_PLACE[symbol], left, right)


def unary(symbol: str, operand: Any) -> Any:
    return operate(_UNARY[symbol], operand)


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    if all(map(_is_simple, operands)):
        return function(*operands)
    for position, operand in enumerate(operands):
        if type(operand) is Choice:
            before, after = operands[:position], operands[position + 1 :]
            return dispatch(operand, lambda x: operate(function, *before, x, *after))  # noqa: B023
    session, first = current(), operands[0]
    if type(first) in (bool, int, float, complex, TracedNumber) or isinstance(first, np.generic):
        function = _REBINDING.get(function, function)
    if (result := numpy_ops.arithmetic(function, operands)) is not None:
        return result
    if any(isinstance(x, Tensor) and type(x) is not TracedNumber for x in operands):
        operands = tuple(as_tensors(x) if kind_of(x) is np.ndarray else x for x in operands)
    if any(map(session.is_opaque, operands)):
        return call_python(function, operands)
    if function in _REBINDING:
        note_contents(session, first)
    if any(map(_is_library_object, operands)):
        return fold(function, *operands)
    return folded(function, operands, {}, lambda: function(*operands))


def _is_simple(value: Any) -> bool:
    if isinstance(value, Tensor):
        return type(value) is not TracedNumber or value._numpy_dtype is None
    return type(value) in _SIMPLE


def _is_library_object(value: Any) -> bool:
    """Whether a library's method may read all of it. The observer sees to the user's methods."""
    if type(value) in _BUILTIN_CONTAINERS or classify(value) is not Kind.STRUCTURE:
        return False
    return Author.PLATFORM in authors_of_class(type(value))


class Updated:
    """An attribute or an item that is the left side of `+=` or its kin."""

    def __init__(self, value: Any) -> None:
        self.value = value


for _symbol, _name in _NAMES.items():
    setattr(
        Updated,
        f"__i{_name}__",
        lambda self, other, symbol=f"{_symbol}=": binary(self.value, symbol, other),
    )
