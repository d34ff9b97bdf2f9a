"""Compiles the training step of a DeepXDE model, which DeepXDE itself runs eagerly."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat._ops import to_tensor
from dy2stat.jit import to_static

_Change = tuple[Any, str, Any]  # an object, the name of an attribute, and a value for it


def compile_deepxde(model: Any, full_graph: bool = False) -> Any:
    """Make a `deepxde.Model` compute its loss and gradient as one compiled program.

    Call it once, before or after `model.compile`; it holds for later optimizers too. A loss that
    does not convert warns and runs eagerly, or with `full_graph` raises. Returns the model.
    """
    dde = sys.modules.get("deepxde")
    if dde is None or not isinstance(model, dde.Model):
        raise TypeError(f"compile_deepxde takes a deepxde.Model, not {type(model).__name__}")
    if getattr(dde.backend.paddle, "Tensor", None) is not Tensor:
        raise RuntimeError(
            "DeepXDE is not running on dy2stat: set DDE_BACKEND=paddle, and call "
            "dy2stat.compat.install() before importing deepxde"
        )

    @functools.wraps(model.compile)
    def compile_both(*args: Any, **kwargs: Any) -> None:
        type(model).compile(model, *args, **kwargs)
        model.train_step = _TrainStep(dde, model, full_graph)

    model.compile = compile_both
    if model.train_step is not None:
        model.train_step = _TrainStep(dde, model, full_graph)
    return model


class _TrainStep:
    def __init__(self, dde: Any, model: Any, full_graph: bool) -> None:
        self._dde, self._model = dde, model
        self._is_line_search = dde.optimizers.is_external_optimizer(model.opt_name)
        self._known_points: Any = None
        self._first_auxiliary: Any = None
        losses_of = model.outputs_losses_train

        # This is library code, so only what goes through `call_user` is converted and guarded.
        def loss_and_gradients(inputs: Any, targets: Any, auxiliary: Any) -> Tensor:
            call_user(dde.grad.clear)  # so that DeepXDE's caches of derivatives are the call's own
            loss: Tensor = call_user(losses_of, inputs, targets, auxiliary)[1].sum()
            loss.backward()
            return loss.detach()

        self.compiled = to_static(loss_and_gradients, full_graph=full_graph)

    def __call__(self, inputs: Any, targets: Any, auxiliary: Any) -> None:
        model = self._model
        batch = _as_tensors(inputs), _as_tensors(targets), self._as_argument(auxiliary)

        def evaluate() -> Any:
            model.opt.clear_grad(set_to_zero=False)
            return self.compiled(*batch)

        with _changed(list(self._varying(inputs, targets, auxiliary))):
            if self._is_line_search:
                model.opt.step(evaluate)
                return
            evaluate()
        model.opt.step()
        model.opt.clear_grad()
        if model.lr_scheduler is not None:
            model.lr_scheduler.step()

    def _as_argument(self, auxiliary: Any) -> Any:
        """An equation may apply numpy to it, so it stays an array for as long as it can."""
        if self._first_auxiliary is None:
            self._first_auxiliary = auxiliary
        return auxiliary if auxiliary is self._first_auxiliary else _as_tensors(auxiliary)

    def _varying(self, inputs: Any, targets: Any, auxiliary: Any) -> Iterator[_Change]:
        """Tensors in place of the arrays and numbers that callbacks change during training."""
        dde, model, data = self._dde, self._model, self._model.data
        if model.loss_weights is not None:
            yield model, "loss_weights", to_tensor(model.loss_weights, "float64")
        if type(data) in (dde.data.PDE, dde.data.TimePDE):
            yield from _boundary_data(dde.icbc, data)
        elif (points := getattr(data, "train_x", None)) is not self._known_points:
            # DeepXDE caches boundary values on first use. Were that in a trace, the next call
            # would find the cache changed and trace again.
            model.outputs_losses_train(inputs, targets, auxiliary)
            self._known_points = points


def _boundary_data(icbc: Any, data: Any) -> Iterator[_Change]:
    """What the conditions compute from the points with numpy, so that resampling is free."""
    functions = {
        icbc.DirichletBC: ["func"],
        icbc.IC: ["func"],
        icbc.NeumannBC: ["func", "boundary_normal"],
        icbc.PeriodicBC: [],
        icbc.PointSetBC: [],
    }
    end = 0
    for condition, count in zip(data.bcs, data.num_bcs):
        start, end = end, end + int(count)
        for name in functions.get(type(condition), ()):
            values = getattr(condition, name)(data.train_x, start, end, None)
            yield condition, name, functools.partial(_first, values)
        if getattr(condition, "batch_indices", None) is not None:
            yield condition, "batch_indices", to_tensor(condition.batch_indices)
    others = {type(condition) for condition in data.bcs} - functions.keys()
    if others <= {icbc.RobinBC}:  # which reads the boundary points, but no others
        yield data, "train_x", data.train_x_bc if others else None


def _first(value: Tensor, *_: Any) -> Tensor:
    return value


@contextmanager
def _changed(changes: list[_Change]) -> Iterator[None]:
    before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
    try:
        for change in changes:
            setattr(*change)
        yield
    finally:
        for change in before:
            setattr(*change)


def _as_tensors(data: Any) -> Any:
    """Tensors are inputs of the program, where an array would be a constant of it."""
    if isinstance(data, tuple):
        return tuple(map(_as_tensors, data))
    return to_tensor(data) if isinstance(data, np.ndarray) else data
