"""Helpers that Paddle keeps under this name."""

from dy2stat.utils import dlpack

__all__ = ["dlpack"]
