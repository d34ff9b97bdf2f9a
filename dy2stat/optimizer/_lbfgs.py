"""The limited-memory BFGS optimizer."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from dy2stat._core.flat import joined_gradients, pieces, real_array
from dy2stat._core.promotion import as_tensor
from dy2stat._core.state import recording
from dy2stat._core.tensor import wrap
from dy2stat._core.writes import overwrite
from dy2stat.optimizer._curvature import Curvature, dot
from dy2stat.optimizer._line_search import Trial, strong_wolfe
from dy2stat.optimizer._optimizer import Clip, Decay, Group, Optimizer, Parameters, Rate
from dy2stat.program.types import Array

Closure = Callable[[], Any]


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth losses that are the same from call to call.

    Each `step` runs up to `max_iter` iterations, or about `max_eval` calls of the closure. It ends
    early once no element of the gradient is over `tolerance_grad`, or an iteration changes the
    loss or the parameters by less than `tolerance_change`. Without `line_search_fn="strong_wolfe"`
    every iteration moves by `learning_rate` times the quasi-Newton step.

    `stop_reason` says what ended the latest `step`: "max_iter", "max_eval", "tolerance_grad",
    "tolerance_change", "line_search" if that found no lower loss, or "not_finite".
    """

    def __init__(
        self,
        learning_rate: Rate = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn is 'strong_wolfe' or None, not {line_search_fn!r}")
        if history_size < 1:
            raise ValueError(f"history_size must be positive, not {history_size}")
        super().__init__(learning_rate, parameters or (), weight_decay, grad_clip)
        self.max_iter = max_iter
        self.max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        self.state = {"n_iter": 0, "func_evals": 0}
        self.stop_reason: str | None = None
        self._curvature = self._no_curvature()
        # The latest move, and the gradient at its start: half of the next pair to remember.
        self._last: tuple[Array, Array] | None = None

    def _check(self, group: Group) -> None:
        if group["weight_decay"] or group["grad_clip"] or group.get("learning_rate", 1) != 1:
            raise ValueError(
                "LBFGS needs the gradient of the loss itself: it takes no weight_decay, grad_clip "
                "or rate per group. Add a penalty to the loss in the closure instead"
            )

    def step(self, closure: Closure) -> Any:  # type: ignore[override]
        """Iterate, and return the loss from before the first iteration.

        `closure()` clears the gradients, computes the loss, calls its `backward` and returns it.
        The closure may be compiled; the step itself runs in eager mode.
        """
        self.stop_reason = None
        point, most_evals = self._point(), self.state["func_evals"] + self.max_eval
        loss, grad = self._evaluate(closure)
        self.stop_reason = self._iterate(closure, point, float(loss), grad, most_evals)
        return loss

    def _iterate(
        self, closure: Closure, point: Array, loss: float, grad: Array, most_evals: int
    ) -> str:
        """Returns the reason for stopping."""
        for left in reversed(range(self.max_iter)):
            if reason := self._reason_in(grad):
                return reason
            direction, step = self._propose(grad)
            start = Trial(0.0, loss, dot(grad, direction), grad)
            if not start.slope <= -self.tolerance_change:
                return "tolerance_change" if np.isfinite(start.slope) else "not_finite"
            try_step = functools.partial(self._try, closure, point, direction)
            if self.line_search_fn:
                resolution = self.tolerance_change / _largest(direction)
                end = strong_wolfe(try_step, start, step, resolution)
            else:  # the next call evaluates the last point anyway
                end = try_step(step) if left else start._replace(step=step, loss=np.inf)
            move = end.step * direction
            point, self._last = point + move, (move, grad)
            self._move_to(point)
            change = min(_largest(move), abs(end.loss - loss))
            loss, grad = end.loss, end.grad
            if not end.step and self.line_search_fn:
                return "line_search" if np.isfinite(loss) else "not_finite"
            if change < self.tolerance_change or not end.step:
                return self._reason_in(grad) or "tolerance_change"
            if self.state["func_evals"] >= most_evals:
                return self._reason_in(grad) or "max_eval"
        return self._reason_in(grad) or "max_iter"

    def _reason_in(self, grad: Array) -> str | None:
        largest = _largest(grad)
        if not np.isfinite(largest):
            return "not_finite"
        return "tolerance_grad" if largest <= self.tolerance_grad else None

    def minimize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available: L-BFGS has to compute the loss again. Use `step(closure)`."""
        raise NotImplementedError("LBFGS has to compute the loss again: call step(closure)")

    def _propose(self, grad: Array) -> tuple[Array, float]:
        """The next direction, and the step to try first."""
        self.state["n_iter"] += 1
        if self._last is None:
            return -grad, self.get_lr() * min(1.0, 1 / float(np.abs(grad).sum()))
        move, earlier_grad = self._last
        self._curvature.add(move, grad - earlier_grad)
        self._last = np.zeros_like(move), grad  # so that the pair is not added twice
        return self._curvature.direction(grad), self.get_lr()

    def _try(self, closure: Closure, point: Array, direction: Array, step: float) -> Trial:
        self._move_to(point + step * direction)
        try:
            loss, grad = self._evaluate(closure)
        except BaseException:  # an interrupt must not leave the model at a wild trial point
            self._move_to(point)
            raise
        return Trial(step, float(loss), dot(grad, direction), grad)

    def _evaluate(self, closure: Closure) -> tuple[Any, Array]:
        with recording(True):
            loss = closure()
        if loss is None:
            raise TypeError("LBFGS: the closure must return the loss")
        self.state["func_evals"] += 1
        return loss, joined_gradients(self._parameter_list)

    def _point(self) -> Array:
        arrays = [real_array(parameter._read("LBFGS")) for parameter in self._parameter_list]
        return np.concatenate(arrays, axis=None)

    def _move_to(self, point: Array) -> None:
        for parameter, piece in zip(self._parameter_list, pieces(point, self._parameter_list)):
            overwrite(parameter, wrap(piece))

    def _no_curvature(self) -> Curvature:
        point = self._point()
        return Curvature(self.history_size, point.size, point.dtype)

    def state_dict(self) -> dict[str, Any]:
        """Under "state": the counts "n_iter" and "func_evals" over all steps, and the history."""
        saved: dict[str, Any] = dict(self.state)
        if self._last is not None:
            saved |= zip(_HISTORY, map(wrap, (*self._curvature.pairs(), *self._last)))
        return {"state": saved}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned, here or in a like optimizer."""
        if "state" not in state_dict:
            return self._ignore_state()
        saved, point = state_dict["state"], self._point()
        arrays = [
            as_tensor(saved[key])._data.astype(point.dtype) for key in _HISTORY if key in saved
        ]
        if self.state.keys() - saved.keys() or any(a.shape[-1:] != point.shape for a in arrays):
            raise ValueError(f"set_state_dict: not the state of an LBFGS on {point.size} numbers")
        self.state = {key: int(saved[key]) for key in self.state}
        self._curvature, self._last = self._no_curvature(), None
        if arrays:
            steps, changes, move, grad = arrays
            self._last = move, grad
            for s, y in zip(steps, changes):
                self._curvature.add(s, y)


_HISTORY = ("steps", "grad_changes", "last_step", "last_grad")


def _largest(vector: Array) -> float:
    return float(np.abs(vector).max(initial=0))
