"""Optimizers. Except with `LBFGS`, a whole step can be part of a compiled function."""

from dy2stat.optimizer import lr
from dy2stat.optimizer._first_order import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp
from dy2stat.optimizer._lbfgs import LBFGS
from dy2stat.optimizer._optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
