"""Functions that Paddle keeps under this name."""

from dy2stat.incubate import autograd

__all__ = ["autograd"]
