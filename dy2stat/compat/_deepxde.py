"""Compiles the training step of a DeepXDE model, which DeepXDE itself runs eagerly."""

import functools
import sys
from typing import Any

import numpy as np

from dy2stat._core.tensor import Tensor
from dy2stat._ops import to_tensor
from dy2stat.jit import to_static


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
        self._model = model
        self._is_line_search = dde.optimizers.is_external_optimizer(model.opt_name)
        self._known_points: Any = None
        forget_derivatives = dde.grad.clear
        losses_of, optimizer = model.outputs_losses_train, model.opt

        def loss_and_gradients(inputs: Any, targets: Any, auxiliary: Any) -> Tensor:
            forget_derivatives()  # so that DeepXDE's caches of them are the call's own
            optimizer.clear_grad(set_to_zero=False)
            loss: Tensor = losses_of(inputs, targets, auxiliary)[1].sum()
            loss.backward()
            return loss.detach()

        self.compiled = to_static(loss_and_gradients, full_graph=full_graph)

    def __call__(self, inputs: Any, targets: Any, auxiliary: Any) -> None:
        model = self._model
        batch = _as_tensors(inputs), _as_tensors(targets), auxiliary
        points = getattr(model.data, "train_x", None)
        if points is not self._known_points:
            # DeepXDE caches boundary values on first use. Were that in a trace, the next call
            # would find the cache changed and trace again.
            model.outputs_losses_train(inputs, targets, auxiliary)
            self._known_points = points
        if self._is_line_search:
            model.opt.step(lambda: self.compiled(*batch))
            return
        self.compiled(*batch)
        model.opt.step()
        model.opt.clear_grad()
        if model.lr_scheduler is not None:
            model.lr_scheduler.step()


def _as_tensors(data: Any) -> Any:
    """Tensors are inputs of the program, where an array would be a constant of it."""
    if isinstance(data, tuple):
        return tuple(map(_as_tensors, data))
    return to_tensor(data) if isinstance(data, np.ndarray) else data
