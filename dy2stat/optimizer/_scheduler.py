"""What every schedule has: a count of steps and a rate, held in tensors.

So `step()` can be part of a compiled function.
"""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dy2stat._core.operators import as_number
from dy2stat._core.promotion import convert
from dy2stat._core.state import at_once, call_user, state
from dy2stat._core.tensor import Tensor, wrap
from dy2stat._core.writes import overwrite
from dy2stat.nn._parameter import check_new_state
from dy2stat.program import primitives as prim
from dy2stat.program.types import FLOAT64, INT64


def read_number(scalar: Tensor) -> Any:
    """What a 0-d tensor holds: a Python number, or under a trace a traced one.

    The types `int` and `float` stand for both in the schedules.
    """
    return scalar._data.item() if state.trace is None else as_number(prim.detach(scalar))


@at_once()
def write_number(scalar: Tensor, number: Any) -> None:
    value = convert(number, scalar.dtype)
    overwrite(scalar, prim.reshape(value, sizes=()) if value.ndim else value)


def check_setting(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


class LRScheduler:
    """The base class. A subclass defines `get_lr`, from `self.base_lr` and `self.last_epoch`."""

    _epoch: Tensor
    _rate: Tensor
    _state_keys: tuple[str, ...] = ("last_epoch", "last_lr")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, because subclasses often set `last_epoch` or `last_lr` and skip `__init__`.
        check_new_state("a scheduler")
        self = super().__new__(cls)
        self._epoch, self._rate = wrap(np.zeros((), INT64)), wrap(np.zeros((), FLOAT64))
        return self

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        check_setting(learning_rate >= 0, f"the learning rate cannot be negative: {learning_rate}")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = last_epoch
        self.verbose = verbose
        self.step()

    @property
    def last_epoch(self) -> int:
        """How many times `step` has been called."""
        return read_number(self._epoch)

    @last_epoch.setter
    def last_epoch(self, epoch: int) -> None:
        write_number(self._epoch, epoch)

    @property
    def last_lr(self) -> float:
        """The current learning rate."""
        return read_number(self._rate)

    @last_lr.setter
    def last_lr(self, rate: float) -> None:
        write_number(self._rate, rate)

    def __call__(self) -> float:
        """The current learning rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """The learning rate for `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    @at_once()
    def step(self, epoch: int | None = None) -> None:
        """Move on by one, or to `epoch`. The optimizer's next step uses the new rate."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self._rate_after_step(epoch)
        self._report()

    def _rate_after_step(self, epoch: float | None) -> float:
        """The new rate, given the argument of `step`."""
        return call_user(self.get_lr)

    def _report(self) -> None:
        if self.verbose:
            epoch, rate = self._epoch._read("verbose=True"), self._rate._read("verbose=True")
            print(f"Epoch {epoch}: {type(self).__name__} set learning rate to {rate}.")

    @at_once()
    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands."""
        return {key: getattr(self, key) for key in self._state_keys}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned."""
        missing = [key for key in self._state_keys if key not in state_dict]
        check_setting(
            not missing, f"set_state_dict: the state of {type(self).__name__} needs {missing}"
        )
        for key in self._state_keys:
            setattr(self, key, state_dict[key])

    set_dict = set_state_dict
