"""Methods that write their result into the tensor, and return it. They are differentiated."""

import functools
from collections.abc import Callable
from typing import Any

from dy2stat._core.dispatch import sizes
from dy2stat._core.tensor import Tensor, tensor_method
from dy2stat._ops import arithmetic, gathering, logic, matrices, smooth
from dy2stat._ops.arguments import Scalar, TensorLike, as_values
from dy2stat._ops.calling import method
from dy2stat._ops.creation import assign, filled
from dy2stat._ops.storage import update
from dy2stat._ops.subscripts import spread

_WITH_IN_PLACE_FORM = {
    arithmetic: "abs add ceil clip divide floor floor_divide lerp multiply neg pow remainder round "
    "scale square subtract trunc",
    smooth: "cos erf erfinv exp expm1 log log1p reciprocal rsqrt sigmoid sin sqrt tan tanh",
    gathering: "index_add index_put masked_fill put_along_axis scatter",
    logic: "bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor",
    matrices: "tril triu",
}


def _define_in_place(function: Callable[..., Tensor]) -> None:
    def in_place(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        def _compute(old: Tensor) -> Tensor:
            return function(old, *[old if each is x else each for each in args], **kwargs)

        return update(x, _compute)

    functools.update_wrapper(in_place, function)
    in_place.__name__ = in_place.__qualname__ = name = f"{function.__name__}_"
    in_place.__doc__ = f"`{function.__name__}`, in place."
    in_place.__code__ = in_place.__code__.replace(co_name=name)  # for error messages
    tensor_method(in_place)


for _module, _names in _WITH_IN_PLACE_FORM.items():
    for _name in _names.split():
        _define_in_place(getattr(_module, _name))


@method
def fill_(x: Tensor, value: Scalar) -> Tensor:
    """Set every element to one value."""
    return update(x, lambda old: filled(sizes(old), value, old.dtype))


@method
def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(x, 0)


@method
def copy_(x: Tensor, other: TensorLike, blocking: bool = True) -> Tensor:
    """Take over the elements of `other`, broadcast to this shape."""
    return assign(spread(as_values(other, x.dtype), sizes(x)), x)
