"""What a tensor is while a function is traced."""

from typing import Any, NamedTuple

from dy2stat._core.state import state
from dy2stat._core.tensor import Shape, Tensor
from dy2stat.program.ir import Value
from dy2stat.program.location import ConversionError
from dy2stat.program.types import DType


class Symbol(NamedTuple):
    """All that an in-place write or a flag can change about a traced tensor."""

    value: Value
    stop_gradient: bool = True
    is_leaf: bool = True
    # No gradient can flow back from `value`, so using it as a constant takes no `detach`.
    is_cut: bool = True
    # What `value` was cut from, if clearing `stop_gradient` goes back to that.
    source: Value | None = None


class TracedTensor(Tensor):
    """Stands for a Value of the program being built. It has no data."""

    def __init__(self, symbol: Symbol) -> None:
        self._symbol = symbol
        self._node = self._stamp = None

    @property
    def _data(self) -> Any:  # type: ignore[override]
        raise ConversionError(
            "this tensor was made while a function was being compiled, and has no data",
            hint="return it from the compiled function instead of keeping it",
        )

    @property
    def _stopped(self) -> bool:  # type: ignore[override]
        return self._symbol.stop_gradient

    @property
    def shape(self) -> Shape:
        value = self._symbol.value
        if value.type.is_static or state.trace is None:
            return Shape(-1 if size is None else size for size in value.shape)
        return state.trace.shape(self)

    @property
    def dtype(self) -> DType:
        return self._symbol.value.dtype

    @property
    def ndim(self) -> int:
        return self._symbol.value.ndim

    @property
    def is_leaf(self) -> bool:
        return self._symbol.is_leaf

    def __repr__(self) -> str:
        if state.trace is not None:
            return super().__repr__()
        return f"{type(self).__name__}({self._symbol.value.type})"


class TracedNumber(TracedTensor):
    """A Python bool, int or float whose value is known only at run time.

    Among themselves these follow Python's arithmetic; beside a tensor they take its float type.
    """

    _numpy_dtype: DType | None = None
    """Set if it stands for a numpy scalar, which has a dtype of its own."""

    def __hash__(self) -> int:
        raise ConversionError(
            "a number that depends on a tensor cannot be a key or a member of a set",
            hint="index a list or a tensor with it instead",
        )


def tracked_symbol(value: Value) -> Symbol:
    """The symbol of a value that a recorded op made."""
    return Symbol(value, stop_gradient=False, is_leaf=False, is_cut=False)
