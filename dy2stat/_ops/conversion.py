"""A tensor in another form: as Python's or numpy's data, a pickle, a copy or another dtype."""

import copy
import sys
from typing import Any

import numpy as np

from dy2stat._core import writes
from dy2stat._core.dtypes import as_dtype
from dy2stat._core.promotion import convert
from dy2stat._core.state import at_once, state
from dy2stat._core.subscript_site import indexes_an_array
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops.arguments import TensorLike, as_values, invalid, shown
from dy2stat._ops.calling import method
from dy2stat._ops.creation import to_tensor
from dy2stat._ops.storage import fitted
from dy2stat.device import CPUPlace, check_cpu
from dy2stat.program.primitives import format_tensor
from dy2stat.program.types import DTYPES, Array

__all__ = ["tolist"]

# What ties a tensor to others, and so is no part of a copy.
_LINKS = frozenset({"_grad", "_view", "_views"})


# Reading the data


@tensor_method
def numpy(x: Tensor) -> Array:
    """A copy of the elements as a numpy array."""
    return np.array(x._data, order="C") if state.trace is None else state.trace.in_python(numpy, x)


@method
def tolist(x: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return x._data.tolist() if state.trace is None else state.trace.in_python(tolist, x)


def _only_element(x: Tensor, operation: str) -> Any:
    array = x._read(operation)
    if array.size != 1:
        raise ValueError(f"{operation} needs a tensor of one element, not shape {shown(x)}")
    return array.item()


@tensor_method
def item(x: Tensor, *position: int) -> Any:
    """The only element as a Python number; or the one at a flat position or at coordinates."""
    if state.trace is not None:
        return state.trace.in_python(item, x, *position)
    return x._data.item(*position) if position else _only_element(x, "item()")


@tensor_method
def __bool__(x: Tensor) -> bool:
    return bool(_only_element(x, "bool()"))


@tensor_method
def __int__(x: Tensor) -> int:
    return int(_only_element(x, "int()"))


@tensor_method
def __float__(x: Tensor) -> float:
    return float(_only_element(x, "float()"))


@tensor_method
def __complex__(x: Tensor) -> complex:
    return complex(_only_element(x, "complex()"))


@tensor_method
def __index__(x: Tensor) -> int:
    if x.dtype.kind not in "biu" or any(size != 1 for size in x._read("using it as an int").shape):
        raise TypeError(f"a tensor of {x.dtype}{shown(x)} cannot stand for an int")
    is_mask = x.dtype.kind == "b"
    if (x.ndim or is_mask) and indexes_an_array(sys._getframe(1), if_unknown=is_mask):
        raise TypeError(
            f"a tensor of {x.dtype}{shown(x)} is no position here: write int() around it"
        )
    return int(x)


@tensor_method
def __repr__(x: Tensor) -> str:
    return format_tensor(x._read("repr()"), x.stop_gradient)


@tensor_method
def __format__(x: Tensor, spec: str) -> str:
    return format_tensor(x._read("format()"), x.stop_gradient, spec)


# Copies


def _rebuilt(kind: type[Tensor], array: Array, stopped: bool) -> Tensor:
    """Pickles name this function and its module, so neither may be renamed."""
    tensor = object.__new__(kind)
    Tensor.__init__(tensor, array, stopped)
    return tensor


def _attributes(x: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(x).items() if name not in _LINKS}


@tensor_method
def __reduce_ex__(x: Tensor, protocol: int) -> tuple[Any, ...]:
    return _rebuilt, (type(x), x._read("pickling"), x.stop_gradient), _attributes(x)


@tensor_method
def __copy__(x: Tensor) -> Tensor:
    if state.trace is not None:
        return to_tensor(x, stop_gradient=x.stop_gradient)
    duplicate = _rebuilt(type(x), x._data, x.stop_gradient)
    vars(duplicate).update(_attributes(x), _name="")  # optimizers tell tensors apart by name
    return duplicate


@tensor_method
def __deepcopy__(x: Tensor, memo: dict[int, Any]) -> Tensor:
    duplicate = memo[id(x)] = copy.copy(x)
    if state.trace is None:
        vars(duplicate).update(copy.deepcopy(vars(duplicate), memo))
    return duplicate


# History, data and place


@tensor_method
def detach(x: Tensor) -> Tensor:
    """The same elements with no history, so that no gradient flows back through them."""
    return writes.detached_view(x)


@tensor_method
def set_value(x: Tensor, value: TensorLike) -> None:
    """Replace the elements by others of the same shape. No gradient is recorded."""
    with at_once():
        writes.overwrite(x, fitted(as_values(value, x.dtype), x))


@tensor_method
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `stop_gradient` to the opposite, and return the tensor."""
    x.stop_gradient = not requires_grad
    return x


@tensor_method
def to(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The tensor in a dtype, or that of another tensor. A device may be named, if it is the CPU."""
    targets = [kwargs.pop(name, None) for name in ("device", "dtype", "other")]
    if unknown := kwargs.keys() - {"blocking", "non_blocking", "copy"}:
        raise invalid(f"unexpected keyword {min(unknown)!r}", TypeError)
    result = x
    for target in (*args, *targets):
        if isinstance(target, CPUPlace) or (isinstance(target, str) and target not in DTYPES):
            check_cpu(target)
        elif target is not None and not isinstance(target, bool):
            result = convert(
                result, as_dtype(target.dtype if isinstance(target, Tensor) else target)
            )
    return result.clone() if kwargs.get("copy") else result


@tensor_method
def cpu(x: Tensor) -> Tensor:
    """The tensor itself, which is on the CPU already."""
    return x


@tensor_method
def contiguous(x: Tensor) -> Tensor:
    """The tensor itself: no function depends on how its elements lie in memory."""
    return x


@tensor_method
def is_contiguous(x: Tensor) -> bool:
    """True, since `contiguous` never has anything to do."""
    return True


def _define_cast(name: str, dtype: str) -> None:
    def cast(x: Tensor) -> Tensor:
        return convert(x, DTYPES[dtype])

    cast.__doc__ = f"The tensor as {dtype}."
    tensor_method(cast, name)


for _name, _dtype in {
    "bool": "bool",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}.items():
    _define_cast(_name, _dtype)

for _name, _property in {
    "data": property(detach, set_value),
    "place": property(lambda _: CPUPlace(), doc="Where the elements are: always on the CPU."),
    "requires_grad": property(
        lambda x: not x.stop_gradient,
        lambda x, wanted: setattr(x, "stop_gradient", not wanted),
        doc="The opposite of `stop_gradient`.",
    ),
}.items():
    setattr(Tensor, _name, _property)
