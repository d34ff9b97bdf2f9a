"""Kernels for single ops that fit no fused loop."""

from dy2stat.executor.native.ops.kernel_choice import General, general_step, is_lowered, lower

__all__ = ["General", "general_step", "is_lowered", "lower"]
