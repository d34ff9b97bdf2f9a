"""Kernels for single ops that fit no fused loop."""

from dy2stat.executor.native.ops.kernel_choice import is_lowered, lower

__all__ = ["is_lowered", "lower"]
