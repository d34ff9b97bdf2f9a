"""The Tensor class. The functions that double as its methods attach themselves to it."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from dy2stat._core.dtypes import default_float, dtype_of
from dy2stat._core.graph.node import Node
from dy2stat._core.state import state
from dy2stat.program.types import COMPLEX128, FLOAT64, Array, DType, complex_dtype

Function = TypeVar("Function", bound=Callable[..., Any])

_names = itertools.count()


class Shape(list[Any]):
    """A list of sizes that also equals the tuple of them."""

    def __eq__(self, other: object) -> bool:
        return list(self) == (list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Shape(item) if isinstance(index, slice) else item


class Tensor:
    """An array that can record how it was computed. Make one with `to_tensor`."""

    # The array is never written to: an in-place op gives the tensor another. So whoever holds
    # an array (a graph node, a gradient, an earlier result) may keep it without a copy.
    __slots__ = ("__dict__", "__weakref__", "_data", "_node", "_stamp", "_stopped")
    _data: Array
    _node: Node | None
    _stopped: bool
    _stamp: list[int] | None  # when it was last written, shared with the nodes that saved it
    _grad: "Tensor | None" = None
    _view: Any = None  # see writes.py
    _views: Any = None
    _name = ""
    _keeps: object = None  # what must live as long as the graph of a program that reads this

    __array_priority__ = 100  # so that `array * tensor` is a tensor

    def __init__(self, value: Any, stop_gradient: bool = True, name: str = "") -> None:
        self._data = as_supported_array(value)
        self._node = self._stamp = None
        self._stopped = stop_gradient
        self._name = name

    def _current(self) -> "Tensor":
        """The tensor that holds this one's state: under a trace, its stand-in."""
        return self if state.trace is None else state.trace.stand_in(self)

    def _read(self, operation: str) -> Array:
        """The array, for an operation whose result is no tensor. A trace may refuse."""
        return self._data if state.trace is None else state.trace.read(self, operation)

    @property
    def shape(self) -> Shape:
        """The size of each axis, as a list that also equals the tuple of them."""
        return Shape(self._data.shape) if state.trace is None else self._current().shape

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a numpy dtype."""
        return self._data.dtype if state.trace is None else self._current().dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._data.ndim if state.trace is None else self._current().ndim

    @property
    def stop_gradient(self) -> bool:
        """Whether ops treat this tensor as a constant. It is read when an op runs."""
        return self._current()._stopped

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if state.trace is None:
            self._stopped = bool(stop)
        else:
            state.trace.set_stop_gradient(self, bool(stop))

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        if state.trace is not None:
            return self._current().is_leaf
        return self._node is None or not self._node.edges

    @property
    def grad(self) -> "Tensor | None":
        """The gradient that `backward` has accumulated, or None."""
        return self._grad if state.trace is None else state.trace.read_grad(self)

    @grad.setter
    def grad(self, grad: "Tensor | None") -> None:
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(f"a gradient must be a Tensor or None, not {type(grad).__name__}")
        if grad is not None and (grad.dtype, grad.shape) != (self.dtype, self.shape):
            raise ValueError(
                f"a gradient of {grad.dtype.name}{grad.shape} does not fit "
                f"a tensor of {self.dtype.name}{self.shape}"
            )
        if state.trace is None:
            self._grad = grad
        else:
            state.trace.write_grad(self, grad)

    @property
    def name(self) -> str:
        """A name that is unique in this process, unless one was given."""
        if not self._name:
            self._name = f"generated_tensor_{next(_names)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    __hash__ = object.__hash__  # by identity, although `==` is elementwise

    if TYPE_CHECKING:
        # Stands for the methods that `tensor_method` attaches.
        def __getattr__(self, name: str) -> Any: ...

        _bind: Callable[..., Any]
        T: Any
        mT: Any
        size: Any

        _Operator = Callable[["Tensor", Any], "Tensor"]
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = cast(_Operator, ...)
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = cast(_Operator, ...)
        __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = cast(_Operator, ...)
        __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = __xor__ = cast(_Operator, ...)
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = cast(_Operator, ...)
        __getitem__ = cast(_Operator, ...)
        __neg__ = __invert__ = __abs__ = cast(Callable[["Tensor"], "Tensor"], ...)

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __iter__(self) -> Iterator["Tensor"]: ...
        def __len__(self) -> int: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...


def wrap(array: Array, node: Node | None = None) -> Tensor:
    """A tensor on an array that nobody will write to, tracked if a node made it."""
    tensor = _new(Tensor)
    tensor._data = array
    tensor._node = node
    tensor._stopped = node is None
    tensor._stamp = None
    return tensor


_new = object.__new__


def stamp_of(tensor: Tensor) -> list[int]:
    if tensor._stamp is None:
        tensor._stamp = [0]
    return tensor._stamp


def as_supported_array(value: Any) -> Array:
    """A copy of `value`. Python floats take the default dtype; arrays keep their own."""
    if isinstance(value, Tensor):
        return value._read("Tensor()")
    array = np.array(value, order="C")
    if array.dtype in (FLOAT64, COMPLEX128) and not isinstance(value, np.ndarray | np.generic):
        dtype = default_float()
        return array.astype(dtype if array.dtype == FLOAT64 else complex_dtype(dtype))
    return array.astype(dtype_of(array), copy=False)


def tensor_method(function: Function, name: str = "") -> Function:
    """Offer a function whose first argument is a tensor as a method too."""
    setattr(Tensor, name or function.__name__, function)
    return function
