"""Trainable tensors, and the settings they are made with."""

import collections
import copy
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dy2stat._core.dtypes import DTypeLike, as_dtype, default_float
from dy2stat._core.state import recording, state
from dy2stat._core.tensor import Tensor
from dy2stat.nn.initializer import Constant, Initializer, XavierUniform
from dy2stat.program.types import DIFFERENTIABLE
from dy2stat.regularizer import WeightDecayRegularizer

_counters: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def unique_name(prefix: str) -> str:
    return f"{prefix}_{next(_counters[prefix])}"


@dataclass
class ParamAttr:
    """How a layer should make one of its parameters.

    `learning_rate` multiplies the optimizer's, `regularizer` replaces its `weight_decay`, and
    without `need_clip` its `grad_clip` leaves this gradient alone.
    """

    name: str | None = None
    initializer: Callable[[Tensor], Any] | None = None
    learning_rate: float = 1.0
    regularizer: WeightDecayRegularizer | None = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True


# A name or an initializer stands for a ParamAttr with just that, and False for no parameter.
AttrLike = ParamAttr | Initializer | str | bool | None


def as_attr(attr: AttrLike) -> ParamAttr:
    if isinstance(attr, ParamAttr):
        return replace(attr)
    if isinstance(attr, str):
        return ParamAttr(name=attr)
    if isinstance(attr, Initializer):
        return ParamAttr(initializer=attr)
    if attr is None or attr is True:
        return ParamAttr()
    raise TypeError(f"expected a ParamAttr, an initializer or a name, not {attr!r}")


class Parameter(Tensor):
    """A tensor that a `Layer` lists among its parameters. It holds a copy of `data`."""

    def __init__(self, data: Any, requires_grad: bool = True, name: str | None = None) -> None:
        check_new_state("a parameter")
        super().__init__(data, not requires_grad, name or unique_name("parameter"))
        self.optimize_attr = {"learning_rate": 1.0}
        self.regularizer: WeightDecayRegularizer | None = None
        self.need_clip = True

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __reduce__(self) -> tuple[Any, ...]:
        settings = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return Parameter, (self._read("copying"), self.trainable, self.name), settings

    def __deepcopy__(self, memo: dict[int, Any]) -> "Parameter":
        _, (data, trainable, name), settings = self.__reduce__()
        twin = Parameter(data, trainable, unique_name(f"{name}_deepcopy"))
        vars(twin).update(copy.deepcopy(settings, memo))
        return twin


def check_new_state(what: str) -> None:
    """Refuse if a function is being compiled: all its calls would share what is made now."""
    if state.trace is not None:
        state.trace.check_new_state(what)


@contextmanager
def new_state(what: str) -> Iterator[None]:
    """Around code that makes tensors which outlive the call: they are never traced."""
    check_new_state(what)
    trace, state.trace = state.trace, None
    try:
        with recording(False):
            yield
    finally:
        state.trace = trace


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike | None,
    name: str | None = None,
    attr: AttrLike = None,
    is_bias: bool = False,
    default_initializer: Callable[[Tensor], Any] | None = None,
) -> Parameter:
    """A new trainable tensor.

    The initializer is that of `attr`, or else `default_initializer`, or else zeros for a bias and
    `XavierUniform` for a weight.
    """
    attr = as_attr(attr)
    dtype = default_float() if dtype is None else as_dtype(dtype)
    initialize = attr.initializer or default_initializer
    if initialize is None:
        initialize = Constant() if is_bias or dtype.kind not in DIFFERENTIABLE else XavierUniform()
    with new_state("a parameter"):
        parameter = Parameter(np.zeros(_checked(shape), dtype), attr.trainable, attr.name or name)
        initialize(parameter)
    parameter.optimize_attr["learning_rate"] = attr.learning_rate
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    return parameter


def _checked(shape: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]
    except TypeError:
        raise TypeError(f"a parameter's shape is a list of ints, not {shape!r}") from None
    if min(sizes, default=0) < 0:
        raise ValueError(f"a parameter's shape cannot hold a negative size: {sizes}")
    return sizes
