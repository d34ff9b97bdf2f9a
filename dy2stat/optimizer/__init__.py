"""Optimizers. Except with `LBFGS`, a whole step can be part of a compiled function."""

from dy2stat.optimizer import lr
from dy2stat.optimizer._first_order import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lamb,
    Momentum,
    RMSProp,
)
from dy2stat.optimizer._lbfgs import LBFGS
from dy2stat.optimizer._optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "Optimizer",
    "RMSProp",
    "lr",
]
