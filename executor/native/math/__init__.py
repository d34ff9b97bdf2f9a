"""Elementwise primitives as inline vector code."""

from dy2stat.executor.native.math.arithmetic import Fault
from dy2stat.executor.native.math.elementwise import emit_elementwise, supports
from dy2stat.executor.native.math.random import emit_random

__all__ = ["Fault", "emit_elementwise", "emit_random", "supports"]
