"""Elementwise primitives as inline vector code."""

from dy2stat.executor.native.math.arithmetic import Fault
from dy2stat.executor.native.math.elementwise import emit_elementwise, supports

__all__ = ["Fault", "emit_elementwise", "supports"]
